//go:build slow

package soak

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
)

var (
	duration = flag.Duration("duration", 15*time.Minute, "how long to inject faults")
	seed     = flag.Uint64("seed", rand.Uint64(), "fixes the order of faults and each client's choices, not their timing")
)

const users = 4

// poolSizes are those of the environments 1 and 2.
var poolSizes = []int{4, 2}

func TestMain(m *testing.M) { cluster.Main(m) }

func TestSoak(t *testing.T) {
	history := History{Seed: *seed}
	kept := filepath.Join(os.TempDir(), fmt.Sprint("nereus-soak-", *seed))
	t.Setenv("NEREUS_TEST_LOGS", kept)
	t.Logf("seed %d", *seed)
	c := cluster.Shared(cluster.Options{Nodes: 3, Cuttable: true, CoordinatorEnv: []string{"NEREUS_NODE_GRACE=" + nodeGrace.String()}})(t)
	t.Cleanup(func() { keepOnFailure(t, history, kept) })
	c.MustNomad(t, "operator", "scheduler", "set-config", "-scheduler-algorithm=spread")

	resize(t, c, poolSizes)
	resize(t, c, []int{0, 0})
	baseline := steady(t, c)
	resize(t, c, poolSizes)

	stopLoad := startLoad(t, c)
	history.Faults = injectFaults(t, c)
	history.Sessions = stopLoad()

	left, err := settle(t.Context(), c)
	require.NoError(t, err)
	for i, s := range history.Sessions {
		runner, err := c.Coordinator.Client.Runner(t.Context(), s.RunnerID)
		assert.NoError(t, err)
		history.Sessions[i].Final = runner.Verdict
	}
	judgement := history.Judge()
	if assert.NoError(t, left.Err()) {
		resize(t, c, []int{0, 0})
	}
	grown := growth(t, c, baseline)

	fmt.Printf("faults %d\nclaims %d\nexecutions %d\nwrong verdicts %d\nlost bytes %d\ndouble claims %d\n",
		len(history.Faults), len(history.Sessions), judgement.Executions, len(judgement.WrongVerdicts), judgement.LostBytes, len(judgement.DoubleClaims))
	fmt.Printf("leaked runners %d, containers %d, jobs %d, goroutines %d, descriptors %d\n",
		len(left.Runners), left.Containers, len(left.Jobs), grown.goroutines, grown.descriptors)
	assert.NotZero(t, judgement.Executions)
	assert.Equal(t, Judgement{Executions: judgement.Executions}, judgement)
	assert.Zero(t, grown)
}

func resize(t *testing.T, c *cluster.Cluster, sizes []int) {
	for i, size := range sizes {
		spec := client.EnvironmentSpec{Image: cluster.ImageDebian, PrewarmingPoolSize: size, CPULimit: 20, MemoryLimit: 64}
		_, err := c.Coordinator.Client.PutEnvironment(t.Context(), i+1, spec)
		require.NoError(t, err)
	}
	left, err := settle(t.Context(), c)
	require.NoError(t, err)
	require.NoError(t, left.Err())
}

// startLoad starts the users. The function that it returns lets them finish, and returns what they saw.
func startLoad(t *testing.T, c *cluster.Cluster) func() []Session {
	open, closeDoors := context.WithCancel(t.Context())
	var running sync.WaitGroup
	var mu sync.Mutex
	var sessions []Session
	for n := range uint64(users) {
		u := user{api: c.Coordinator.Client, random: rand.New(rand.NewPCG(*seed, n+1))}
		running.Go(func() {
			for open.Err() == nil {
				s, err := u.session(t.Context())
				if !assert.NoError(t, err, "at %s", time.Now()) && s.RunnerID == "" {
					return
				}
				mu.Lock()
				sessions = append(sessions, s)
				mu.Unlock()
			}
		})
	}
	return func() []Session {
		closeDoors()
		running.Wait()
		return sessions
	}
}

// injectFaults goes through all kinds of fault in a random order, again and again. In the last third it restarts no
// process of Nereus's, so that leaks add up.
func injectFaults(t *testing.T, c *cluster.Cluster) (faults []Fault) {
	random := rand.New(rand.NewPCG(*seed, 0))
	var order []int
	for began := time.Now(); time.Since(began) < *duration; order = order[1:] {
		if len(order) == 0 {
			order = random.Perm(len(faultKinds))
		}
		kind := faultKinds[order[0]]
		if kind.resets && time.Since(began) > *duration*2/3 {
			continue
		}
		record := Fault{Name: kind.name, Began: time.Now()}
		i := injection{Cluster: c, ctx: t.Context(), random: random, node: c.Nodes[random.IntN(len(c.Nodes))], record: &record}
		err := kind.inject(i)
		record.Healed = time.Now()
		faults = append(faults, record)
		t.Logf("%s %s (%s)", record.Began.Format(time.TimeOnly), record.Name, i.node.Name)
		if !assert.NoError(t, err) || !awaitLinks(t, c) {
			break
		}
		i.lasts(i.moment() / 2)
	}
	return faults
}

// awaitLinks keeps one short fault after another from adding up to the loss of a node.
func awaitLinks(t *testing.T, c *cluster.Cluster) bool {
	return assert.EventuallyWithT(t, func(collect *assert.CollectT) {
		status, err := c.Coordinator.Client.Status(t.Context())
		require.NoError(collect, err)
		for _, node := range status.Nodes {
			assert.True(collect, node.Linked, node.Name)
		}
	}, stuck, 500*time.Millisecond)
}

func keepOnFailure(t *testing.T, history History, dir string) {
	if !t.Failed() {
		return
	}
	encoded, err := json.MarshalIndent(history, "", " ")
	require.NoError(t, err)
	require.NoError(t, os.MkdirAll(dir, 0o755))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "history.json"), encoded, 0o644))
	t.Logf("the history and the logs are in %s", dir)
}
