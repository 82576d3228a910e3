// Package api_test tries the coordinator's HTTP API on a real cluster, and holds all traffic to the OpenAPI document.
package api_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/e2e/internal/callers"
)

const (
	token    = "api-test-token"
	memoryMB = 128
	// patience bounds each test's calls.
	patience = 5 * time.Minute
	// commonEnvironment serves the tests that only need a runner.
	commonEnvironment = 1
)

var shared = cluster.Shared(cluster.Options{
	Token:          token,
	Settings:       callers.Settings,
	CoordinatorEnv: []string{"NEREUS_CLAIM_WAIT=2m", "NEREUS_POOL_SHRINK_AFTER=2s"},
})

func TestMain(m *testing.M) { cluster.Main(m) }

// user is a test's view of a coordinator. Its own methods fail the test on an error.
type user struct {
	*client.Client
	t       *testing.T
	ctx     context.Context
	cluster *cluster.Cluster
}

// connect runs the test in parallel on the shared cluster.
func connect(t *testing.T) user {
	t.Parallel()
	return connectTo(t, shared(t))
}

func connectTo(t *testing.T, c *cluster.Cluster) user {
	// Not t.Context, which ends before the clean-up.
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	u := user{client.New(c.Coordinator.URL, c.Coordinator.Token), t, ctx, c}
	loadContract(u)
	u.HTTP.Transport = validating{t, u.HTTP.Transport}
	return u
}

// within returns the same user for a subtest.
func (u user) within(t *testing.T) user {
	u.t = t
	return u
}

func spec(image string, poolSize int) client.EnvironmentSpec {
	return client.EnvironmentSpec{Image: image, PrewarmingPoolSize: poolSize, CPULimit: 20, MemoryLimit: memoryMB}
}

var environmentCount atomic.Int64

func unusedEnvironment() int { return 100 + int(environmentCount.Add(1)) }

// environment creates one for this test alone.
func (u user) environment(spec client.EnvironmentSpec) int {
	u.t.Helper()
	id := unusedEnvironment()
	require.True(u.t, u.put(id, spec))
	u.t.Cleanup(func() { _ = u.DeleteEnvironment(u.ctx, id) })
	return id
}

func (u user) put(id int, spec client.EnvironmentSpec) (created bool) {
	u.t.Helper()
	created, err := u.PutEnvironment(u.ctx, id, spec)
	require.NoError(u.t, err)
	return created
}

var commonOnce sync.Once

func (u user) common() int {
	commonOnce.Do(func() { u.put(commonEnvironment, spec(cluster.ImageDebian, 2)) })
	return commonEnvironment
}

// awaitIdle waits until exactly so many runners are idle and none is starting, and returns their ids.
func (u user) awaitIdle(environment, count int) (ids []string) {
	u.t.Helper()
	cluster.Eventually(u.t, func(t *assert.CollectT) {
		stored, err := u.Environment(u.ctx, environment)
		require.NoError(t, err)
		require.Equal(t, [3]int{count, count, 0}, [3]int{stored.Pool.Target, stored.Pool.Idle, stored.Pool.Starting}, stored.Pool.Problem)
		ids = u.ids(client.RunnerFilter{EnvironmentID: &environment, State: client.Idle})
		require.Len(t, ids, count)
	})
	return ids
}

func (u user) ids(filter client.RunnerFilter) (ids []string) {
	runners, err := u.AllRunners(u.ctx, filter)
	assert.NoError(u.t, err)
	for _, runner := range runners {
		ids = append(ids, runner.ID)
	}
	return ids
}

// answer is a response as it came.
type answer struct {
	status int
	header http.Header
	body   string
}

// call makes a request by hand. The headers alternate between names and values.
func (u user) call(method, path, body string, headers ...string) answer {
	u.t.Helper()
	request, err := http.NewRequestWithContext(u.ctx, method, u.Address()+client.BasePath+path, strings.NewReader(body))
	require.NoError(u.t, err)
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Poseidon-Token", u.cluster.Coordinator.Token)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")
	response, err := u.HTTP.Do(request)
	require.NoError(u.t, err)
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	require.NoError(u.t, err)
	return answer{response.StatusCode, response.Header, string(content)}
}

func requireRefusal(t require.TestingT, err error, status int, words string) {
	require.Equal(t, status, client.StatusOf(err), "the error is %v", err)
	require.ErrorContains(t, err, words)
}
