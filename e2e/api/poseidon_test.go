package api_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
)

func TestPutKeepsWhatPoseidonsClientsLeaveOut(t *testing.T) {
	u := connect(t)
	// No runner of an unknown runtime starts, so the pool's size costs nothing.
	own := spec(cluster.ImageBusybox, 0)
	own.Runtime, own.MaxPoolSize = "sandbox", 1
	id := u.environment(own)
	stored := func() string {
		environment, err := u.Environment(u.ctx, id)
		require.NoError(t, err)
		return fmt.Sprintf("%q %d", environment.Runtime, environment.MaxPoolSize)
	}
	for _, tc := range []struct{ fields, want string }{
		{`"prewarmingPoolSize": 0`, `"sandbox" 1`},
		{`"prewarmingPoolSize": 2`, `"sandbox" 2`},
		{`"prewarmingPoolSize": 0, "maxPoolSize": null`, `"sandbox" 0`},
		{`"prewarmingPoolSize": 1`, `"sandbox" 0`},
		{`"prewarmingPoolSize": 0, "maxPoolSize": 3, "runtime": null`, `"" 3`},
		{`"prewarmingPoolSize": 0, "maxPoolSize": 0, "runtime": "other"`, `"other" 0`},
		{`"prewarmingPoolSize": 0, "runtime": ""`, `"" 0`},
	} {
		body := fmt.Sprintf(`{"image": %q, "cpuLimit": 20, "memoryLimit": 64, "networkAccess": false, "exposedPorts": [], %s}`, own.Image, tc.fields)
		require.Equal(t, http.StatusNoContent, u.call("PUT", fmt.Sprint("/execution-environments/", id), body).status)
		require.Equal(t, tc.want, stored(), tc.fields)
	}
	u.put(id, own)
	u.put(id, spec(cluster.ImageBusybox, 0))
	require.Equal(t, `"" 0`, stored(), "the Go client replaces every field")
}

func TestPortZeroIsAccepted(t *testing.T) {
	u := connect(t)
	networked := spec(cluster.ImageBusybox, 0)
	networked.NetworkAccess, networked.ExposedPorts = true, []int{0}
	id := u.environment(networked)
	stored, err := u.Environment(u.ctx, id)
	require.NoError(t, err)
	require.Equal(t, networked, stored.EnvironmentSpec)
	require.Equal(t, "up\n", u.claim(client.ClaimRequest{EnvironmentID: id}).shell("echo up"))
}

func TestUnusualCommands(t *testing.T) {
	r := connect(t).runner()
	r.test("an empty one exits with 0", func(t *testing.T, r runner) {
		require.Equal(t, "exit 0", r.run("").ending())
		require.Equal(t, http.StatusOK, r.call("POST", r.path()+"/execute", `{"command": null}`).status)
		result, err := r.Run(r.ctx, client.RunRequest{EnvironmentID: r.common(), Steps: []client.Step{step("", "")}})
		require.NoError(t, err)
		require.Equal(t, "exited 0", result.Steps[0].Verdict.String())
	})
	r.test("limits count bytes and not their escapes", func(t *testing.T, r runner) {
		require.Equal(t, "90000\n", r.shell("v='"+strings.Repeat("<", 90_000)+"'; echo ${#v}"))
		long := strings.Repeat("<", 120_000)
		count := client.Program{Args: []string{"sh", "-c", `printf %s "$@" | wc -c`, "sh", long, long, long, long}}
		require.Equal(t, "480000\n", r.exec(client.ExecuteRequest{Program: count, Pipes: true}).Stdout)
	})
}

func TestLearnerSeesTheDiskLimit(t *testing.T) {
	t.Parallel()
	cluster.Run(t, cluster.Options{CoordinatorEnv: []string{"NEREUS_CLAIM_WAIT=2m", "NEREUS_DISK_LIMIT_MB=16"}}, func(c *cluster.Cluster) {
		u := connectTo(t, c)
		r := u.claim(client.ClaimRequest{EnvironmentID: u.environment(spec(cluster.ImageBusybox, 0))})
		got := r.run("printf unfinished >&2; head -c 20000000 /dev/zero > large 2>/dev/null; sleep 600")
		require.Equal(t, "error "+client.FailureGeneral, got.ending())
		require.Regexp(t, `^unfinished\r\n[^\n]*disk limit of 16 MB\r\n$`, got.stderr.String())
	})
}
