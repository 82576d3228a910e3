package fleet

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"nereus/shared/link"
)

func TestSeveralCoordinatorsUnderLoadWasteLittleAndWriteNothing(t *testing.T) {
	for name, tc := range map[string]struct {
		pool    Environment
		clients int
	}{
		"no pool":                    {Environment{ID: 1}, 16},
		"a pool of 8":                {Environment{ID: 1, PoolSize: 8}, 16},
		"a pool that follows demand": {Environment{ID: 1, PoolSize: 2, MaxPoolSize: 20}, 16},
		"a long queue":               {Environment{ID: 1, PoolSize: 8}, 300},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLoad(t, tc.pool, "second", "third")
			l.startClients(tc.clients, 40*time.Millisecond)
			l.pass(6 * time.Second)
			before := *l
			l.longestWait = 0

			l.pass(20 * time.Second)
			runs := l.runs - before.runs
			require.Equal(t, before.dispatches, l.dispatches)
			require.Zero(t, l.otherCalls)
			require.Greater(t, runs, 20*nodeRate*95/100)
			require.InDelta(t, runs, l.starts-before.starts, 2*startsPerNode, "runners that were started in vain")
			require.Less(t, l.lostRaces-before.lostRaces, runs/10)
			require.Less(t, l.longestWait, time.Second+2*time.Duration(tc.clients)*time.Second/nodeRate, "no coordinator's claims starve")
		})
	}
}

func TestEachClaimAtAFollowerStartsOneRunner(t *testing.T) {
	for _, size := range []int{0, 2} {
		l := newLoad(t, Environment{ID: 1, PoolSize: size}, "second", "third")
		l.startClients(1, 500*time.Millisecond)
		l.pass(5 * time.Second)
		before := *l
		l.longestWait = 0
		l.pass(30 * time.Second)
		require.InDelta(t, l.runs-before.runs, l.starts-before.starts, 1)
		require.Equal(t, before.dispatches, l.dispatches)
		require.Less(t, l.longestWait, 50*time.Millisecond)
		require.Zero(t, l.lostRaces+l.otherCalls)
	}
}

func TestFollowersRefillWithoutALeader(t *testing.T) {
	l := newLoad(t, Environment{ID: 1, PoolSize: 8}, "second", "third")
	l.startClients(16, 40*time.Millisecond)
	l.pass(5 * time.Second)
	l.serving = l.others
	before := *l
	l.pass(20 * time.Second)
	require.Greater(t, l.runs-before.runs, 20*nodeRate*3/4)
	require.InDelta(t, l.runs-before.runs, l.starts-before.starts, 2*startsPerNode)
}

func TestClaimsAtOneMomentTakeDifferentRunners(t *testing.T) {
	l := newLoad(t, Environment{ID: 1, PoolSize: 30}, "second", "third")
	l.pass(5 * time.Second)
	l.startClients(9, time.Hour)
	l.pass(10 * time.Millisecond)
	require.Empty(t, l.arrived)
	require.Zero(t, l.lostRaces)
}

func TestAClaimThatLosesARaceMovesOnAtOnce(t *testing.T) {
	s := newScene(t, Environment{ID: 1, PoolSize: 2})
	s.settings.ClaimWait = 0
	runners := s.fill(s.Step())
	s.Claim(Claim{ID: "c", Environment: 1})
	taken := runners[0]
	taken.Revision, taken.State, taken.Lease = 2, link.Claimed, &link.Lease{ClaimID: "theirs/1", Coordinator: "second"}
	s.Answered(one[Ask](s, s.Step()), taken, nil)
	require.Equal(t, runners[1].ID, one[Ask](s, s.Step()).TaskID)
}

func TestALeaseIsLeftToTheLivingCoordinatorThatAskedForIt(t *testing.T) {
	s := newScene(t, Environment{ID: 1, PoolSize: 1})
	runner := s.fill(s.Step())[0]
	s.SetPeers([]Peer{{Instance: "second"}})
	runner.Revision, runner.State, runner.Lease = 2, link.Claimed, &link.Lease{Coordinator: "second"}
	s.TaskReported("driver-a", runner)
	s.Step()
	s.wait(s.settings.NodeGrace)
	require.Empty(t, only[Ask](s.Step()))

	s.SetPeers(nil)
	s.wait(s.settings.NodeGrace)
	require.IsType(t, link.End{}, one[Ask](s, s.Step()).Request)
}

