package fleet

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"nereus/coordinator/internal/cause"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

// newLockedScene leads in term 7, and has dispatched the one slot of its pool.
func newLockedScene(t *testing.T) (*scene, Job) {
	s := newScene(t, Environment{ID: 1, PoolSize: 1})
	s.leadIn(7)
	return s, s.accept(one[Dispatch](s, s.Step()))
}

// claimedOnA returns a confirmed runner in an open slot on node "a".
func (s *scene) claimedOnA(job Job) link.Task {
	runner := s.place(job, "a")
	alloc := &s.nomad.Allocations[len(s.nomad.Allocations)-1]
	alloc.ModifyIndex++
	alloc.TaskStates = map[string]cause.TaskState{TaskName: {Events: []cause.TaskEvent{{Details: cause.EventDetails{Slot: "open"}}}}}
	s.AllocationChanged(*alloc)
	s.reportSlot(runner, true)
	runner.State, runner.Environment, runner.Lease = link.Claimed, 1, &link.Lease{Confirmed: true}
	s.TaskReported("driver-a", runner)
	s.Step()
	return runner
}

func (s *scene) verdictOf(id string) *verdict.Verdict {
	entry, _ := s.Task(id)
	return entry.Verdict
}

func TestARunnerIsOfferedOnlyOnceItsSlotIsAdmitted(t *testing.T) {
	s, job := newLockedScene(t)
	runner := s.place(job, "a")
	s.TaskReported("driver-a", runner)
	s.Claim(Claim{ID: "c", Environment: 1})
	admit := one[Ask](s, s.Step())
	require.Equal(t, link.Admit{RunnerID: runner.ID}, admit.Request)

	runner.Revision, runner.Admitted = 2, true
	s.Answered(admit, runner, nil)
	require.IsType(t, link.Claim{}, one[Ask](s, s.Step()).Request)
}

func TestALapsedLeadAdmitsNothingUntilItGoesOn(t *testing.T) {
	s, job := newLockedScene(t)
	s.Lead(7, s.now)
	s.TaskReported("driver-a", s.place(job, "a"))
	require.Empty(t, only[Ask](s.Step()))
	s.leadIn(7)
	require.IsType(t, link.Admit{}, one[Ask](s, s.Step()).Request)
}

func TestALaterTermGivesUpASlotThatIsNotAdmitted(t *testing.T) {
	s, job := newLockedScene(t)
	s.leadIn(9)
	s.TaskReported("driver-a", s.place(job, "a"))
	actions := s.Step()
	require.IsType(t, link.Retire{}, one[Ask](s, actions).Request)
	one[Dispatch](s, actions)
}

func TestSlotsFromWithoutALockAndReleasedDriversNeedNoAdmission(t *testing.T) {
	for term, version := range map[uint64]int{TermWithoutLock: link.Version, 7: link.SlotsVersion} {
		s := newScene(t, Environment{ID: 1, PoolSize: 1})
		s.leadIn(term)
		runner := s.place(s.accept(one[Dispatch](s, s.Step())), "a")
		s.restart("second")
		s.leadIn(9)
		s.Linked(link.Peer{DriverID: "driver-a", Version: version}, link.Snapshot{Tasks: []link.Task{runner}})
		s.list()
		require.Empty(t, only[Ask](s.Step()))
		require.Equal(t, 1, s.shown(1).Idle)
	}
}

func TestANewLeaderPurgesNoSlotThatTheOldOneMayStillAdmit(t *testing.T) {
	s, job := newLockedScene(t)
	s.place(job, "a")
	s.SetPeers([]Peer{{Instance: "second"}})
	s.leadIn(9)
	s.Defined(s.Mark(), 1, nil)
	s.wait(admissionPatience - 1)
	require.Empty(t, only[Purge](s.Step()))
	s.wait(1)
	require.Equal(t, Purge{job.ID}, one[Purge](s, s.Step()))
}

func TestAFormerLeaderOffersARunnerThatItFailedToRetire(t *testing.T) {
	s := newScene(t, Environment{ID: 1, PoolSize: 1})
	s.fill(s.Step())
	s.Defined(s.Mark(), 1, &Definition{Environment: Environment{ID: 1}, Revision: "r1", CreateIndex: 2, JobModifyIndex: 3})
	s.Answered(one[Ask](s, s.Step()), link.Task{}, ErrNodeUnreachable)
	s.leadIn(0)
	s.wait(retryDelay)
	require.Empty(t, only[Ask](s.Step()))
	require.Equal(t, 1, s.shown(1).Idle)
}

