package main

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
)

// On a user's engine the runners are the machine's own processes, which no namespace takes away.
func TestDevLeavesNothingAfterItsAgentHasDied(t *testing.T) {
	t.Parallel()
	cluster.Run(t, cluster.Options{NoCoordinator: true}, func(c *cluster.Cluster) {
		const token = "the-token-of-this-test"
		dev := c.Command(filepath.Join(cluster.Root(), ".cache", "demo"), "-dev")
		dev.Env = slices.Concat(dev.Env, cluster.Prepared(), []string{"NEREUS_TOKEN=" + token})
		dev.Stderr = t.Output()
		stdout, err := dev.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, dev.Start())
		dir := regexp.MustCompile(`/var/tmp/\w+`).FindString(readGuide(t, stdout))
		require.NotEmpty(t, dir)
		for given, status := range map[string]int{token: 0, "": http.StatusUnauthorized} {
			_, err := client.New("127.0.0.1:7200", given).Environments(t.Context())
			require.Equal(t, status, client.StatusOf(err), err)
		}
		cluster.Eventually(t, func(t *assert.CollectT) { assert.Len(t, c.TaskProcesses(), 2) })
		agents := slices.DeleteFunc(cluster.PIDs(), func(pid int) bool { return !strings.Contains(cluster.ProcFile(pid, "cmdline"), dir+"/node1.hcl") })
		require.Len(t, agents, 1)
		require.NoError(t, syscall.Kill(agents[0], syscall.SIGKILL))
		cluster.Eventually(t, func(t *assert.CollectT) { assert.Empty(t, cluster.ProcFile(agents[0], "stat")) })

		require.NoError(t, dev.Process.Signal(syscall.SIGINT))
		_, err = io.Copy(io.Discard, stdout)
		require.NoError(t, err)
		require.NoError(t, dev.Wait())
		assert.Empty(t, c.TaskProcesses())
		assert.Empty(t, c.MustDocker(t, "ps", "--all", "--quiet"))
		assert.NoDirExists(t, dir)
		for _, pattern := range []string{"/sys/fs/cgroup/nereus_*", "/sys/fs/cgroup/*/nereus_*"} {
			left, _ := filepath.Glob(pattern) // the patterns are valid
			assert.Empty(t, left)
		}
		cluster.Eventually(t, func(t *assert.CollectT) {
			files, _ := filepath.Glob("/sys/block/loop*/loop/backing_file")
			for _, file := range files {
				backing, _ := os.ReadFile(file) // another's may be gone by now
				assert.NotContains(t, string(backing), dir+"/")
			}
		})
	})
}
