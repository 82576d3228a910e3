package cluster_test

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/e2e/cluster"
)

func TestMain(m *testing.M) { cluster.Main(m) }

func TestStarts(t *testing.T) {
	cluster.Run(t, cluster.Options{NoDriver: true, NoCoordinator: true, StockDocker: true, Cuttable: true, Secure: true}, func(c *cluster.Cluster) {
		t.Log("up")
		assert.Equal(t, "42", c.MustDocker(t, "run", "--rm", "-u", "user", cluster.ImageDebian, "python3", "-c", "print(42)"))
		assert.Contains(t, c.MustNomad(t, "node", "status"), "ready")
		require.NoError(t, c.Engine.Restart(syscall.SIGTERM))
		require.NoError(t, c.Nodes[0].Agent.Restart(syscall.SIGTERM))
	})
}
