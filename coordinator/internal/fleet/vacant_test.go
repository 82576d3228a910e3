package fleet

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"nereus/shared/link"
	"nereus/shared/verdict"
	"nereus/shared/wire"
)

// vacate gives a pool of 0 so many vacant slots on node "a", and returns the runners that they have had.
func (s *scene) vacate(environment, count int) (released []link.Task) {
	for range count {
		runner := s.place(s.accept(Dispatch{environment, s.tickets.issue()}), "a")
		s.reportSlot(runner, true)
		runner.State, runner.Settled, runner.Lease = link.Ended, true, &link.Lease{}
		runner.Verdict, runner.Created = new(s.because(verdict.Released, "fact")), s.now
		s.TaskReported("driver-a", runner)
		released = append(released, runner)
	}
	s.Step()
	require.Equal(s.t, count, s.shown(environment).Vacant)
	return released
}

func (s *scene) reportSlot(runner link.Task, open bool) {
	s.Reported("driver-a", link.Report{Slot: &link.Slot{AllocID: runner.AllocID, JobID: runner.JobID, Open: open}})
}

// successor returns the starting runner with which a driver would answer a Fill.
func (s *scene) successor(before link.Task) link.Task {
	s.index++
	return link.Task{ID: fmt.Sprint("runner-", s.index), Revision: s.index, State: link.Starting, Runner: true, AllocID: before.AllocID, JobID: before.JobID, Created: s.now}
}

// block has Nomad find no node for each dispatch.
func (s *scene) block(actions []Action, lacksRoom bool) {
	jobs := map[string]Job{}
	for _, d := range only[Dispatch](actions) {
		job := s.accept(d)
		jobs[job.ID] = job
	}
	s.Step()
	s.wait(eventPatience)
	for _, read := range only[ReadSlot](s.Step()) {
		s.SlotRead(read, SlotReading{Job: new(jobs[read.Slot]), Unplaced: "memory exhausted on 2 nodes", LacksRoom: lacksRoom}, nil)
	}
}

func fillOf(runner link.Task) Ask {
	return Ask{DriverID: "driver-a", Request: link.Fill{AllocID: runner.AllocID}}
}

func closeOf(runner link.Task) Ask {
	return Ask{DriverID: "driver-a", Request: link.CloseSlot{AllocID: runner.AllocID}}
}

func TestVacantSlotsAreFilledWithoutTheReconciler(t *testing.T) {
	s := newScene(t, Environment{ID: 1})
	released := s.vacate(1, 1)[0]
	s.restart("second")
	s.Reconciler = nil
	s.Linked(link.Peer{DriverID: "driver-a"}, link.Snapshot{Slots: []link.Slot{{AllocID: released.AllocID, JobID: released.JobID, Open: true}}})
	s.list()
	s.Claim(Claim{ID: "c", Environment: 1})
	require.Equal(t, []Action{fillOf(released)}, s.run(s.serve))
}

func TestAVacantSlotIsFilledWhileDispatchesBackOff(t *testing.T) {
	s := newScene(t, Environment{ID: 1})
	s.Claim(Claim{ID: "c", Environment: 1})
	s.Dispatched(one[Dispatch](s, s.Step()), "", ErrNomadUnreachable)
	s.Withdraw("c")
	released := s.vacate(1, 1)[0]
	s.Claim(Claim{ID: "d", Environment: 1})
	require.Equal(t, []Action{fillOf(released)}, s.Step())
}

func TestASlotThatHasJustOpenedIsNotVacant(t *testing.T) {
	s := newScene(t, Environment{ID: 1, PoolSize: 1})
	s.reportSlot(s.place(s.accept(one[Dispatch](s, s.Step())), "a"), true)
	require.Empty(t, s.Step())
	require.Equal(t, 1, s.shown(1).Starting)
}

func TestOnlyTheReportOfItsClosingLetsASlotBePurged(t *testing.T) {
	s := newScene(t, Environment{ID: 1})
	released := s.vacate(1, 1)[0]
	s.wait(s.settings.ShrinkAfter)
	require.Equal(t, []Action{closeOf(released)}, s.Step())

	late := s.successor(released) // of a Fill that was taken for lost
	s.Answered(closeOf(released), late, nil)
	retire := one[Ask](s, s.Step())
	require.IsType(t, link.Retire{}, retire.Request)
	late.Revision, late.State, late.Settled, late.Verdict = late.Revision+1, link.Ended, true, new(s.because(verdict.Surplus, "fact"))
	s.Answered(retire, late, nil)
	require.Equal(t, closeOf(released), one[Ask](s, s.Step()))

	s.Answered(closeOf(released), late, nil)
	require.Empty(t, s.Step())
	s.reportSlot(released, false)
	require.Equal(t, []Action{Purge{released.JobID}}, s.Step())
}

func TestAnOpenSlotOnAnUnlinkedNodeIsKeptThroughTheGrace(t *testing.T) {
	s := newScene(t, Environment{ID: 1})
	released := s.vacate(1, 1)[0]
	s.Unlinked("driver-a")
	s.wait(s.settings.NodeGrace - 1)
	require.Empty(t, s.Step())
	s.wait(1)
	require.Equal(t, []Action{Purge{released.JobID}}, s.Step())
}

