package fleet

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"nereus/shared/link"
)

func TestClaimsAreServedWithoutTheReconciler(t *testing.T) {
	s := newScene(t, Environment{ID: 1, PoolSize: 1})
	runner := s.fill(s.Step())[0]
	s.restart("second")
	s.Reconciler = nil
	step := func() []Action { return s.run(s.serve) }
	s.link("a", runner)
	s.list()
	require.Empty(t, step())

	s.Claim(Claim{ID: "served", Environment: 1})
	s.Claim(Claim{ID: "refused", Environment: 1})
	s.grant(one[Ask](s, step()))
	require.Equal(t, runner.ID, one[Answer](s, step()).Runner.ID)
	s.Delivered(runner.ID, true)
	require.Equal(t, []Action{Ask{"driver-a", runner.ID, link.Amend{RunnerID: runner.ID}}}, step())
	s.wait(s.settings.ClaimWait)
	require.ErrorIs(t, one[Answer](s, step()).Err, ErrOverload)
}

func TestAClaimIsServedInTheMiddleOfAListing(t *testing.T) {
	const size = 3 * PieceSize
	s := newScene(t, Environment{ID: 1, PoolSize: size})
	s.fill(s.Step())
	began, listing := s.Mark(), s.nomad
	var jobsTaken []int
	s.Listed(began, listing, func() {
		taken := 0
		for _, job := range listing.Jobs {
			taken += oneIf(s.Picture.slots[job.ID].learnt >= began)
		}
		jobsTaken = append(jobsTaken, taken)
		s.Claim(Claim{ID: fmt.Sprint(len(jobsTaken)), Environment: 1})
		actions := s.Step()
		require.IsType(t, link.Claim{}, one[Ask](s, actions).Request)
		require.Len(t, actions, 1)
	})
	require.Equal(t, []int{0, PieceSize, 2 * PieceSize, size}, slices.Compact(jobsTaken))
}

func TestMergingARecordChangesNothing(t *testing.T) {
	s := newScene(t, Environment{ID: 1, PoolSize: 1})
	runner := s.fill(s.Step())[0]
	newer := runner
	newer.Revision, newer.State, newer.Lease = 2, link.Claimed, &link.Lease{}
	merged, _ := s.Merge("driver-a", newer)
	require.Equal(t, newer, merged.Task)
	held, _ := s.Task(runner.ID)
	require.Equal(t, runner, held.Task)
	require.Empty(t, s.Step())
}
