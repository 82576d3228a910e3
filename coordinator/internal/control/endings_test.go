package control_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"nereus/coordinator/internal/caller"
	"nereus/shared/link"
	"nereus/shared/verdict"
	"nereus/shared/wire"
)

const timedOut = "timed_out: allocation exceeded max_run_duration"

func executionOf(runner link.Task, v verdict.Verdict) link.Execution {
	return link.Execution{ID: "execution", RunnerID: runner.ID, Phase: wire.Ended, Verdict: &v}
}

// finalVerdict returns the last verdict that was announced of a task, and checks that its journal has the same for good.
func (s *scene) finalVerdict(task link.Task) verdict.Verdict {
	s.t.Helper()
	journalled := s.nodeOf(task).Task(task.ID)
	require.True(s.t, journalled.Settled)
	announced := s.announced(task.ID)
	require.NotEmpty(s.t, announced)
	require.Equal(s.t, journalled.Verdict.String(), announced[len(announced)-1])
	return *journalled.Verdict
}

func TestAnExecutionIsAnnouncedAndFoundByAnyOfItsIDs(t *testing.T) {
	play(t, 2, func(t *testing.T, s *scene) {
		s.put(python)
		runner := s.claim()
		execution := executionOf(runner, verdict.New(verdict.CPUExceeded, verdict.FromSupervisor, time.Now(), "fact"))
		s.nodeOf(runner).ReportExecution(execution)
		s.pass(moment)
		require.Equal(t, []string{"cpu_exceeded"}, s.announced(runner.ID))

		for _, id := range []string{execution.ID, runner.ID, runner.AllocID, runner.JobID} {
			records, err := s.Describe(s.request(), caller.Default, id)
			require.NoError(t, err)
			require.Len(t, records, 1, id)
			require.Equal(t, runner.ID, records[0].ID)
			require.Len(t, records[0].Executions, 1)
		}
	})
}

func TestADrainIsTheReasonOfTheRunnerAndOfItsExecution(t *testing.T) {
	play(t, 2, func(t *testing.T, s *scene) {
		s.put(python)
		runner := s.claim()
		cutOff := executionOf(runner, verdict.New(verdict.Stopped, verdict.FromDriver, time.Now(), "fact").OfExecution())
		s.world.Drain(s.nodeOf(runner))
		s.pass(moment)
		require.Equal(t, verdict.Drained, s.finalVerdict(runner).Reason)
		require.Equal(t, verdict.Drained, s.Refine(cutOff).Verdict.RunnerReason)
	})
}

func TestAStopIsExplainedOnceNomadIsBack(t *testing.T) {
	play(t, 1, func(t *testing.T, s *scene) {
		s.put(python)
		runner := s.claim()
		s.takeNomadDown()
		s.world.ExceedMaxRunDuration(runner.JobID)
		s.pass(time.Minute)
		require.Equal(t, []string{"stopped"}, s.announced(runner.ID))

		s.nomad.mend()
		s.pass(time.Minute)
		require.Equal(t, []string{"stopped", timedOut}, s.announced(runner.ID))
		require.False(t, s.finalVerdict(runner).Expected)
		require.NotContains(t, s.world.Slots(), runner.JobID)
	})
}

// As when a node is drained and rebooted during a coordinator's outage: Nomad's record must last until the driver has told of the stop.
func TestAStopIsExplainedOnceItsNodeIsBack(t *testing.T) {
	play(t, 1, func(t *testing.T, s *scene) {
		s.put(python)
		runner := s.claim()
		s.nodeOf(runner).Cut()
		s.restart()
		s.world.ExceedMaxRunDuration(runner.JobID)
		s.pass(30 * time.Second)

		s.nodeOf(runner).Mend()
		s.pass(time.Minute)
		ending := s.finalVerdict(runner)
		require.Equal(t, timedOut, ending.String())
		require.NotContains(t, s.world.Slots(), runner.JobID)
	})
}

func TestAPlainTaskPastItsMaxRunDurationHasTimedOut(t *testing.T) {
	play(t, 1, func(t *testing.T, s *scene) {
		task := s.world.Nodes[0].Task(s.world.RunPlainTask("report"))
		s.pass(moment)
		s.world.ExceedMaxRunDuration("report")
		s.pass(moment)
		ending := s.finalVerdict(task)
		require.Equal(t, timedOut, ending.String())
		require.False(t, ending.Expected)
	})
}

func TestAPlainTaskInAJobNamedLikeASlotIsNotRetired(t *testing.T) {
	play(t, 1, func(t *testing.T, s *scene) {
		s.put(python)
		before, node := s.idleRunners(), s.world.Nodes[0]
		node.Refuse(link.KindRetire) // a refusal is paced, while a hot loop would keep the fake time from passing
		s.world.RunPlainTask("nereus-env-1/x")
		s.pass(2 * listInterval)
		require.Zero(t, node.Asked(link.KindRetire))
		require.Equal(t, before, s.idleRunners())
	})
}
