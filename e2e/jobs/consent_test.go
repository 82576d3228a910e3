package jobs

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/e2e/cluster"
)

// TestPermissiveNode has what the shared cluster lacks: consents, a host volume and free cores.
func TestPermissiveNode(t *testing.T) {
	t.Parallel()
	cluster.Run(t, cluster.Options{
		NoCoordinator: true,
		PluginConfig:  "allow_privileged = true\nallow_caps = [\"all\"]\nvolumes { enabled = true }",
		NodeHCL:       `client { host_volume "images" { path = "/var/cache" } }`,
	}, func(c *cluster.Cluster) {
		t.Run("the first start removes a forgotten group network", func(t *testing.T) { testForgottenNetwork(t, c) })
		t.Run("privileged", func(t *testing.T) {
			a := job{config: "privileged = true", script: "mount -t tmpfs none /tmp && echo mounted"}.run(t, c)
			if _, err := c.Docker("run", "--rm", "--privileged", cluster.ImageBusybox, "true"); err != nil {
				// A host that itself lacks a capability cannot grant them all. The same refusal shows that they were asked for.
				assert.ErrorContains(t, err, "unable to apply caps")
				assert.Contains(t, a.ending(), "unable to apply caps")
				return
			}
			assert.Equal(t, "mounted", a.output())
		})
		t.Run("capability and runtime", func(t *testing.T) {
			a := job{config: "cap_add = [\"net_admin\"]\nruntime = \"runc\"", script: "ip link set eth0 down && echo down"}.run(t, c)
			assert.Equal(t, "down", a.output())
		})
		t.Run("volumes", func(t *testing.T) { testVolumes(t, c) })
		t.Run("cores", func(t *testing.T) {
			a := job{task: "resources {\ncores = 1\nmemory = 32\n}", script: "nproc"}.run(t, c)
			assert.Equal(t, "1", a.output())
		})
	})
}

func testVolumes(t *testing.T, c *cluster.Cluster) {
	host := t.TempDir()
	a := job{
		group: "volume \"images\" {\ntype = \"host\"\nsource = \"images\"\nread_only = true\n}",
		task:  "volume_mount {\nvolume = \"images\"\ndestination = \"/declared\"\n}",
		config: `volumes = ["` + host + `:/host"]
			mount {
				source = "named"
				target = "/named"
				volume_options { labels = { owner = "test" } }
			}`,
		script: `echo written | tee /host/file >/named/file; awk '$2 == "/declared" { print substr($4, 1, 2) }' /proc/mounts`,
	}.run(t, c)
	assert.Equal(t, "ro", a.output())
	assert.FileExists(t, filepath.Join(host, "file"))
	a.leavesNoContainer()
	assert.FileExists(t, filepath.Join(c.MustDocker(t, "volume", "ls", "--filter", "label=owner=test", "--format", "{{.Mountpoint}}"), "file"))
}

func testForgottenNetwork(t *testing.T, c *cluster.Cluster) {
	node, _, err := c.API.Nodes().Info(c.Nodes[0].ID, nil)
	require.NoError(t, err)
	holder := func(driverID string) string {
		return c.MustDocker(t, "create", "--label", "nereus.network-of=gone", "--label", "nereus.network-on="+driverID, cluster.ImageBusybox)
	}
	forgotten, foreign := holder(node.Attributes["unique.nereus.id"]), holder("another")
	a := job{group: `network { mode = "bridge" }`, script: idle}.run(t, c).prints("ready")
	left := c.MustDocker(t, "ps", "--all", "--quiet", "--no-trunc")
	assert.NotContains(t, left, forgotten)
	assert.Contains(t, left, foreign)
	assert.Len(t, a.containers(), 2)
}
