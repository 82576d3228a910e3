package control_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"nereus/coordinator/internal/fleet"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

func anyRunner(fleet.Entry) bool { return true }

func TestViewsRightAfterARestartAreWhole(t *testing.T) {
	play(t, 3, func(t *testing.T, s *scene) {
		s.put(python)
		claimed := s.claim()
		idle := s.idleRunners()

		s.restart()
		pools, err := s.Statistics(s.request())
		require.NoError(t, err)
		require.Equal(t, counts{idle: 2, used: 1}, counts{pools[0].Idle, pools[0].Used, pools[0].Starting})
		s.restart()
		require.Equal(t, counts{idle: 2, used: 1}, s.counts())
		s.restart()
		require.Equal(t, idle, s.idleRunners())
		s.restart()
		require.NoError(t, operate(s.request(), s.Open, claimed.ID))

		s.pass(2 * listInterval)
		require.Equal(t, idle, s.idleRunners(), "restarts replace no runner")
		require.Empty(t, s.Status().Incomplete)
	})
}

func TestViewsAreRefusedWhileANodeHasNotLinkedSinceTheRestart(t *testing.T) {
	play(t, 2, func(t *testing.T, s *scene) {
		runner := s.claimAndCut()
		s.restart()
		_, err := s.Statistics(s.request())
		require.ErrorIs(t, err, fleet.ErrNodeUnreachable)
		_, err = s.ListRunners(s.request(), anyRunner)
		require.ErrorIs(t, err, fleet.ErrNodeUnreachable)
		require.NotEmpty(t, s.Status().Incomplete)

		s.nodeOf(runner).Mend()
		s.pass(moment)
		pools, err := s.Statistics(s.request())
		require.NoError(t, err)
		require.Equal(t, 1, pools[0].Used)
	})
}

func TestARestartWithoutNomadKeepsClaimedRunnersWorking(t *testing.T) {
	play(t, 1, func(t *testing.T, s *scene) {
		s.put(python)
		runner := s.claim()
		s.takeNomadDown()
		s.restart()
		require.NoError(t, operate(s.request(), s.Open, runner.ID))

		require.False(t, s.Ready())
		_, err := s.Environments(s.request(), false)
		require.ErrorIs(t, err, fleet.ErrNomadUnreachable)
		_, err = s.Statistics(s.request())
		require.ErrorIs(t, err, fleet.ErrNomadUnreachable)
		_, err = s.tryClaim(t.Context(), plainClaim)
		require.ErrorIs(t, err, fleet.ErrNomadUnreachable)
	})
}

func TestAWrongSecretLosesNoRunnerAndIsNamed(t *testing.T) {
	play(t, 1, func(t *testing.T, s *scene) {
		s.put(python)
		runner := s.claim()
		s.secret = "a mistake"
		s.restart()
		s.pass(2 * grace)
		require.Contains(t, s.Status().LinkProblem, link.ErrSecret.Error())
		require.ErrorIs(t, operate(s.request(), s.Open, runner.ID), fleet.ErrNodeUnreachable)

		s.secret = linkSecret
		s.restart()
		require.NoError(t, operate(s.request(), s.Open, runner.ID))
		require.Empty(t, s.Status().LinkProblem)
	})
}

func TestLossesAreHeldBackForAnHourAtMost(t *testing.T) {
	play(t, 1, func(t *testing.T, s *scene) {
		s.world.UseReleasedDriver(s.world.Nodes[0]) // Nomad names its runners
		runner := s.claimAndCut()
		s.restart()
		s.pass(time.Hour - moment)
		require.Empty(t, s.announced(runner.ID))
		s.pass(2 * moment)
		require.Equal(t, verdict.NodeLost, s.reasonOf(runner.ID))
	})
}
