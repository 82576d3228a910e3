package main

import (
	"bufio"
	"io"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
)

func TestMain(m *testing.M) { cluster.Main(m, "demo-program") }

// demo prepares the demo to run as on a user's machine, whose part the cluster plays.
func demo(c *cluster.Cluster, args ...string) *exec.Cmd {
	cmd := c.Command(filepath.Join(cluster.Root(), ".cache", "demo"), args...)
	cmd.Env = append(cmd.Env, cluster.Prepared()...)
	return cmd
}

func TestDemoSparesTheUsersEngineAndCluster(t *testing.T) {
	t.Parallel()
	cluster.Run(t, cluster.Options{}, func(c *cluster.Cluster) {
		api := c.Coordinator.Client
		_, err := api.PutEnvironment(t.Context(), pythonEnvironment, client.EnvironmentSpec{Image: cluster.ImageDebian, CPULimit: 20, MemoryLimit: 64})
		require.NoError(t, err)
		claim, err := api.Claim(t.Context(), client.ClaimRequest{EnvironmentID: pythonEnvironment})
		require.NoError(t, err)
		c.MustDocker(t, "run", "--detach", cluster.ImageBusybox, "sleep", "1000")
		machine := func() string {
			processes, err := exec.Command("ps", "-e", "-o", "comm=").Output()
			require.NoError(t, err)
			return strings.Join(append(regexp.MustCompile(`nomad.*|nereus.*`).FindAllString(string(processes), -1),
				c.MustDocker(t, "ps", "--all", "--format", "{{.ID}} {{.State}}"), c.MustDocker(t, "network", "ls")), "\n")
		}
		before := machine()

		output, err := demo(c).CombinedOutput()
		require.NoError(t, err, "%s", output)
		assert.Regexp(t, `(?s)Using your Docker engine.*sandbox direct \(crun .*the direct sandbox.*verdict +exited 0.*verdict +oom_killed.*verdict +exited 137.*verdict +timed_out`, string(output))

		assert.Equal(t, before, machine())
		result, err := api.Exec(t.Context(), claim.RunnerID, client.Command("true"))
		require.NoError(t, err)
		assert.Equal(t, "exited 0", result.Verdict.String())
	})
}

func TestDevServesUntilInterrupted(t *testing.T) {
	t.Parallel()
	const token = "the-token-of-this-test"
	dev := exec.Command(filepath.Join(cluster.Root(), ".cache", "demo"), "-dev")
	dev.Env = append(cluster.Prepared(), "NEREUS_TOKEN="+token, "DOCKER_HOST=unix:///no/engine")
	dev.Stderr = t.Output()
	stdout, err := dev.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, dev.Start())
	var guide string
	for lines := bufio.NewScanner(stdout); !strings.Contains(guide, "job status") && lines.Scan(); {
		guide += lines.Text() + "\n"
	}
	require.Contains(t, guide, "http://127.0.0.1:7200")

	api := client.New("127.0.0.1:7200", token)
	run, err := api.Run(t.Context(), client.RunRequest{EnvironmentID: pythonEnvironment, Steps: []client.Step{{Program: client.Program{Command: "echo hi"}}}})
	require.NoError(t, err)
	assert.Equal(t, "hi\n", run.Steps[0].Stdout)
	_, err = client.New("127.0.0.1:7200", "").Environments(t.Context())
	assert.Equal(t, 401, client.StatusOf(err))

	require.NoError(t, dev.Process.Signal(syscall.SIGINT))
	_, err = io.Copy(io.Discard, stdout)
	require.NoError(t, err)
	require.NoError(t, dev.Wait())
	assert.Error(t, api.Live(t.Context()))
	assert.NoDirExists(t, regexp.MustCompile(`/var/tmp/\w+`).FindString(guide))
}
