package hostile

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/e2e/cluster"
)

// makeGVisorTheDefault reloads Docker with gVisor as its default runtime, under a name and a path that do not tell so.
func makeGVisorTheDefault(t *testing.T, c *cluster.Cluster, args string) {
	runsc, err := exec.LookPath("runsc")
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "boxed")
	require.NoError(t, os.Symlink(runsc, path))
	config := fmt.Sprintf(`{"default-runtime": "boxed", "runtimes": {"boxed": {"path": %q, "runtimeArgs": [%s]}}}`, path, args)
	require.NoError(t, os.WriteFile(filepath.Join(c.Dir, "docker.json"), []byte(config), 0o644))
	require.NoError(t, c.Engine.Signal(syscall.SIGHUP))
}

func TestGVisorAsDockersDefaultRuntime(t *testing.T) {
	t.Parallel()
	cluster.Run(t, cluster.Options{CoordinatorEnv: []string{"NEREUS_CLAIM_WAIT=1m"}}, func(c *cluster.Cluster) {
		doctorSays := func(pattern string) {
			cluster.Eventually(t, func(t *assert.CollectT) {
				report, _ := c.Command(cluster.Binary("nereus"), "doctor").Output() // it exits with 1 after a failure
				assert.Regexp(t, pattern, string(report))
			})
		}
		api, spec := c.Coordinator.Client, defaults()
		spec.MemoryLimit, spec.CPULimit, spec.PrewarmingPoolSize = 512, 1000, 1

		makeGVisorTheDefault(t, c, `"--network=none"`)
		doctorSays(`failure +node node1 .*"boxed".* --host-uds=open`)
		_, err := api.PutEnvironment(t.Context(), 1, spec)
		require.NoError(t, err)
		cluster.Eventually(t, func(collect *assert.CollectT) {
			stored, err := api.Environment(t.Context(), 1)
			require.NoError(collect, err)
			require.Regexp(collect, `"boxed".* --host-uds=open`, stored.Pool.Problem)
		})
		require.NoError(t, api.DeleteEnvironment(t.Context(), 1))

		makeGVisorTheDefault(t, c, `"--network=none", "--host-uds=open"`)
		doctorSays(`ok +node node1 .*boxed \(gVisor\)\n(ok|warning) `)
		_, err = api.PutEnvironment(t.Context(), 2, spec)
		require.NoError(t, err)
		r := environment{t, t.Context(), c, api, 2}.claim()
		require.Contains(t, r.output("dmesg"), "gVisor")
		r.output("for i in $(seq 100); do sleep 200 >/dev/null 2>&1 & done")
		require.Equal(t, "100", r.count("sleep"))
	})
}
