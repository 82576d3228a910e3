package api_test

import (
	"path"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/shared/verdict"
)

func TestASlotIsExplainedByItsLatestRunner(t *testing.T) {
	t.Parallel()
	cluster.Run(t, cluster.Options{CoordinatorEnv: []string{"NEREUS_CLAIM_WAIT=2m", "NEREUS_POOL_SHRINK_AFTER=10m"}}, func(c *cluster.Cluster) {
		u := connectTo(t, c)
		id := u.environment(spec(cluster.ImageBusybox, 0))
		var served []client.Runner
		for i := range 5 {
			r := u.claim(client.ClaimRequest{EnvironmentID: id})
			record, err := u.Runner(u.ctx, r.id)
			require.NoError(t, err)
			served = append(served, record)
			require.Equal(t, []any{client.SandboxDirect, served[0].AllocationID}, []any{record.Sandbox, record.AllocationID})
			if i < 4 {
				require.NoError(t, u.Release(u.ctx, r.id))
			} else {
				r.kill()
			}
			cluster.Eventually(t, func(t *assert.CollectT) {
				status, err := u.Status(u.ctx)
				require.NoError(t, err)
				require.Equal(t, client.Pool{Vacant: 1, Sandbox: client.SandboxDirect}, status.Environments[0].Pool)
				require.Equal(t, 1, status.Nodes[0].Vacant)
			})
		}
		first, latest := served[0], served[4]
		timeline := func(t require.TestingT, id string, want verdict.Reason, of client.Runner) (facts string) {
			found, err := u.Lookup(u.ctx, id)
			require.NoError(t, err)
			require.Len(t, found.Runners, 1)
			require.Equal(t, []any{of.ID, want}, []any{found.Runners[0].ID, found.Verdict.Reason})
			for _, evidence := range found.Timeline {
				facts += evidence.Fact + "\n"
			}
			return facts
		}
		cluster.Eventually(t, func(t *assert.CollectT) {
			require.Contains(t, timeline(t, latest.JobID, verdict.KilledExternally, latest), "the slot's latest runner")
			for _, jobID := range []string{latest.JobID, path.Dir(latest.JobID)} { // the slot's, and its environment's
				job, err := u.Job(u.ctx, "", jobID)
				require.NoError(t, err)
				require.Equal(t, []client.JobGroup{{Name: "runner", Running: 1}}, job.Groups)
				require.Len(t, job.Tasks, 1)
				require.Equal(t, latest.ID, job.Tasks[0].ID)
			}
		})

		// A drain keeps the slot's job, and so its events, until it is over.
		_, err := u.Claim(u.ctx, client.ClaimRequest{EnvironmentID: u.environment(spec(cluster.ImageBusybox, 0))})
		require.NoError(t, err)
		c.MustNomad(t, "node", "drain", "-enable", "-detach", "-yes", c.Nodes[0].ID)
		cluster.Eventually(t, func(t *assert.CollectT) {
			require.Contains(t, timeline(t, latest.AllocationID, verdict.KilledExternally, latest), "Terminated")
		})
		require.NotContains(t, timeline(t, latest.ID, verdict.KilledExternally, latest), "Terminated")
		require.NotContains(t, timeline(t, first.ID, verdict.Released, first), "Terminated")
	})
}
