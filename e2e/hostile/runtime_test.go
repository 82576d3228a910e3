package hostile

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	nomad "github.com/hashicorp/nomad/api"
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
		doctorSays := func(pattern string, passes bool) {
			cluster.Eventually(t, func(t *assert.CollectT) {
				report, err := c.Command(cluster.Binary("nereus"), "doctor").Output()
				assert.Equal(t, passes, err == nil, err)
				assert.Regexp(t, pattern, string(report))
			})
		}
		api, spec := c.Coordinator.Client, defaults()
		spec.MemoryLimit, spec.CPULimit, spec.PrewarmingPoolSize = 512, 1000, 1

		makeGVisorTheDefault(t, c, `"--network=none"`)
		doctorSays(`failure +node node1 .*"boxed".* --host-uds=open`, false)
		_, err := api.PutEnvironment(t.Context(), 1, spec)
		require.NoError(t, err)
		cluster.Eventually(t, func(collect *assert.CollectT) {
			stored, err := api.Environment(t.Context(), 1)
			require.NoError(collect, err)
			require.Regexp(collect, `"boxed".* --host-uds=open`, stored.Pool.Problem)
		})
		require.NoError(t, api.DeleteEnvironment(t.Context(), 1))

		makeGVisorTheDefault(t, c, `"--network=none", "--host-uds=open"`)
		doctorSays(`ok +node node1 .*boxed \(gVisor\)`, true)
		_, err = api.PutEnvironment(t.Context(), 2, spec)
		require.NoError(t, err)
		r := environment{t, t.Context(), c, api, 2}.claim()
		require.Contains(t, r.output("dmesg"), "gVisor")
		r.output("for i in $(seq 100); do sleep 200 >/dev/null 2>&1 & done")
		cluster.Eventually(t, func(t *assert.CollectT) { assert.Equal(t, "100", r.count("sleep")) }) // the last may not have its name yet

		require.Contains(t, endingOfPlainHog(t, c), "oom_killed: the memory limit of 128 MB was reached")
	})
}

// endingOfPlainHog runs a plain task that outgrows its memory, and returns the message of its ending.
func endingOfPlainHog(t *testing.T, c *cluster.Cluster) (message string) {
	task := nomad.NewTask("hog", "nereus").Require(&nomad.Resources{MemoryMB: new(128)}).
		SetConfig("image", cluster.ImageBusybox).SetConfig("command", "tail").SetConfig("args", []string{"/dev/zero"})
	job := nomad.NewBatchJob("hog", "hog", "", nomad.JobDefaultPriority).AddTaskGroup(nomad.NewTaskGroup("hog", 1).AddTask(task))
	_, _, err := c.API.Jobs().Register(job, nil)
	require.NoError(t, err)
	cluster.Eventually(t, func(t *assert.CollectT) {
		allocs, _, err := c.API.Jobs().Allocations("hog", false, nil)
		require.NoError(t, err)
		require.NotEmpty(t, allocs)
		require.Contains(t, allocs[0].TaskStates, "hog")
		events := allocs[0].TaskStates["hog"].Events
		ended := slices.IndexFunc(events, func(event *nomad.TaskEvent) bool { return event.Type == nomad.TaskTerminated })
		require.GreaterOrEqual(t, ended, 0)
		message = events[ended].DisplayMessage
	})
	return message
}
