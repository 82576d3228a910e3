package jobs

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/e2e/cluster"
)

// TestPermissiveNode has what the shared cluster lacks: consents, a host volume and free cores.
func TestPermissiveNode(t *testing.T) {
	t.Parallel()
	const consents = `allow_privileged = true
		allow_caps = ["all"]
		volumes { enabled = true }
		auth { helper = "missing" }`
	cluster.Run(t, cluster.Options{
		NoCoordinator: true,
		PluginConfig:  consents, StockDocker: true, StockDockerConfig: consents,
		NodeHCL:    `client { host_volume "images" { path = "/var/cache" } }` + gpuPluginBlock,
		EngineArgs: []string{gpuRuntime},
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
		t.Run("auth_soft_fail", func(t *testing.T) { testAuthSoftFail(t, c) })
		t.Run("host namespaces, capabilities and a GPU as under Docker's driver", func(t *testing.T) {
			addGPUs(t, c)
			shows := compareDrivers(t, c, "testdata/consents.nomad.hcl")
			assert.Contains(t, shows["gpu"], "runtime nvidia")
			assert.Contains(t, shows["host"], "runtime runc")
			for _, kind := range []string{"pid", "ipc"} {
				own, err := os.Readlink("/proc/self/ns/" + kind)
				require.NoError(t, err)
				assert.Contains(t, shows["host"], own)
			}
		})
	})
}

// testAuthSoftFail needs a node whose credential helper fails.
func testAuthSoftFail(t *testing.T, c *cluster.Cluster) {
	r := startRegistry(t, c)
	name := r.publish("public")
	r.intercept.Store(new(func(_ http.ResponseWriter, request *http.Request) bool {
		request.SetBasicAuth(registryUser, registryPassword) // which makes it a public registry
		return false
	}))
	for _, driver := range []string{"nereus", "docker"} {
		puller := func(soft bool) *alloc {
			j := job{driver: driver, image: name, config: fmt.Sprint("force_pull = true\nauth_soft_fail = ", soft), script: "exit 7"}
			return j.runAs(t, c, fmt.Sprint("soft-", soft, "-", driver))
		}
		hard, soft := puller(false), puller(true)
		assert.Regexp(t, "Driver Failure: .*docker-credential-missing", hard.ending())
		assert.Contains(t, soft.ending(), "Exit Code: 7")
	}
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
