package control_test

import (
	"context"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/internal/caller"
	"nereus/coordinator/internal/control"
	"nereus/coordinator/internal/fleet"
	"nereus/shared/link"
	"nereus/shared/verdict"
	"nereus/shared/wire"
)

// operate sends an operation to a runner through Open or Resume, and returns how the simulated runner answered.
func operate(ctx context.Context, open func(context.Context, link.Route) (*wire.Conn, error), runnerID string) error {
	conn, err := open(ctx, link.Route{RunnerID: runnerID})
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.Flush(); err != nil {
		return err
	}
	_, err = wire.Expect[wire.Done](conn)
	return err
}

func requireUnknown(t *testing.T, err error) {
	t.Helper()
	var gone *control.GoneError
	require.ErrorAs(t, err, &gone)
	require.Nil(t, gone.Verdict)
	require.ErrorContains(t, err, "unknown")
}

func TestAClaimedRunnerWorksUntilItsRelease(t *testing.T) {
	play(t, 1, func(t *testing.T, s *scene) {
		s.put(python)
		runner := s.claim()
		require.NoError(t, operate(s.request(), s.Open, runner.ID))
		amended, err := s.SetInactivity(s.request(), runner.ID, time.Hour)
		require.NoError(t, err)
		require.Equal(t, time.Hour, amended.Lease.Inactivity)

		require.NoError(t, s.Release(s.request(), runner.ID))
		s.pass(moment)
		requireGone(t, operate(s.request(), s.Open, runner.ID), verdict.Released)
		requireGone(t, s.Release(s.request(), runner.ID), verdict.Released)
		_, err = s.SetInactivity(s.request(), runner.ID, time.Hour)
		requireGone(t, err, verdict.Released)
		require.Equal(t, []string{"released"}, s.announced(runner.ID))
		s.pass(shrinkAfter)
		require.NotContains(t, s.world.Slots(), runner.JobID)
	})
}

func TestAnIdleRunnerCannotBeUsed(t *testing.T) {
	play(t, 1, func(t *testing.T, s *scene) {
		s.put(python)
		idle := s.idleRunners()[0]
		requireUnknown(t, operate(s.request(), s.Open, idle))
		requireUnknown(t, s.Release(s.request(), idle))
		require.Contains(t, s.idleRunners(), idle)
	})
}

func TestARequestWaitsOutAShortBreakOfTheLink(t *testing.T) {
	play(t, 1, func(t *testing.T, s *scene) {
		s.put(python)
		runner := s.claim()
		node := s.nodeOf(runner)
		node.Cut()
		s.pass(0) // what is sent before the coordinator has noticed the break is for its sender to repeat
		time.AfterFunc(moment, node.Mend)
		require.NoError(t, operate(s.request(), s.Open, runner.ID))

		node.Cut()
		time.AfterFunc(moment, node.Mend)
		require.NoError(t, s.Release(s.request(), runner.ID))
	})
}

func TestARunnerOutOfReachIsNotGone(t *testing.T) {
	play(t, 1, func(t *testing.T, s *scene) {
		s.put(python)
		runner := s.claim()
		s.nodeOf(runner).Cut()
		s.pass(moment)
		require.ErrorIs(t, operate(s.request(), s.Open, runner.ID), fleet.ErrNodeUnreachable)
		require.ErrorIs(t, s.Release(s.request(), runner.ID), fleet.ErrNodeUnreachable)
		record, err := s.Runner(s.request(), runner.ID)
		require.NoError(t, err)
		require.Equal(t, link.Claimed, record.State)
		require.False(t, record.Linked)

		s.restart()
		_, err = s.Runner(s.request(), runner.ID)
		require.ErrorIs(t, err, fleet.ErrNodeUnreachable)
		_, err = s.Describe(s.request(), caller.Default, runner.AllocID)
		require.ErrorIs(t, err, fleet.ErrNodeUnreachable)
	})
}

