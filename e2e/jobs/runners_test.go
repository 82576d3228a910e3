package jobs

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
)

// runner is a claimed runner.
type runner struct {
	t   *testing.T
	api *client.Client
	client.Claim
}

func putEnvironment(t *testing.T, api *client.Client, id int, spec client.EnvironmentSpec) {
	t.Helper()
	spec.CPULimit, spec.MemoryLimit = 500, 64
	_, err := api.PutEnvironment(t.Context(), id, spec)
	require.NoError(t, err)
}

func claim(t *testing.T, api *client.Client, environment int) runner {
	t.Helper()
	r := runner{t: t, api: api}
	cluster.Eventually(t, func(collect *assert.CollectT) {
		var err error
		r.Claim, err = api.Claim(t.Context(), client.ClaimRequest{EnvironmentID: environment})
		assert.NoError(collect, err)
	})
	return r
}

func awaitIdleRunner(t *testing.T, api *client.Client, environment int) {
	t.Helper()
	cluster.Eventually(t, func(collect *assert.CollectT) {
		pools, err := api.Statistics(t.Context())
		require.NoError(collect, err)
		assert.Positive(collect, pools[environment].IdleRunners)
	})
}

func (r runner) run(command string) string {
	r.t.Helper()
	result, err := r.api.Exec(r.t.Context(), r.RunnerID, client.Command(command))
	require.NoError(r.t, err)
	require.Equal(r.t, "exited 0", result.Verdict.String(), result.Stdout+result.Stderr)
	return strings.TrimSpace(result.Stdout)
}

// reachScript prints those targets, each host:port, that take a connection.
func reachScript(targets []string) string {
	return `for t in ` + strings.Join(targets, " ") + `; do if timeout 3 bash -c ": </dev/tcp/${t/://}" 2>/dev/null; then echo $t; fi; done`
}

// reaches returns the targets that the runner can connect to.
func (r runner) reaches(targets ...string) []string {
	r.t.Helper()
	return strings.Fields(r.run(reachScript(targets)))
}

func services(hosts ...string) []string {
	for i := range hosts {
		hosts[i] += ":" + servicePort
	}
	return hosts
}

func TestRunnerNetworks(t *testing.T) {
	t.Parallel()
	const offline, online, onDemand = 1, 2, 3
	options := cluster.Options{LiveRestore: true, RunnersConfig: `allow_ranges = ["10.77.0.0/16"]`}
	cluster.Run(t, options, func(c *cluster.Cluster) {
		startWorld(t)
		useResolver(t, privateResolver)
		api := client.New(c.Coordinator.URL, "")
		putEnvironment(t, api, offline, client.EnvironmentSpec{Image: cluster.ImageDebian})
		putEnvironment(t, api, onDemand, client.EnvironmentSpec{Image: cluster.ImageDebian, NetworkAccess: true})
		putEnvironment(t, api, online, client.EnvironmentSpec{
			Image: cluster.ImageDebian, NetworkAccess: true, ExposedPorts: []int{8000}, PrewarmingPoolSize: 1,
		})
		open := services(publicAddress, allowedAddress, "outside.test")
		closed := services(nodeAddress, privateAddress, homeAddress, linkLocalAddress, privateResolver)
		all := slices.Concat(open, closed)

		t.Run("an ordinary container reaches every stand-in", func(t *testing.T) {
			require.Equal(t, all, strings.Fields(c.MustDocker(t, "run", "--rm", cluster.ImageDebian, "bash", "-c", reachScript(all))))
		})
		t.Run("without a network there is only loopback", func(t *testing.T) {
			r := claim(t, api, offline)
			assert.Empty(t, r.reaches(all...))
			r.serve("page")
			own := services("localhost", r.run("cat /proc/sys/kernel/hostname"))
			assert.Equal(t, own, r.reaches(own...))
		})
		t.Run("with one, the outside and exposed ports work", func(t *testing.T) {
			r, neighbour := claim(t, api, online), claim(t, api, online)
			neighbour.serve("neighbour")
			servesPage(t, neighbour.MappedPorts[0].HostAddress, "neighbour\n")
			gateway := c.MustDocker(t, "network", "inspect", "--format", "{{(index .IPAM.Config 0).Gateway}}", runnerNetwork(t, c))
			next := services(neighbour.run("hostname -I"), gateway)
			require.Equal(t, next[:1], neighbour.reaches(next[0]))
			assert.Equal(t, open, r.reaches(slices.Concat(all, next)...))
		})
		t.Run("a port that the node publishes is closed", func(t *testing.T) {
			target := nodeAddress + ":8001"
			c.MustDocker(t, "run", "--detach", "--init", "--publish", target+":80", cluster.ImageBusybox,
				"sh", "-c", "echo own >index.html; exec httpd -f")
			servesPage(t, target, "own\n")
			assert.Empty(t, claim(t, api, onDemand).reaches(target))
		})
		t.Run("a resolver on the node's loopback works", func(t *testing.T) {
			useResolver(t, loopbackResolver)
			assert.Equal(t, open, claim(t, api, onDemand).reaches(all...))
		})
		t.Run("a removed filter comes back", func(t *testing.T) {
			r, table := claim(t, api, online), runnerNetwork(t, c)
			awaitIdleRunner(t, api, online) // the start of a runner would restore it too
			require.NoError(t, exec.Command("nft", "delete", "table", "inet", table).Run())
			cluster.Eventually(t, func(collect *assert.CollectT) {
				assert.NoError(collect, exec.Command("nft", "list", "table", "inet", table).Run())
			})
			assert.NotContains(t, r.reaches(all...), closed[1])
		})
		t.Run("after a restart of Docker", func(t *testing.T) {
			kept := claim(t, api, online)
			awaitIdleRunner(t, api, online)
			newest := c.MustDocker(t, "ps", "--quiet", "--latest")
			c.MustDocker(t, "network", "disconnect", runnerNetwork(t, c), newest)
			require.NoError(t, c.Engine.Restart(syscall.SIGTERM))
			cluster.Eventually(t, func(collect *assert.CollectT) {
				assert.NotContains(collect, c.MustDocker(t, "ps", "--quiet"), newest, "the idle runner without a network is replaced")
			})
			assert.Equal(t, open, claim(t, api, online).reaches(all...))
			assert.Equal(t, open, kept.reaches(all...))
		})
	})
}

