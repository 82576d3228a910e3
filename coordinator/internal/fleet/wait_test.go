package fleet

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestEachClaimWaitsAsLongAsItAsks(t *testing.T) {
	s := newScene(t, Environment{ID: 1})
	s.Claim(Claim{ID: "patient", Environment: 1, Wait: new(time.Minute)})
	s.Claim(Claim{ID: "plain", Environment: 1})
	s.Claim(Claim{ID: "hasty", Environment: 1, Wait: new(time.Duration(0))})
	require.Equal(t, "hasty", one[Answer](s, s.Step()).ClaimID)
	for _, next := range []struct {
		id    string
		after time.Duration
	}{{"plain", s.settings.ClaimWait}, {"patient", time.Minute - s.settings.ClaimWait}} {
		s.wait(next.after - 1)
		require.Empty(t, only[Answer](s.Step()))
		s.wait(1)
		require.Equal(t, next.id, one[Answer](s, s.Step()).ClaimID)
	}
}

func TestAClaimThatDoesNotWaitGetsAnIdleRunner(t *testing.T) {
	s := newScene(t, Environment{ID: 1, PoolSize: 1})
	s.fill(s.Step())
	s.Claim(Claim{ID: "c", Environment: 1, Wait: new(time.Duration(0))})
	s.grant(one[Ask](s, s.Step()))
	require.NoError(t, one[Answer](s, s.Step()).Err)
}

func TestAClaimThatDoesNotWaitStartsNoRunnerInVain(t *testing.T) {
	s := newScene(t, Environment{ID: 1})
	s.Claim(Claim{ID: "c", Environment: 1, Wait: new(time.Duration(0))})
	actions := s.Step()
	require.ErrorIs(t, one[Answer](s, actions).Err, ErrOverload)
	require.Len(t, actions, 1)
}

func TestARefusalSaysHowLongTheQueueWillTake(t *testing.T) {
	l := newLoad(t, Environment{ID: 1, PoolSize: 8})
	l.startClients(10*nodeRate, 40*time.Millisecond)
	l.pass(5 * time.Second)
	l.Claim(Claim{ID: "hasty", Environment: 1, Wait: new(time.Duration(0))})
	var refusal OverloadError
	require.ErrorAs(t, one[Answer](l.scene, l.Step()).Err, &refusal)
	require.InDelta(t, 10, refusal.RetryAfter.Seconds(), 1)
}