func TestAmongSeveralALossHoldsOnlyOnceItIsStored(t *testing.T) {
	s, job := newLockedScene(t)
	s.SetPeers([]Peer{{Instance: "second"}})
	runner := s.claimedOnA(job)
	s.Unlinked("driver-a")
	s.wait(s.settings.NodeGrace)
	for _, outcome := range []error{ErrNomadUnreachable, nil} {
		actions := s.Step()
		require.Empty(t, only[Announce](actions))
		require.Nil(t, s.verdictOf(runner.ID))
		write := one[RecordLoss](s, actions)
		require.Equal(t, uint64(7), write.Term)
		s.LossRecorded(write, outcome)
		s.wait(retryDelay)
	}
	actions := s.Step()
	require.Equal(t, verdict.NodeLost, one[Announce](s, actions).Task.Verdict.Reason)
	require.Empty(t, only[RecordLoss](actions))
}

func TestANodeThatOnlyAPeerReachesIsUnknownAndNotLost(t *testing.T) {
	s, job := newLockedScene(t)
	runner := s.claimedOnA(job)
	s.SetPeers([]Peer{{Instance: "second", Drivers: []string{"driver-a"}}})
	s.Unlinked("driver-a")
	require.Empty(t, s.lossesAfter(time.Hour))
	_, known := s.Task(runner.ID)
	require.False(t, known, "it may have been released long ago")
	require.ErrorIs(t, s.Uncertainty(), ErrNodeUnreachable)
	require.ErrorIs(t, s.Incomplete(), ErrNodeUnreachable)
	_, err := s.Reclaim(Claim{Environment: 1, Key: "key"})
	require.ErrorIs(t, err, ErrNodeUnreachable)

	s.SetPeers([]Peer{{Instance: "second"}})
	require.Empty(t, s.lossesAfter(s.settings.NodeGrace-1))
	require.Equal(t, []string{standInID(1, runner.AllocID)}, s.lossesAfter(1))
}

func TestAFollowerWaitsForTheStoredLossOfARunnersSlot(t *testing.T) {
	for _, storedFor := range []string{"the runner", "its predecessor", "a stand-in"} {
		s, job := newLockedScene(t)
		runner := s.claimedOnA(job)
		s.SetPeers([]Peer{{Instance: "second", Leads: true}})
		s.leadIn(0)
		s.Unlinked("driver-a")
		require.Empty(t, s.lossesAfter(time.Hour))
		require.Nil(t, s.verdictOf(runner.ID))
		require.ErrorIs(t, s.Uncertainty(), ErrNodeUnreachable)

		lost := runner
		lost.ID = map[string]string{"the runner": runner.ID, "its predecessor": "earlier", "a stand-in": standInID(1, runner.AllocID)}[storedFor]
		lost.State, lost.Verdict = link.Ended, new(s.because(verdict.NodeLost, "fact"))
		s.nomad.Losses = []link.Task{lost}
		s.list()
		require.Empty(t, only[RecordLoss](s.Step()))
		require.Equal(t, lost.Verdict, s.verdictOf(runner.ID), storedFor)
		require.NoError(t, s.Uncertainty())

		s.link("a", runner)
		require.Equal(t, link.End{RunnerID: runner.ID, Verdict: *lost.Verdict}, one[Ask](s, s.Step()).Request)
	}
}

func TestALossThatOvertakesItsRunnersReportReachesTheJournal(t *testing.T) {
	s := newScene(t, Environment{ID: 1, PoolSize: 1})
	runner := s.place(s.accept(one[Dispatch](s, s.Step())), "a")
	s.leadIn(0)
	lost := runner
	lost.State, lost.Verdict = link.Ended, new(s.because(verdict.NodeLost, "fact"))
	s.nomad.Losses = []link.Task{lost}
	s.list()
	require.Empty(t, only[Ask](s.Step()))
	s.TaskReported("driver-a", runner)
	require.Equal(t, link.End{RunnerID: runner.ID, Verdict: *lost.Verdict}, one[Ask](s, s.Step()).Request)
}
