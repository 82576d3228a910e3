package main

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
)

func TestMain(m *testing.M) { cluster.Main(m, "demo-program") }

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

		// The cluster plays the user's machine.
		output, err := typed(fromReadme(t, `(?m)^(make demo\b.*)`), append(c.Env(), cluster.Prepared()...)...).CombinedOutput()
		require.NoError(t, err, "%s", output)
		assert.Regexp(t, `(?s)Using your Docker engine.*sandbox direct \(crun .*the direct sandbox.*verdict +exited 0.*verdict +oom_killed.*verdict +exited 137.*verdict +timed_out`, string(output))
		for shown := range strings.Lines(fromReadme(t, "(?s)```\n(\\$ .*?)```")) {
			command, verdict, _ := strings.Cut(shown, "  ")
			assert.Regexp(t, regexp.QuoteMeta(command)+`\n(.+\n)*  verdict +`+regexp.QuoteMeta(strings.TrimSpace(verdict)), string(output))
		}

		assert.Equal(t, before, machine())
		result, err := api.Exec(t.Context(), claim.RunnerID, client.Command("true"))
		require.NoError(t, err)
		assert.Equal(t, "exited 0", result.Verdict.String())
	})
}
