package fleet

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"nereus/shared/link"
)

func TestOfAKeysUnconfirmedRunnersTheOneThatWasGivenCounts(t *testing.T) {
	s := newScene(t, Environment{PoolSize: 2})
	runners := s.fill(s.Step())
	for i, runner := range runners {
		granted := s.now.Add(time.Duration(i) * time.Second)
		runner.State, runner.Lease = link.Claimed, &link.Lease{ClaimID: runner.ID, Coordinator: "another", Key: "key", Granted: granted}
		runner.Revision++
		s.TaskReported("driver-a", runner)
	}
	older, newer := runners[0].ID, runners[1].ID
	for given, want := range map[string]string{"": newer, "forgotten": newer, older: older} {
		runner, err := s.Reclaim(Claim{Key: "key", KeyRunner: given})
		require.NoError(t, err)
		require.Equal(t, want, runner.ID, given)
		s.Delivered(runner.ID, false)
	}
}
