package fleet

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"nereus/shared/link"
	"nereus/shared/verdict"
)

func TestCallersTakeTurns(t *testing.T) {
	s := newScene(t, Environment{ID: 1})
	for _, id := range []string{"a1", "a2", "a3", "a4", "b1", "b2", "c1"} {
		s.Claim(Claim{ID: id, Environment: 1, Caller: id[:1]})
	}
	var served []string
	for _, d := range only[Dispatch](s.Step()) {
		s.TaskReported("driver-a", s.place(s.accept(d), "a"))
		served = append(served, one[Ask](s, s.Step()).Request.(link.Claim).Lease.Claim())
	}
	require.Equal(t, []string{"a1", "b1", "c1", "a2", "b2", "a3", "a4"}, served)
}

func TestACallerWithFewClientsGetsAsMuchAsOneWithMany(t *testing.T) {
	for _, followers := range [][]string{nil, {"second", "third"}} {
		l := newLoad(t, Environment{ID: 1, PoolSize: 8}, followers...)
		l.caller = "many"
		l.startClients(1000, 40*time.Millisecond)
		l.pass(time.Second)
		l.caller = "few"
		l.startClients(20, 40*time.Millisecond)
		clear(l.runsOf)
		l.pass(10 * time.Second)
		require.InEpsilon(t, l.runsOf["many"], l.runsOf["few"], 0.2, "in order of arrival, it would be 50 to 1")
	}
}

func TestOneCallerCannotFillTheQueue(t *testing.T) {
	s := newScene(t, Environment{ID: 1})
	for i := range maxWaiting + 1 {
		s.Claim(Claim{ID: fmt.Sprint(i), Environment: 1, Caller: "greedy"})
	}
	s.Claim(Claim{ID: "other", Environment: 1, Caller: "modest"})
	require.Equal(t, fmt.Sprint(maxWaiting), one[Answer](s, s.Step()).ClaimID)
}

func TestAQuotaCountsEachRunnerAndWaitingClaimOnce(t *testing.T) {
	s := newScene(t, Environment{ID: 1, PoolSize: 1}, Environment{ID: 2})
	runner := s.fill(s.Step())[0]
	claim := func(id string, environment int) []Action {
		s.Claim(Claim{ID: id, Environment: environment, Caller: "a", MaxRunners: 2})
		return s.Step()
	}
	offer := one[Ask](s, claim("granted", 1))
	runner.Revision, runner.State, runner.Lease = 2, link.Claimed, new(offer.Request.(link.Claim).Lease)
	s.TaskReported("driver-a", runner) // ahead of the answer
	require.Empty(t, only[Answer](claim("waiting", 2)))
	s.Answered(offer, runner, nil)
	require.NoError(t, one[Answer](s, s.Step()).Err)
	require.ErrorContains(t, one[Answer](s, claim("refused", 1)).Err, "token a has its max_runners of 2")

	s.restart("second")
	s.link("a", runner)
	s.list()
	require.Empty(t, only[Answer](claim("waiting", 2)))
	require.ErrorIs(t, one[Answer](s, claim("refused", 1)).Err, ErrMaxRunners)

	runner.Revision, runner.State, runner.Verdict = 3, link.Ended, new(s.because(verdict.Released, "fact"))
	s.TaskReported("driver-a", runner)
	require.Empty(t, only[Answer](claim("admitted", 2)))
}

func TestWithPromptReportsEachFurtherCoordinatorPassesAQuotaByItsOffersUnderWay(t *testing.T) {
	for _, followers := range [][]string{nil, {"second"}, {"second", "third"}} {
		for _, quota := range []int{1, 2, 7, 20, 50} {
			l := newLoad(t, Environment{ID: 1, PoolSize: 70}, followers...)
			l.pass(10 * time.Second)
			l.caller, l.maxRunners, l.promptReports = "a", quota, true
			l.startClients(90, time.Hour)
			l.pass(5 * time.Second)
			require.GreaterOrEqual(t, l.runsOf["a"], quota)
			require.LessOrEqual(t, l.runsOf["a"], quota+len(followers)*min(quota, maxOffersUnderQuota))
			require.Equal(t, 90, l.runsOf["a"]+l.overQuota)
		}
	}
}

func TestOnlyAmongSeveralAQuotaBoundsTheOffersUnderWay(t *testing.T) {
	for offers, peers := range map[int][]Peer{8: nil, maxOffersUnderQuota: {{Instance: "second"}}} {
		s := newScene(t, Environment{ID: 1, PoolSize: 8})
		s.fill(s.Step())
		s.SetPeers(peers)
		for i := range 8 {
			s.Claim(Claim{ID: fmt.Sprint(i), Environment: 1, Caller: "a", MaxRunners: 100})
		}
		require.Len(t, only[Ask](s.Step()), offers)
	}
}

func TestAClaimThatDoesNotWaitOutlastsItsCallersOtherGrants(t *testing.T) {
	s := newScene(t, Environment{ID: 1, PoolSize: 2})
	s.fill(s.Step())
	s.SetPeers([]Peer{{Instance: "second"}})
	for _, id := range []string{"first", "second"} {
		s.Claim(Claim{ID: id, Environment: 1, Caller: "a", MaxRunners: 2, Wait: new(time.Duration(0))})
	}
	for range 2 {
		actions := s.Step()
		for _, answer := range only[Answer](actions) {
			require.NoError(t, answer.Err)
		}
		s.grant(one[Ask](s, actions))
	}
	require.NoError(t, one[Answer](s, s.Step()).Err)
}
