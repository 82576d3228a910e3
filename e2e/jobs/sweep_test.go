//go:build slow

package jobs

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/e2e/cluster"
)

// TestSweepOfDockersDriverSparesTasks waits until the sweep has taken a younger decoy. Its grace cannot be under a minute.
func TestSweepOfDockersDriverSparesTasks(t *testing.T) {
	t.Parallel()
	cluster.Run(t, cluster.Options{NoCoordinator: true, StockDocker: true}, func(c *cluster.Cluster) {
		node := c.Nodes[0]
		a := job{group: `network { mode = "bridge" }`, script: idle}.run(t, c).prints("ready")
		containers := a.containers()
		require.Len(t, containers, 2)
		decoy := c.MustDocker(t, "run", "--detach", "--label", "com.hashicorp.nomad.alloc_id=gone", cluster.ImageBusybox, "sleep", "1000")

		config, err := os.ReadFile(node.ConfigPath)
		require.NoError(t, err)
		sweeping := strings.Replace(string(config), "dangling_containers { enabled = false }",
			"dangling_containers {\nenabled = true\nperiod = \"1s\"\ncreation_grace = \"1m\"\n}", 1)
		require.NoError(t, os.WriteFile(node.ConfigPath, []byte(sweeping), 0o600))
		require.NoError(t, node.Agent.Restart(syscall.SIGTERM))

		cluster.Eventually(t, func(collect *assert.CollectT) {
			assert.NotContains(collect, c.MustDocker(t, "ps", "--quiet", "--no-trunc"), decoy)
		})
		assert.ElementsMatch(t, containers, a.containers())
		assert.Zero(t, a.await("running").Restarts)
	})
}
