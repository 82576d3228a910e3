// Package faults_test breaks Nomad, the coordinator and the links between them, and checks what clients see.
package faults_test

import (
	"cmp"
	"fmt"
	"syscall"
	"testing"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/e2e/internal/census"
	"nereus/e2e/internal/scenes"
)

func TestMain(m *testing.M) { cluster.Main(m, "crashpoints", "haproxy", "seaweedfs") }

// quickHeartbeats makes Nomad miss a node after about 6 s in place of 20 to 30.
const quickHeartbeats = `server {
  min_heartbeat_ttl = "2s"
  heartbeat_grace   = "3s"
}`

// scene adds the steps that only these tests need.
type scene struct{ scenes.Scene }

// play runs a test on three nodes unless it asks for another number, with runners spread over them.
func play(t *testing.T, options cluster.Options, test func(scene)) {
	options.Nodes, options.Cuttable = cmp.Or(options.Nodes, 3), true
	options.CoordinatorEnv = append([]string{"NEREUS_LIST_INTERVAL=5s"}, options.CoordinatorEnv...)
	scenes.Play(t, options, func(inner scenes.Scene) {
		s := scene{inner}
		s.schedule(nomad.SchedulerAlgorithmSpread)
		test(s)
	})
}

// then runs one more part of a test on the same cluster.
func (s scene) then(name string, part func(scene)) {
	s.Then(name, func(inner scenes.Scene) { s.Scene = inner; part(s) })
}

func (s scene) nomad(args ...string) string {
	s.T.Helper()
	return s.MustNomad(s.T, args...)
}

func (s scene) schedule(algorithm nomad.SchedulerAlgorithm) {
	s.Must(s.ConfigureScheduler(func(config *nomad.SchedulerConfiguration) { config.SchedulerAlgorithm = algorithm }))
}

func jobOf(id int) string { return fmt.Sprint(census.JobPrefix, id) }

// fill creates an environment and waits for its pool.
func (s scene) fill(id, poolSize int) {
	s.T.Helper()
	s.Put(id, scenes.Environment(poolSize))
	s.awaitIdle(id, poolSize)
}

func (s scene) awaitPool(id int, check func(*assert.CollectT, client.Pool)) {
	s.T.Helper()
	s.Eventually(func(t *assert.CollectT) {
		e, err := s.Client.Environment(s.Ctx, id)
		require.NoError(t, err)
		check(t, e.Pool)
	})
}

func (s scene) awaitIdle(id, idle int) {
	s.T.Helper()
	s.awaitPool(id, func(t *assert.CollectT, pool client.Pool) { assert.Equal(t, idle, pool.Idle, "%+v", pool) })
}

func (s scene) awaitProblem(id int, words string) {
	s.T.Helper()
	s.awaitPool(id, func(t *assert.CollectT, pool client.Pool) { assert.Contains(t, pool.Problem, words) })
}

// rest waits until the cluster is at rest with these runners claimed, and checks that each still has its files.
func (s scene) rest(held ...client.Runner) {
	s.T.Helper()
	s.Rest(held...)
	s.Works(held...)
}

// restartCoordinator kills it, or all of several, and starts it with more variables, which stay.
func (s scene) restartCoordinator(env ...string) {
	s.T.Helper()
	for _, co := range s.Coordinators {
		co.Env = append(co.Env, env...)
	}
	s.Must(cluster.StopAll(syscall.SIGKILL, s.CoordinatorProcesses()...))
	s.Must(cluster.StartAll(s.CoordinatorProcesses()...))
}

func (s scene) restartAgents(signal syscall.Signal) {
	s.T.Helper()
	s.Must(cluster.StopAll(signal, s.Agents()...))
	s.Must(cluster.StartAll(s.Agents()...))
}

func (s scene) awaitLinked(node *cluster.Node, linked bool) {
	s.T.Helper()
	s.awaitNode(node, func(t *assert.CollectT, n client.Node) { assert.Equal(t, linked, n.Linked) })
}

func (s scene) awaitAllLinked() {
	s.T.Helper()
	for _, node := range s.Nodes {
		s.awaitLinked(node, true)
	}
}

// awaitNode waits on the coordinator's view of a node.
func (s scene) awaitNode(node *cluster.Node, check func(*assert.CollectT, client.Node)) {
	s.T.Helper()
	s.Eventually(func(t *assert.CollectT) {
		status, err := s.Client.Status(s.Ctx)
		require.NoError(t, err)
		for _, n := range status.Nodes {
			if n.ID == node.ID {
				check(t, n)
				return
			}
		}
		t.Errorf("the coordinator does not know %s", node.Name)
	})
}

func (s scene) awaitStatus(node *cluster.Node, statuses ...string) {
	s.T.Helper()
	s.awaitNode(node, func(t *assert.CollectT, n client.Node) { assert.Contains(t, statuses, n.Status) })
}

// crowd fills environment 1 with three idle runners and one claimed, all on the first node.
func (s scene) crowd() (*cluster.Node, client.Runner) {
	s.T.Helper()
	s.setEligible(false, s.Nodes[1:]...)
	s.fill(1, 3)
	r := s.Claim(1)
	s.awaitIdle(1, 3)
	s.awaitOpenSlots() // if Nomad misses the node, it gives up the allocations that it has not yet heard to be running
	s.setEligible(true, s.Nodes[1:]...)
	return s.Nodes[0], r
}

func (s scene) setEligible(eligible bool, nodes ...*cluster.Node) {
	s.T.Helper()
	for _, node := range nodes {
		_, err := s.API.Nodes().ToggleEligibility(node.ID, eligible, nil)
		s.Must(err)
	}
}

// claimsAvoid takes a whole pool's worth of runners, none of which may be on the node.
func (s scene) claimsAvoid(node *cluster.Node) {
	s.T.Helper()
	for range 3 {
		r := s.Claim(1)
		assert.NotEqual(s.T, node.ID, r.NodeID)
		s.Release(r)
	}
}

// slots lists an environment's slots in Nomad, dead ones too.
func (s scene) slots(t require.TestingT, id int) []*nomad.JobListStub {
	jobs, _, err := s.API.Jobs().PrefixList(jobOf(id) + "/")
	require.NoError(t, err)
	return jobs
}