func (s *scene) hear(instance string, number uint64, demand ...link.Demand) {
	s.Reported("driver-a", link.Report{Notice: &link.Notice{Coordinator: instance, Number: number, Demand: demand}})
}

func TestTheLatestNoticeCountsUntilItExpires(t *testing.T) {
	s := newScene(t, Environment{ID: 1, MaxPoolSize: 9})
	s.hear("second", 2, link.Demand{Environment: 1, Waiting: 2, Patience: time.Minute, Growth: 3})
	s.hear("second", 1, link.Demand{Environment: 1, Waiting: 7})
	s.hear("third", 1, link.Demand{Environment: 1, Waiting: 1, Growth: 2})
	require.Len(t, only[Dispatch](s.Step()), 3+3)
	require.Equal(t, []int{3, 3}, []int{s.shown(1).Waiting, s.shown(1).Target})
	s.wait(noticeLife)
	s.Step()
	require.Zero(t, s.shown(1).Waiting+s.shown(1).Target)
}

func TestMadeUpNoticesStartFewRunners(t *testing.T) {
	s := newScene(t, Environment{ID: 1, PoolSize: 1})
	for i := range 1000 {
		s.hear(fmt.Sprint(i), 1, link.Demand{Environment: 1, Waiting: 1 << 62, Patience: time.Hour, Growth: 1 << 62, Problem: "made up"}, link.Demand{Environment: i + 2})
	}
	require.Len(t, s.fill(s.Step()), 1+2*startsPerNode)
	require.Len(t, s.heard, maxStrangers)
	require.Len(t, s.heard["0"].demand, 1)
	require.Empty(t, s.shown(1).Problem)
}

func TestALoneLeaderSendsNoNoticeButThatOfItsTerm(t *testing.T) {
	s := newScene(t, Environment{ID: 1})
	s.leadIn(7)
	require.Equal(t, []Action{Notify{[]string{"driver-a", "driver-b"}, link.Notice{Coordinator: "first", Number: 1, Term: 7}}}, s.Step())
	s.Claim(Claim{ID: "c", Environment: 1})
	s.wait(time.Second)
	require.Empty(t, only[Notify](s.Step()))
}

func TestAFollowerSaysWhyItsPoolDoesNotFill(t *testing.T) {
	s := newScene(t, Environment{ID: 1, PoolSize: 1})
	s.leadIn(0)
	require.Empty(t, only[Dispatch](s.Step()))
	require.Equal(t, "no slot can be dispatched: no coordinator leads", s.shown(1).Problem)

	s.SetPeers([]Peer{{Instance: "second", Leads: true}})
	s.Step()
	require.Empty(t, s.shown(1).Problem)
	s.hear("second", 1, link.Demand{Environment: 1, Problem: "no such image"})
	s.Step()
	require.Equal(t, "no such image", s.shown(1).Problem)
}

func TestAClaimForIsolationPassesOverOtherRunnersAndHoldsUpNobody(t *testing.T) {
	s := newScene(t, Environment{ID: 1, PoolSize: 3})
	runners := s.fill(s.Step())
	s.Claim(Claim{ID: "at once", Environment: 1, Isolation: true})
	require.ErrorIs(t, one[Answer](s, s.Step()).Err, ErrCannotIsolate)

	direct := runners[1]
	direct.Revision, direct.Sandbox, direct.StepRoom = 2, link.Direct, &link.StepRoom{}
	s.TaskReported("driver-a", direct)
	s.Claim(Claim{ID: "served", Environment: 1, Isolation: true})
	s.Claim(Claim{ID: "in vain", Environment: 1, Isolation: true})
	s.Claim(Claim{ID: "plain", Environment: 1})
	asks := only[Ask](s.Step())
	require.Equal(t, []string{direct.ID, runners[0].ID}, []string{asks[0].TaskID, asks[1].TaskID})
	s.wait(s.settings.ClaimWait)
	refusal := one[Answer](s, s.Step())
	require.Equal(t, "in vain", refusal.ClaimID)
	require.ErrorIs(t, refusal.Err, ErrCannotIsolate)
}
