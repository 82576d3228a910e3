package api_test

import (
	"fmt"
	"net/http"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/shared/verdict"
)

func TestEnvironmentAsPoseidonShowsIt(t *testing.T) {
	u := connect(t)
	id := unusedEnvironment()
	path := fmt.Sprint("/execution-environments/", id)
	body := func(memory int) string {
		return fmt.Sprintf(`{"id":%d,"image":%q,"prewarmingPoolSize":0,"cpuLimit":20,"memoryLimit":%d,"networkAccess":false,"exposedPorts":null}`,
			id, cluster.ImageDebian, memory)
	}
	require.Equal(t, http.StatusCreated, u.call("PUT", path, body(100)).status)
	require.Equal(t, http.StatusNoContent, u.call("PUT", path, body(200)).status)
	for _, query := range []string{"", "?fetch=true"} {
		require.JSONEq(t, body(200), u.call("GET", path+query, "").body)
		require.Contains(t, u.call("GET", "/execution-environments"+query, "").body, body(200))
	}

	// CodeOcean checks a new image like this, and fails it on any stderr.
	r := u.claim(client.ClaimRequest{EnvironmentID: id})
	check := r.run("whoami")
	require.Equal(t, []string{"user\r\n", "", "exit 0"}, []string{check.stdout.String(), check.stderr.String(), check.ending()})
	statistics, err := u.Statistics(u.ctx)
	require.NoError(t, err)
	require.Equal(t, client.PoolStatistics{ID: id, UsedRunners: 1}, statistics[id])

	require.Equal(t, http.StatusNoContent, u.call("DELETE", path, "").status)
	require.Equal(t, http.StatusNotFound, u.call("GET", path, "").status)
	require.Equal(t, http.StatusNotFound, u.call("DELETE", path, "").status)
	require.True(t, r.awaitEnd().Expected)
	_, err = u.Claim(u.ctx, client.ClaimRequest{EnvironmentID: id})
	requireRefusal(t, err, http.StatusNotFound, "executionEnvironmentId")
}

func TestPoolChangesAroundAClaimedRunner(t *testing.T) {
	u := connect(t)
	id := u.environment(spec(cluster.ImageDebian, 1))
	r := u.claim(client.ClaimRequest{EnvironmentID: id})
	r.copy(file("mine", "kept"))
	u.awaitIdle(id, 1)

	u.put(id, spec(cluster.ImageDebian, 3))
	grown := u.awaitIdle(id, 3)

	u.put(id, spec(cluster.ImageDebian, 3))
	tooSmall := spec(cluster.ImageBusybox, 1)
	tooSmall.MemoryLimit = 4
	_, err := u.PutEnvironment(u.ctx, id, tooSmall)
	requireRefusal(t, err, http.StatusBadRequest, "memoryLimit: 4 MB is below the minimum of")
	require.Equal(t, http.StatusOK, u.call("GET", "/execution-environments?fetch=true", "").status)

	u.put(id, spec(cluster.ImageDebian, 1))
	shrunk := u.awaitIdle(id, 1)
	require.Subset(t, grown, shrunk, "neither an unchanged or refused PUT nor a fetch replaces a runner")
	for _, other := range grown {
		if other != shrunk[0] {
			require.Equal(t, verdict.Surplus, runner{u, other}.awaitEnd().Reason)
		}
	}

	u.put(id, spec(cluster.ImageBusybox, 1))
	require.Equal(t, verdict.Outdated, runner{u, shrunk[0]}.awaitEnd().Reason)
	require.Equal(t, "no bash\n", u.claim(client.ClaimRequest{EnvironmentID: id}).shell("test -e /bin/bash || echo no bash"))
	require.Equal(t, "kept", r.shell("test -e /bin/bash && cat mine"))
}

func TestPortsAreMapped(t *testing.T) {
	u := connect(t)
	networked := spec(cluster.ImageBusybox, 0)
	networked.NetworkAccess, networked.ExposedPorts = true, []int{8080}
	claim, err := u.Claim(u.ctx, client.ClaimRequest{EnvironmentID: u.environment(networked)})
	require.NoError(t, err)
	require.Len(t, claim.MappedPorts, 1)
	require.Equal(t, 8080, claim.MappedPorts[0].ExposedPort)

	r := runner{u, claim.RunnerID}
	r.copy(file("index.html", "served"))
	r.prepare(detached("httpd -f -p 8080"))
	cluster.Eventually(t, func(t *assert.CollectT) {
		request, err := http.NewRequestWithContext(u.ctx, http.MethodGet, "http://"+claim.MappedPorts[0].HostAddress, nil)
		require.NoError(t, err)
		response, err := new(http.Transport).RoundTrip(request)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		require.EqualValues(t, len("served"), response.ContentLength)
	})
}

// It is not parallel, because its burst takes the whole machine.
func TestPoolFollowsABurst(t *testing.T) {
	cluster.Run(t, cluster.Options{CoordinatorEnv: []string{"NEREUS_POOL_SHRINK_AFTER=2s"}}, func(c *cluster.Cluster) {
		u := connectTo(t, c)
		elastic := spec(cluster.ImageBusybox, 5)
		elastic.MaxPoolSize = 50
		id := u.environment(elastic)
		u.awaitIdle(id, 5)

		var clients sync.WaitGroup
		var served sync.Map
		for range 100 {
			clients.Go(func() {
				claim, err := u.Claim(u.ctx, client.ClaimRequest{EnvironmentID: id})
				if !assert.NoError(t, err) {
					return
				}
				_, twice := served.LoadOrStore(claim.RunnerID, true)
				assert.False(t, twice, "%s was handed out twice", claim.RunnerID)
				result, err := u.Exec(u.ctx, claim.RunnerID, piped("echo done"))
				assert.NoError(t, err)
				assert.Equal(t, "done\n", result.Stdout)
				assert.NoError(t, u.Release(u.ctx, claim.RunnerID))
			})
		}
		defer clients.Wait()
		cluster.Eventually(t, func(t *assert.CollectT) {
			stored, err := u.Environment(u.ctx, id)
			require.NoError(t, err)
			require.Equal(t, 50, stored.Pool.Target)
		})
		clients.Wait()
		u.awaitIdle(id, 5)
	})
}
