package api_test

import (
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/shared/link"
)

func TestIsolatedStepsOnUnequalNodes(t *testing.T) {
	t.Parallel()
	options := cluster.Options{Nodes: 2, Sandbox: link.Docker, Cuttable: true, CoordinatorEnv: []string{"NEREUS_CLAIM_WAIT=2m"}}
	cluster.Run(t, options, func(c *cluster.Cluster) {
		u := connectTo(t, c)
		able, unable := c.Nodes[0], c.Nodes[1]
		c.MustNomad(t, "node", "eligibility", "-disable", able.ID)
		id := u.environment(spec(cluster.ImageBusybox, 2))
		u.awaitIdle(id, 2)
		run := client.RunRequest{EnvironmentID: id, Steps: []client.Step{step("echo built > built", ""), isolated(client.Fork, "cat built")}}

		t.Run("without a node that can, a run is refused by name", func(t *testing.T) {
			_, err := u.Run(u.ctx, run)
			requireRefusal(t, err, http.StatusNotImplemented, "steps[1].isolation: no runner can isolate a step")
			require.ErrorContains(t, err, "Docker's sandbox, as on node "+unable.Name)

			r := u.within(t).claim(client.ClaimRequest{EnvironmentID: id})
			_, err = r.RunSteps(r.ctx, r.id, client.StepsRequest{Steps: run.Steps})
			requireRefusal(t, err, http.StatusNotImplemented, "steps[1].isolation: the runner on node node2 cannot isolate a step: it is in Docker's sandbox")
			require.Empty(t, r.names(client.ListRequest{}))

			reader := isolated("", "cat", stdoutOf("out", 0))
			reader.StdinFile = "out"
			require.Equal(t, []string{"exited 0 kept", "exited 0 kept"}, summaries(r.steps(step("echo kept", ""), reader)...), "all else works there")
		})

		t.Run("and so are snapshots", func(t *testing.T) {
			_, err := u.Claim(u.ctx, client.ClaimRequest{EnvironmentID: id, SnapshotOnEnd: true})
			requireRefusal(t, err, http.StatusNotImplemented, "snapshotOnEnd: no runner can take or restore a snapshot")
			require.ErrorContains(t, err, "Docker's sandbox, as on node "+unable.Name)

			r := u.within(t).claim(client.ClaimRequest{EnvironmentID: id, KeepAlive: client.KeepAliveExecution})
			_, err = r.CreateSnapshot(r.ctx, r.id, client.SnapshotRequest{})
			requireRefusal(t, err, http.StatusNotImplemented, "on node node2 cannot take a snapshot: it is in Docker's sandbox")
		})

		u.awaitIdle(id, 2)
		config, err := os.ReadFile(able.ConfigPath)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(able.ConfigPath, []byte(strings.Replace(string(config), `sandbox = "docker"`, `sandbox = "direct"`, 1)), 0o600))
		require.NoError(t, able.Agent.Restart(syscall.SIGTERM))
		c.MustNomad(t, "node", "eligibility", "-enable", able.ID)
		c.MustNomad(t, "node", "eligibility", "-disable", unable.ID)
		u.put(id, spec(cluster.ImageBusybox, 3))
		u.awaitIdle(id, 3)

		t.Run("it passes over older runners that cannot", func(t *testing.T) {
			stored, err := u.Environment(u.ctx, id)
			require.NoError(t, err)
			require.Equal(t, client.SandboxMixed, stored.Pool.Sandbox)
			result, err := u.Run(u.ctx, run)
			require.NoError(t, err)
			require.Equal(t, []string{"exited 0", "exited 0 built"}, summaries(result.Steps...))
		})

		t.Run("and so do claims with snapshots", func(t *testing.T) {
			u := u.within(t)
			parent := u.claim(client.ClaimRequest{EnvironmentID: id, SnapshotOnEnd: true})
			parent.copy(file("a", "kept"))
			require.Equal(t, "kept", u.claim(forkOf(parent.snapshot(client.SnapshotRequest{}))).read("a"))
		})

		t.Run("a step that a break of the link cuts off is run again", func(t *testing.T) {
			run.Steps = []client.Step{isolated(client.Fork, "echo once; sleep 704; true"), isolated(client.Fresh, "cat out", stdoutOf("out", 0))}
			results := make(chan client.RunResult, 1)
			go func() {
				result, err := u.Run(u.ctx, run)
				assert.NoError(t, err)
				results <- result
			}()
			awaitSleepers(t, 704, 1)
			able.Link.Cut()
			awaitSleepers(t, 704, 0)
			able.Link.Heal()
			require.NoError(t, syscall.Kill(awaitSleepers(t, 704, 1)[0], syscall.SIGKILL))
			require.Equal(t, []string{"exited 0 once", "exited 0 once"}, summaries((<-results).Steps...))
		})
	})
}
