package control_test

import (
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"nereus/coordinator/internal/fleet"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

// claimAndCut claims a runner and cuts its node's link.
func (s *scene) claimAndCut() link.Task {
	s.t.Helper()
	s.put(python)
	runner := s.claim()
	s.nodeOf(runner).Cut()
	return runner
}

const lostFolder = "nereus/lost/"

func variableOf(runner link.Task) string { return lostFolder + runner.ID }

func TestALossOutlastsARestartAndTheNodesReturn(t *testing.T) {
	play(t, 2, func(t *testing.T, s *scene) {
		runner := s.claimAndCut()
		s.pass(grace - moment)
		require.Empty(t, s.reasonOf(runner.ID))
		s.pass(2 * moment)
		require.Equal(t, []string{"node_lost"}, s.announced(runner.ID))
		require.Equal(t, []string{variableOf(runner)}, s.world.Variables(lostFolder))
		require.True(t, s.world.Slots()[runner.JobID], "its slot is stopped and kept")

		s.restart()
		requireGone(t, operate(s.request(), s.Open, runner.ID), verdict.NodeLost)

		s.nodeOf(runner).Mend()
		s.pass(moment)
		require.Equal(t, verdict.NodeLost, s.finalVerdict(runner).Reason)
		require.Empty(t, s.world.Variables(lostFolder))
		require.NotContains(t, s.world.Slots(), runner.JobID)
	})
}

func TestAFailedWriteOfAVerdictIsRepeatedBeforeTheSlotIsStopped(t *testing.T) {
	play(t, 2, func(t *testing.T, s *scene) {
		runner := s.claimAndCut()
		s.nomad.fail(unknown500, "PUT /v1/var/"+lostFolder)
		s.pass(grace + moment)
		require.Equal(t, verdict.NodeLost, s.reasonOf(runner.ID))
		require.Positive(t, s.nomad.count("PUT /v1/var/"+variableOf(runner)))
		require.Subset(t, s.world.Slots(), map[string]bool{runner.JobID: false}, "its slot is neither purged nor stopped")

		s.nomad.mend()
		s.pass(2 * time.Minute)
		require.Equal(t, []string{variableOf(runner)}, s.world.Variables(lostFolder))
		require.True(t, s.world.Slots()[runner.JobID])
	})
}

func TestALossIsFinishedAfterARestartBetweenItsWriteAndItsStop(t *testing.T) {
	play(t, 2, func(t *testing.T, s *scene) {
		runner := s.claimAndCut()
		s.nomad.fail(unknown500, "DELETE /v1/job/"+url.PathEscape(runner.JobID))
		s.pass(grace + moment)
		require.Equal(t, []string{variableOf(runner)}, s.world.Variables(lostFolder))
		s.restart()
		s.pass(2 * moment)
		require.Subset(t, s.world.Slots(), map[string]bool{runner.JobID: false}, "its slot is not stopped yet")
		pools, err := s.Statistics(s.request())
		require.NoError(t, err, "a runner that is known to be lost is missing from no count")
		require.Zero(t, pools[0].Used)

		s.nomad.mend()
		s.pass(grace / 2)
		require.True(t, s.world.Slots()[runner.JobID])
		require.Equal(t, verdict.NodeLost, s.reasonOf(runner.ID))
	})
}

func TestAFailedDeleteOfAVerdictIsRepeated(t *testing.T) {
	play(t, 2, func(t *testing.T, s *scene) {
		runner := s.claimAndCut()
		s.pass(grace + moment)
		s.nomad.fail(unknown500, "DELETE /v1/var/")
		s.nodeOf(runner).Mend()
		s.pass(moment)
		require.NotEmpty(t, s.world.Variables(lostFolder))
		require.Contains(t, s.world.Slots(), runner.JobID)

		s.nomad.mend()
		s.pass(2 * time.Minute)
		require.Empty(t, s.world.Variables(lostFolder))
		require.NotContains(t, s.world.Slots(), runner.JobID)
	})
}

func TestAFailedListOfLossesIsNoEmptyOne(t *testing.T) {
	play(t, 2, func(t *testing.T, s *scene) {
		runner := s.claimAndCut()
		s.pass(grace + moment)
		s.nomad.fail(unknown500, "GET /v1/vars")
		s.restart()
		s.pass(moment)
		require.False(t, s.Ready())
		require.Contains(t, s.Status().Nomad.Problem, "lost runners")
		require.ErrorIs(t, operate(s.request(), s.Open, runner.ID), fleet.ErrNomadUnreachable)

		s.nomad.mend()
		s.pass(moment)
		requireGone(t, operate(s.request(), s.Open, runner.ID), verdict.NodeLost)
	})
}

func TestATokenWithoutRightsOnVariablesWorks(t *testing.T) {
	play(t, 2, func(t *testing.T, s *scene) {
		s.nomad.fail(denied, "/v1/var/", "/v1/vars")
		s.restart()
		s.pass(moment)
		require.True(t, s.Ready())

		runner := s.claimAndCut()
		s.pass(grace + moment)
		require.Equal(t, verdict.NodeLost, s.reasonOf(runner.ID))
		require.True(t, s.world.Slots()[runner.JobID], "its slot is stopped all the same")

		s.nodeOf(runner).Mend()
		s.pass(2 * time.Minute)
		require.Equal(t, verdict.NodeLost, s.finalVerdict(runner).Reason)
		require.NotContains(t, s.world.Slots(), runner.JobID)
	})
}