func TestAStartedProgramWaitsThroughTheGrace(t *testing.T) {
	play(t, 1, func(t *testing.T, s *scene) {
		s.put(python)
		runner := s.claim()
		node := s.nodeOf(runner)
		node.Cut()
		s.pass(moment)
		time.AfterFunc(grace-3*moment, node.Mend)
		require.NoError(t, operate(t.Context(), s.Resume, runner.ID))

		node.Cut()
		s.pass(moment)
		requireGone(t, operate(t.Context(), s.Resume, runner.ID), verdict.NodeLost)
	})
}

func TestADriversRefusalReachesTheCaller(t *testing.T) {
	play(t, 1, func(t *testing.T, s *scene) {
		s.put(python)
		runner := s.claim()
		s.nodeOf(runner).Refuse(link.KindAmend)
		_, err := s.SetInactivity(s.request(), runner.ID, time.Hour)
		require.Equal(t, wire.Unavailable, wire.CodeOf(err))
	})
}

func TestNodesAreAskedForAnUnknownRunnerOnce(t *testing.T) {
	play(t, 2, func(t *testing.T, s *scene) {
		node, id := s.world.Nodes[0], "1-"+uuid.NewString()
		requireUnknown(t, s.Release(s.request(), "malformed"))
		require.Zero(t, node.Asked(link.KindDescribe))

		for range 3 {
			_, err := s.Runner(s.request(), id)
			requireUnknown(t, err)
			requireUnknown(t, s.Release(s.request(), id))
		}
		require.Equal(t, 1, node.Asked(link.KindDescribe))
	})
}

func TestARunnerIsNotUnknownWhileANodeFailsToAnswer(t *testing.T) {
	play(t, 2, func(t *testing.T, s *scene) {
		node, id := s.world.Nodes[0], "1-"+uuid.NewString()
		node.Refuse(link.KindDescribe)
		_, err := s.Runner(s.request(), id)
		require.ErrorIs(t, err, fleet.ErrNodeUnreachable)

		node.Mend()
		_, err = s.Runner(s.request(), id)
		requireUnknown(t, err)
	})
}

func TestTheDriverAnswersForAnEndingThatLeftTheCoordinatorsMemory(t *testing.T) {
	play(t, 2, func(t *testing.T, s *scene) {
		s.put(python)
		runner := s.claim()
		s.nodeOf(runner).EndTask(runner.ID, verdict.OOMKilled)
		s.pass(retention + moment)
		held, err := s.ListRunners(s.request(), func(r fleet.Entry) bool { return r.ID == runner.ID })
		require.NoError(t, err)
		require.Empty(t, held)

		require.Equal(t, verdict.OOMKilled, s.reasonOf(runner.ID))
		requireGone(t, operate(s.request(), s.Open, runner.ID), verdict.OOMKilled)

		s.nodeOf(runner).Cut()
		s.nodeOf(runner).Mend()
		s.pass(moment)
		require.Equal(t, []string{"oom_killed"}, s.announced(runner.ID), "after a relink")
	})
}

func TestAnEndingIsNotUnknownWhileANodeWithoutSlotsIsUnlinked(t *testing.T) {
	play(t, 2, func(t *testing.T, s *scene) {
		id := "1-" + uuid.NewString()
		requireOutOfReach := func() {
			_, err := s.Runner(s.request(), id)
			require.ErrorIs(t, err, fleet.ErrNodeUnreachable)
			_, err = s.Describe(s.request(), caller.Default, id)
			require.ErrorIs(t, err, fleet.ErrNodeUnreachable)
			requireUnknown(t, s.Release(s.request(), id)) // it cannot be alive
		}
		requireUnknownAfter := func(length time.Duration) {
			s.pass(length)
			_, err := s.Runner(s.request(), id)
			requireUnknown(t, err)
		}
		s.world.Nodes[0].Cut()
		s.pass(grace - moment)
		requireOutOfReach()
		requireUnknownAfter(2 * moment)

		s.restart()
		s.pass(moment)
		requireOutOfReach()
		requireUnknownAfter(grace / 2) // a node that has never linked may have only plain tasks
	})
}
