//go:build slow

package soak

import (
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"syscall"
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

// A soak of promisedLength must serve promisedRunners fresh runners, and any other its share.
const promisedRunners, promisedLength = 10_000, 15 * time.Minute

// The slots of busyEnvironment serve runner after runner. Those of the other have a network, so each runner takes a dispatch.
const busyEnvironment, networkedEnvironment = 1, 2

var environments = map[int]client.EnvironmentSpec{
	busyEnvironment:      {Image: cluster.ImageDebian, PrewarmingPoolSize: 8, CPULimit: 20, MemoryLimit: 64},
	networkedEnvironment: {Image: cluster.ImageDebian, PrewarmingPoolSize: 2, CPULimit: 20, MemoryLimit: 64, NetworkAccess: true},
}

func TestMain(m *testing.M) { cluster.Main(m, "haproxy") }

func TestSoak(t *testing.T) {
	history := History{Seed: *seed}
	kept := filepath.Join(os.TempDir(), fmt.Sprint("nereus-soak-", *seed))
	t.Setenv("NEREUS_TEST_LOGS", kept)
	t.Logf("seed %d", *seed)
	c := cluster.Shared(cluster.Options{
		Nodes: 3, Coordinators: 3, Balanced: true, Cuttable: true,
		CoordinatorEnv: []string{"NEREUS_NODE_GRACE=" + nodeGrace.String(), "NEREUS_POOL_SHRINK_AFTER=15s"},
	})(t)
	t.Cleanup(func() { keepOnFailure(t, history, kept) })
	c.MustNomad(t, "operator", "scheduler", "set-config", "-scheduler-algorithm=spread")

	fillPools(t, c)
	emptyPools(t, c)
	reloadAll(t, c)
	baseline := steady(t, c)
	fillPools(t, c)

	load := startLoad(t, c)
	history.Faults = injectFaults(t, c, load)
	load.stop()
	left, err := settle(t.Context(), c)
	require.NoError(t, err)
	history.Sessions = load.sessions()
	judgement := history.Judge()
	if assert.NoError(t, left.Err()) {
		emptyPools(t, c)
	}
	grown := growth(t, c, baseline)

	needed := int(promisedRunners * duration.Seconds() / promisedLength.Seconds())
	fmt.Printf("faults %d\nfresh runners %d, of %d needed\nexecutions %d\nwrong verdicts %d\nlost bytes %d\ndouble claims %d\n",
		len(history.Faults), judgement.FreshRunners, needed, judgement.Executions, len(judgement.WrongVerdicts), judgement.LostBytes, len(judgement.DoubleClaims))
	fmt.Printf("leaked %s, goroutines %d, descriptors %d\n", left.Counts(), grown.goroutines, grown.descriptors)
	assert.GreaterOrEqual(t, judgement.FreshRunners, needed, "too few fresh runners")
	assert.Equal(t, Judgement{FreshRunners: judgement.FreshRunners, Executions: judgement.Executions}, judgement)
	if !assert.Zero(t, grown) {
		assert.NoError(t, cluster.StopAll(syscall.SIGQUIT, c.CoordinatorProcesses()...)) // which writes their goroutines into the logs
	}
}

func fillPools(t *testing.T, c *cluster.Cluster) {
	for id, spec := range environments {
		_, err := c.Entrance().PutEnvironment(t.Context(), id, spec)
		require.NoError(t, err)
	}
	requireRest(t, c)
}

// emptyPools returns once no slot is left, not even a vacant one.
func emptyPools(t *testing.T, c *cluster.Cluster) {
	for id, spec := range environments {
		spec.PrewarmingPoolSize = 0
		_, err := c.Entrance().PutEnvironment(t.Context(), id, spec)
		require.NoError(t, err)
	}
	cluster.Eventually(t, func(collect *assert.CollectT) {
		jobs, _, err := c.API.Jobs().List(nil)
		require.NoError(collect, err)
		assert.Len(collect, jobs, len(environments))
	})
	requireRest(t, c)
}

func requireRest(t *testing.T, c *cluster.Cluster) {
	left, err := settle(t.Context(), c)
	require.NoError(t, err)
	require.NoError(t, left.Err())
}

// injectFaults goes through all kinds of fault in a random order, again and again. In the last third it restarts no
// process of Nereus's, so that leaks add up.
func injectFaults(t *testing.T, c *cluster.Cluster, load *load) (faults []Fault) {
	random := rand.New(rand.NewPCG(*seed, 0))
	var order []int
	reloadOnce := sync.OnceFunc(func() { reloadAll(t, c) })
	for began := time.Now(); time.Since(began) < *duration; order = order[1:] {
		if len(order) == 0 {
			order = random.Perm(len(faultKinds))
		}
		kind := faultKinds[order[0]]
		if time.Since(began) > *duration*2/3 {
			if reloadOnce(); kind.resets {
				continue
			}
		}
		resumeAudits := func() {}
		if kind.name == nodeLost { // past the grace, an ending that only that node remembers is rightly unknown
			resumeAudits = load.pauseAudits()
		}
		record := Fault{Name: kind.name, Began: time.Now()}
		i := injection{Cluster: c, ctx: t.Context(), random: random, node: c.Nodes[random.IntN(len(c.Nodes))], record: &record}
		i.coordinator = pickCoordinator(c, random)
		err := kind.inject(i)
		record.Healed = time.Now()
		faults = append(faults, record)
		t.Logf("%s %s (%s, %s)", record.Began.Format(time.TimeOnly), record.Name, i.node.Name, i.coordinator.Name)
		healed := assert.NoError(t, err) && awaitLinks(t, c)
		if resumeAudits(); !healed {
			break
		}
		i.lasts(i.moment() / 2)
	}
	return faults
}

// reloadAll comes before both counts of leaks, since a successor holds a little more than a first process does.
func reloadAll(t *testing.T, c *cluster.Cluster) {
	for _, co := range c.Coordinators {
		require.NoError(t, co.Reload())
	}
	require.NoError(t, c.AwaitPredecessors())
}

// pickCoordinator prefers the leader, whose faults are the harder ones.
func pickCoordinator(c *cluster.Cluster, random *rand.Rand) *cluster.Coordinator {
	picked, wantLeader := c.Coordinators[random.IntN(len(c.Coordinators))], random.IntN(2) == 0
	if leader, err := c.LeadingCoordinator(); err == nil && wantLeader {
		return leader
	}
	return picked
}

// awaitLinks keeps one short fault after another from adding up to the loss of a node.
func awaitLinks(t *testing.T, c *cluster.Cluster) bool {
	return assert.EventuallyWithT(t, func(collect *assert.CollectT) { assert.NoError(collect, c.AllLinked()) }, stuck, 500*time.Millisecond)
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
