package fleet

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"nereus/shared/link"
	"nereus/shared/verdict"
)

func TestParseJobID(t *testing.T) {
	for job, want := range map[string]string{
		"nereus-env-1": "1 false true", "nereus-env-10/dispatch-17-ab": "10 true true",
		"nereus-env-01": "1 false false", "nereus-env-1x": "0 false false", "1": "1 false false",
	} {
		require.Equal(t, want, fmt.Sprint(ParseJobID(job)), job)
	}
}

func TestALostAnswerIsRetriedWithTheSameTicket(t *testing.T) {
	s := newScene(t, Environment{ID: 1, PoolSize: 1})
	first := one[Dispatch](s, s.Step())
	s.Dispatched(first, "", ErrNomadUnreachable)
	require.Empty(t, s.Step())
	require.Contains(t, s.shown(1).Problem, "cannot reach Nomad")
	s.wait(retryDelay)
	require.Equal(t, first, one[Dispatch](s, s.Step()))
}

func TestASlowListUndoesNothing(t *testing.T) {
	s := newScene(t, Environment{ID: 1, PoolSize: 2})
	began, old := s.Mark(), s.nomad
	s.fill(s.Step())
	s.Listed(began, old, func() {})
	require.Empty(t, s.Step())
	require.Equal(t, 2, s.shown(1).Idle)
}

func TestARestoredSnapshotIsBelieved(t *testing.T) {
	s := newScene(t, Environment{ID: 1, PoolSize: 1})
	snapshot := s.nomad
	s.fill(s.Step())
	s.Defined(s.Mark(), 1, &Definition{Environment: Environment{ID: 1, PoolSize: 1, Image: "later"}, Revision: "r1", CreateIndex: 2, JobModifyIndex: 900})

	s.nomad, s.index = snapshot, 3
	s.list()
	require.Len(t, s.fill(s.Step()), 1, "the slot that Nomad forgot is replaced")
	require.Empty(t, s.shown(1).Image)
	require.Equal(t, 1, s.shown(1).Idle)
}

func TestAStalledSlotIsShownAndReplaced(t *testing.T) {
	s := newScene(t, Environment{ID: 1, PoolSize: 1})
	job := s.accept(one[Dispatch](s, s.Step()))
	s.Step()
	s.wait(time.Minute)
	actions := s.Step()
	require.Equal(t, Purge{job.ID}, one[Purge](s, actions))
	one[Dispatch](s, actions)
	require.Contains(t, s.shown(1).Problem, "started no runner")
}

func TestEmptyPoolNamesTheNodeThatIsUnlinked(t *testing.T) {
	s := newScene(t, Environment{ID: 1, PoolSize: 2})
	runners := s.fill(s.Step())
	s.Unlinked("driver-a")
	s.Step()
	require.Equal(t, "its runners are on node a, whose link is down", s.shown(1).Problem)

	s.link("a", runners...)
	s.Step()
	require.Empty(t, s.shown(1).Problem)

	require.Contains(t, unplacedFact(&slot{slotRecord: &slotRecord{unplaced: `1 node filtered by "${attr.driver.nereus.unlinked} != true"`}}), "link is down")
}

func TestFreedRoomGoesToAWaitingClaim(t *testing.T) {
	s := newScene(t, Environment{ID: 1, PoolSize: 500}, Environment{ID: 2})
	s.block(s.Step(), true)
	require.Empty(t, s.Step())
	require.Equal(t, maxUnplaced, s.shown(1).Starting)
	require.Equal(t, "Nomad cannot place a runner: memory exhausted on 2 nodes", s.shown(1).Problem)

	s.Claim(Claim{ID: "c", Environment: 2})
	s.block(s.Step(), true)
	actions := s.Step()
	require.Len(t, only[Purge](actions), maxUnplaced)
	require.Empty(t, only[Dispatch](actions))
	require.Equal(t, 1, s.shown(2).Starting)

	s.wait(10 * time.Second)
	actions = s.Step()
	require.ErrorContains(t, one[Answer](s, actions).Err, "memory exhausted")
	require.Len(t, only[Dispatch](actions), maxUnplaced)
}

func TestABlockedSlotIsReplacedWhenADriverTurnsHealthy(t *testing.T) {
	s := newScene(t, Environment{ID: 1, PoolSize: 1})
	job := s.accept(one[Dispatch](s, s.Step()))
	s.wait(eventPatience)
	s.SlotRead(one[ReadSlot](s, s.Step()), SlotReading{Job: &job, Unplaced: "no node is eligible"}, nil)
	require.Empty(t, s.Step())

	node := s.nomad.Nodes[0]
	node.Drivers.Nereus.Healthy, node.ModifyIndex = true, 2
	s.NodeChanged(node)
	actions := s.Step()
	require.Equal(t, Purge{job.ID}, one[Purge](s, actions))
	one[Dispatch](s, actions)
}

func TestARefillWaitsBrieflyUnlessThePoolIsEmpty(t *testing.T) {
	s := newScene(t, Environment{ID: 1, PoolSize: 3})
	s.fill(s.Step())
	claim := func(id string) []Dispatch {
		s.Claim(Claim{ID: id, Environment: 1})
		return only[Dispatch](s.Step())
	}
	require.Empty(t, claim("first"))
	s.wait(refillDelay)
	require.Len(t, claim("second"), 2, "a later claim does not put the refill off")
	require.Len(t, claim("last"), 1)
}

