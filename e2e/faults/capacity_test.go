package faults_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/e2e/internal/scenes"
)

func TestMemoryLimitIsAlwaysUsable(t *testing.T) {
	for _, tc := range []struct {
		name            string
		off             bool
		fit, reservedMB int
	}{
		{"oversubscribed", false, 20, 32},
		{"not oversubscribed", true, 8, 512},
	} {
		t.Run(tc.name, func(t *testing.T) {
			play(t, cluster.Options{Nodes: 1, NodeHCL: "client { memory_total_mb = 4096 }", NoOversubscription: tc.off}, func(s scene) {
				spec := scenes.Environment(20)
				spec.MemoryLimit = 512
				s.Put(1, spec)
				s.awaitIdle(1, tc.fit)
				if tc.off {
					s.awaitProblem(1, "memory exhausted")
				}
				e, err := s.Client.Environment(s.Ctx, 1)
				s.Must(err)
				assert.Equal(s.T, tc.off, e.Pool.Note != "", "note: %s", e.Pool.Note)

				r := s.Claim(1)
				allocation, _, err := s.API.Allocations().Info(r.AllocationID, nil)
				s.Must(err)
				assert.EqualValues(s.T, tc.reservedMB, allocation.AllocatedResources.Tasks["runner"].Memory.MemoryMB)
				assert.LessOrEqual(s.T, allocation.AllocatedResources.Shared.DiskMB, int64(50), "200 slots must fit in 10 GB")
				for megabytes, want := range map[int]string{480: "exited 0", 540: "oom_killed"} {
					result := s.Exec(r, fmt.Sprintf(`python3 -c 'b"x" * (%d << 20)'`, megabytes))
					assert.Contains(s.T, result.Verdict.String(), want)
				}
			})
		})
	}
}

func TestPoolLargerThanTheCluster(t *testing.T) {
	play(t, cluster.Options{Nodes: 1}, func(s scene) {
		const fit, unplaced = 5, 10
		greedy := scenes.Environment(500)
		greedy.CPULimit = 4000 // of the node's 20,000
		s.Put(1, greedy)
		s.awaitIdle(1, fit)
		s.awaitProblem(1, "cpu exhausted")
		held := s.Claim(1)
		modest := greedy
		modest.PrewarmingPoolSize = 2
		s.Put(2, modest)
		s.awaitProblem(2, "cpu exhausted")
		assert.LessOrEqual(s.T, len(s.slots(s.T, 1)), fit+unplaced)

		var waiting errgroup.Group
		var served client.Claim
		waiting.Go(func() (err error) {
			served, err = s.Client.Claim(s.Ctx, client.ClaimRequest{EnvironmentID: 2})
			return err
		})
		s.Eventually(func(t *assert.CollectT) { assert.Len(t, s.slots(t, 1), fit, "it should step back for the claim") })
		s.Release(held)
		s.Must(waiting.Wait())

		greedy.PrewarmingPoolSize = 2
		s.Put(1, greedy)
		s.rest(s.Mark(served.RunnerID))
	})
}

func TestNoNodeIsEligible(t *testing.T) {
	play(t, cluster.Options{CoordinatorEnv: []string{"NEREUS_CLAIM_WAIT=1s"}}, func(s scene) {
		s.setEligible(false, s.Nodes...)
		s.Put(1, scenes.Environment(2))
		s.awaitProblem(1, "no node is eligible")
		_, err := s.Client.Claim(s.Ctx, client.ClaimRequest{EnvironmentID: 1})
		require.ErrorContains(s.T, err, "no node is eligible")
		s.setEligible(true, s.Nodes[2])
		s.rest()
	})
}

func TestChurnLeavesNoHistoryInNomad(t *testing.T) { testChurn(t, cluster.Options{}, 4, 24) }

// testChurn claims and releases, with four clients at once.
func testChurn(t *testing.T, options cluster.Options, poolSize, claims int) {
	play(t, options, func(s scene) {
		const clients = 4
		s.fill(1, poolSize)
		var group errgroup.Group
		group.SetLimit(clients)
		for range claims {
			group.Go(func() error {
				claim, err := s.Client.Claim(s.Ctx, client.ClaimRequest{EnvironmentID: 1})
				if err != nil {
					return err
				}
				if slots, _, err := s.API.Jobs().PrefixList(jobOf(1) + "/"); err != nil || len(slots) > poolSize+4*clients {
					return fmt.Errorf("%d slots for a pool of %d: %w", len(slots), poolSize, err)
				}
				return s.Client.Release(s.Ctx, claim.RunnerID)
			})
		}
		s.Must(group.Wait())
		s.rest()
	})
}