func TestAStrangersVacantSlotIsClosedAndNeverFilled(t *testing.T) {
	s := newScene(t, Environment{ID: 1, PoolSize: 1})
	s.Step()
	runner := s.place(s.accept(Dispatch{1, "forged"}), "a")
	s.Linked(link.Peer{DriverID: "driver-a"}, link.Snapshot{Slots: []link.Slot{{AllocID: runner.AllocID, JobID: runner.JobID, Open: true}}})
	require.Equal(t, []Action{closeOf(runner)}, s.Step())
}

func TestANodeCannotOfferAnothersSlot(t *testing.T) {
	s := newScene(t, Environment{ID: 1})
	released := s.vacate(1, 1)[0]
	s.Linked(link.Peer{DriverID: "driver-b"}, link.Snapshot{Slots: []link.Slot{{AllocID: released.AllocID, JobID: released.JobID, Open: true}}})
	s.Reported("driver-b", link.Report{Slot: &link.Slot{AllocID: released.AllocID, JobID: released.JobID}})
	s.Claim(Claim{ID: "c", Environment: 1})
	require.Equal(t, []Action{fillOf(released)}, s.Step())
}

func TestARefusedFillIsRepeatedEverMoreRarely(t *testing.T) {
	s := newScene(t, Environment{ID: 1})
	released := s.vacate(1, 1)[0]
	s.Defined(s.Mark(), 1, &Definition{Environment: Environment{ID: 1, PoolSize: 1}, Revision: "r1", CreateIndex: 2, JobModifyIndex: 3})
	for _, pause := range []time.Duration{1, 2, 4, 8, 16} {
		require.Equal(t, []Action{fillOf(released)}, s.Step())
		s.Answered(fillOf(released), link.Task{}, wire.Failf(wire.Unavailable, "the journal cannot be written"))
		s.wait(pause*time.Second - 1)
		require.Empty(t, s.Step())
		require.Contains(t, s.shown(1).Problem, "the journal cannot be written")
		s.wait(1)
	}
}

func TestAFailedRefillSparesTheNodesOtherVacantSlotsForAWhile(t *testing.T) {
	s := newScene(t, Environment{ID: 1})
	released := s.vacate(1, 3)
	s.Defined(s.Mark(), 1, &Definition{Environment: Environment{ID: 1, PoolSize: 1}, Revision: "r1", CreateIndex: 2, JobModifyIndex: 3})
	require.Equal(t, []Action{fillOf(released[2])}, s.Step())
	failed := s.successor(released[2])
	s.Answered(fillOf(released[2]), failed, nil)
	failed.Revision, failed.State, failed.Settled, failed.Verdict = failed.Revision+1, link.Ended, true, new(s.because(verdict.StartFailed, "fact"))
	s.TaskReported("driver-a", failed)
	actions := s.Step()
	require.Equal(t, closeOf(failed), one[Ask](s, actions))
	require.Empty(t, only[Dispatch](actions))
	s.wait(retryDelay)
	require.IsType(t, link.Fill{}, one[Ask](s, s.Step()).Request)
}

func TestVacantSlotsMakeWayOnlyWhereRoomWouldHelp(t *testing.T) {
	for lacksRoom, want := range map[bool]int{true: 2, false: 0} {
		s := newScene(t, Environment{ID: 1}, Environment{ID: 2})
		s.vacate(1, 2)
		s.Defined(s.Mark(), 2, &Definition{Environment: Environment{ID: 2, PoolSize: 1}, Revision: "r1", CreateIndex: 2, JobModifyIndex: 3})
		s.block(s.Step(), lacksRoom)
		require.Len(t, only[Ask](s.Step()), want)
		require.Equal(t, 2-want, s.shown(1).Vacant)
	}
}

func TestAnUnexpectedEndingOutlastsOrdinaryOnes(t *testing.T) {
	s := newScene(t)
	revision := 0
	report := func(id string, reason verdict.Reason) {
		revision++
		ended := s.ending(id, revision)
		ended.Verdict = new(s.because(reason, "fact"))
		s.Reported("driver-a", link.Report{Task: &ended})
	}
	report("ordinary", verdict.Released)
	report("killed", verdict.OOMKilled)
	report("timed out", verdict.Released)
	s.Reported("driver-a", link.Report{Execution: &link.Execution{RunnerID: "timed out", Verdict: new(s.because(verdict.TimedOut, "fact"))}})
	for i := range maxEndings {
		report(fmt.Sprint(i), verdict.Released)
	}
	s.Step()
	for id, want := range map[string]bool{"ordinary": false, "killed": true, "timed out": true} {
		_, held := s.Task(id)
		require.Equal(t, want, held, id)
	}

	for i := range maxEndings + maxOlderMishaps {
		report(fmt.Sprint("killed", i), verdict.OOMKilled)
	}
	s.Step()
	require.Len(t, s.tasks, maxEndings+maxOlderMishaps)
}

func TestAClaimDoesNotWaitForAnothersSnapshot(t *testing.T) {
	s := newScene(t, Environment{ID: 1})
	ended := s.vacate(1, 1)[0]
	report := func(state link.FinalState) {
		ended.Revision, ended.FinalSnapshot = ended.Revision+1, &link.FinalSnapshot{State: state}
		s.TaskReported("driver-a", ended)
	}
	report(link.Packing)
	s.Claim(Claim{ID: "c", Environment: 1})
	actions := s.Step()
	require.Empty(t, only[Ask](actions))
	require.Len(t, only[Dispatch](actions), 1)
	require.Empty(t, s.shown(1).Problem)

	report(link.Spooled)
	require.Equal(t, []Ask{fillOf(ended)}, only[Ask](s.Step()), "Nomad may have no room for the new slot")
}