func runnerNetwork(t *testing.T, c *cluster.Cluster) string {
	return c.MustDocker(t, "network", "ls", "--filter", "name=nereus-", "--format", "{{.Name}}")
}

// serve leaves a web server on servicePort.
func (r runner) serve(page string) {
	r.t.Helper()
	r.run(fmt.Sprintf(`echo %s >index.html; setsid python3 -m http.server %s &>/dev/null &
		until echo 2>/dev/null >/dev/tcp/127.0.0.1/%[2]s; do sleep 0.1; done`, page, servicePort))
}

func TestPuttingAnEnvironmentAgainPicksUpAMovedTag(t *testing.T) {
	t.Parallel()
	const credentials = "/run/docker/credentials.json" // in a folder of the sandbox's own
	options := cluster.Options{PluginConfig: `auth { config = "` + credentials + `" }`, CoordinatorEnv: []string{"NEREUS_PULL_ON_PUT=true"}}
	cluster.Run(t, options, func(c *cluster.Cluster) {
		registry := startRegistry(t, c)
		require.NoError(t, os.Symlink(registry.clientDir+"/config.json", credentials))
		api := client.New(c.Coordinator.URL, "")
		spec := client.EnvironmentSpec{Image: registry.publish("one"), PrewarmingPoolSize: 1}
		version := func(r runner) string {
			content, err := api.ReadFile(t.Context(), r.RunnerID, "/version")
			require.NoError(t, err)
			return strings.Fields(string(content))[0]
		}
		putEnvironment(t, api, 1, spec)
		old := claim(t, api, 1)
		awaitIdleRunner(t, api, 1)

		registry.publish("two")
		putEnvironment(t, api, 1, spec)
		cluster.Eventually(t, func(collect *assert.CollectT) {
			runners, err := api.AllRunners(t.Context(), client.RunnerFilter{State: client.Ended})
			require.NoError(collect, err)
			require.Len(collect, runners, 1)
			assert.EqualValues(collect, "outdated", runners[0].Verdict.Reason)
		})
		assert.Equal(t, "two", version(claim(t, api, 1)))
		assert.Equal(t, "one", version(old), "a claimed runner stays")

		registry.breakDown()
		putEnvironment(t, api, 2, spec)
		assert.Equal(t, "two", version(claim(t, api, 2)), "the node's copy serves while the registry is down")
	})
}