func TestFailedStartsBackOff(t *testing.T) {
	s := newScene(t, Environment{ID: 1, PoolSize: 1})
	for _, pause := range []time.Duration{1, 2, 4, 8, 16, 32, 60, 60} {
		runner := s.place(s.accept(one[Dispatch](s, s.Step())), "a")
		runner.State, runner.Settled = link.Ended, true
		runner.Verdict = &verdict.Verdict{Reason: verdict.StartFailed, Time: s.now, Cause: "no such image"}
		s.TaskReported("driver-a", runner)
		s.Purged(one[Purge](s, s.Step()), nil)
		s.wait(pause*time.Second - 1)
		require.Empty(t, only[Dispatch](s.Step()))
		require.Contains(t, s.shown(1).Problem, "no such image")
		s.wait(1)
	}
	s.fill(s.Step())
	require.Empty(t, s.shown(1).Problem)
}

func TestANodeCannotSpeakForAnothersRunner(t *testing.T) {
	s := newScene(t, Environment{ID: 1, PoolSize: 1})
	runner := s.place(s.accept(one[Dispatch](s, s.Step())), "a")
	s.TaskReported("driver-b", runner)
	s.Step()
	_, known := s.Task(runner.ID)
	require.False(t, known)
	require.Zero(t, s.shown(1).Idle)

	s.TaskReported("driver-a", runner)
	s.Step()
	forged := runner
	forged.Revision, forged.State, forged.Settled, forged.Verdict = 9, link.Ended, true, &verdict.Verdict{Reason: verdict.OOMKilled}
	s.TaskReported("driver-b", forged)
	forged.ID = "another"
	s.TaskReported("driver-b", forged)
	require.Empty(t, s.Step())
	s.Claim(Claim{ID: "c", Environment: 1})
	require.Equal(t, "driver-a", one[Ask](s, s.Step()).DriverID)
}

func TestACopiedTicketAdmitsNoSlot(t *testing.T) {
	s := newScene(t, Environment{ID: 1, PoolSize: 1})
	dispatch := one[Dispatch](s, s.Step())
	genuine := s.place(s.accept(dispatch), "a")
	copied := s.place(s.accept(dispatch), "a")
	for _, instance := range []string{"", "second"} {
		if instance != "" {
			s.restart(instance)
			s.list()
		}
		s.link("a", genuine, copied)
		require.IsType(t, link.Retire{}, one[Ask](s, s.Step()).Request)
		s.Claim(Claim{ID: "c", Environment: 1})
		require.Equal(t, genuine.ID, one[Ask](s, s.Step()).TaskID)
	}
}

func TestClaimsAreServedInOrder(t *testing.T) {
	s := newScene(t, Environment{ID: 1})
	for _, id := range []string{"first", "second", "third"} {
		s.Claim(Claim{ID: id, Environment: 1})
	}
	var served []string
	for _, d := range only[Dispatch](s.Step()) {
		s.TaskReported("driver-a", s.place(s.accept(d), "a"))
		s.grant(one[Ask](s, s.Step()))
		served = append(served, one[Answer](s, s.Step()).ClaimID)
	}
	require.Equal(t, []string{"first", "second", "third"}, served)
}

func TestAClaimWithALostAnswerIsReleased(t *testing.T) {
	s := newScene(t, Environment{ID: 1, PoolSize: 2})
	runners := s.fill(s.Step())
	s.Claim(Claim{ID: "c", Environment: 1})
	lost := one[Ask](s, s.Step())
	s.Answered(lost, link.Task{}, errors.New("the link broke"))
	second := s.grant(one[Ask](s, s.Step()))
	require.Equal(t, runners[1].ID, one[Answer](s, s.Step()).Runner.ID)

	first := runners[0]
	first.Revision, first.State, first.Lease = 2, link.Claimed, new(lost.Request.(link.Claim).Lease)
	s.link("a", first, second)
	s.wait(retryDelay)
	release := one[Ask](s, s.Step())
	require.Equal(t, first.ID, release.TaskID)
	require.Equal(t, verdict.Released, release.Request.(link.End).Verdict.Reason)
}

func TestAPoolFollowsDemandAndShrinksBack(t *testing.T) {
	s := newScene(t, Environment{ID: 1, PoolSize: 1, MaxPoolSize: 4})
	for i := range 9 {
		s.Claim(Claim{ID: fmt.Sprint(i), Environment: 1})
	}
	require.Len(t, only[Dispatch](s.Step()), 4)
	require.Equal(t, 4, s.shown(1).Target)
	s.wait(time.Minute)
	s.Step()
	require.Equal(t, 1, s.shown(1).Target)
}

func TestAnUnlinkedNodeIsUncertainAndThenLost(t *testing.T) {
	s := newScene(t, Environment{ID: 1, PoolSize: 1})
	runner := s.fill(s.Step())[0]
	s.restart("second")
	require.ErrorIs(t, s.Uncertainty(), ErrNomadUnreachable)
	s.list()
	require.Empty(t, s.Step(), "a restart dispatches nothing while nodes link")
	require.ErrorIs(t, s.Uncertainty(), ErrNodeUnreachable)

	s.wait(5 * time.Minute)
	actions := s.Step()
	require.Empty(t, only[Purge](actions))
	require.Equal(t, runner.ID, one[RecordLoss](s, actions).Runner.ID)
	require.NoError(t, s.Uncertainty())
	lost, _ := s.Task(runner.ID)
	require.Equal(t, verdict.NodeLost, lost.Verdict.Reason)
}

func TestDeletingOneEnvironmentSparesAnotherWithItsPrefix(t *testing.T) {
	s := newScene(t, Environment{ID: 1, PoolSize: 1}, Environment{ID: 10, PoolSize: 1})
	runners := s.fill(s.Step())
	s.nomad.Definitions = s.nomad.Definitions[1:]
	s.restart("second")
	s.link("a", runners...)
	s.list()
	end := one[Ask](s, s.Step())
	require.Equal(t, runners[0].ID, end.TaskID)
	require.IsType(t, link.End{}, end.Request)
	require.Equal(t, 1, s.shown(10).Idle)
}
