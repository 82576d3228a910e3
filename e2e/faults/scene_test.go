// Package faults_test breaks Nomad, the coordinator and the links between them, and checks what clients see.
package faults_test

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"syscall"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/e2e/internal/census"
	"nereus/e2e/internal/talk"
	"nereus/shared/verdict"
)

func TestMain(m *testing.M) { cluster.Main(m, "crashpoints") }

// quickHeartbeats makes Nomad miss a node after about 6 s in place of 20 to 30.
const quickHeartbeats = `server {
  min_heartbeat_ttl = "2s"
  heartbeat_grace   = "3s"
}`

// scene is a cluster of one test's own, with what its client holds.
type scene struct {
	*cluster.Cluster
	t   *testing.T
	ctx context.Context
	api *client.Client
}

// play runs a test on three nodes unless it asks for another number, with runners spread over them.
func play(t *testing.T, options cluster.Options, test func(scene)) {
	t.Parallel()
	options.Nodes, options.Cuttable = cmp.Or(options.Nodes, 3), true
	options.CoordinatorEnv = append([]string{"NEREUS_LIST_INTERVAL=5s", "NEREUS_CLAIM_WAIT=1m"}, options.CoordinatorEnv...)
	cluster.Run(t, options, func(c *cluster.Cluster) {
		s := scene{Cluster: c, t: t, ctx: t.Context(), api: c.Coordinator.Client}
		s.schedule(nomad.SchedulerAlgorithmSpread)
		test(s)
	})
}

// then runs one more part of a test on the same cluster. The parts stop at the first that fails.
func (s scene) then(name string, part func(scene)) {
	if !s.t.Run(name, func(t *testing.T) { s := s; s.t = t; part(s) }) {
		s.t.FailNow()
	}
}

func (s scene) must(err error) {
	s.t.Helper()
	require.NoError(s.t, err)
}

func (s scene) eventually(check func(*assert.CollectT)) {
	s.t.Helper()
	cluster.Eventually(s.t, check)
}

func (s scene) nomad(args ...string) string {
	s.t.Helper()
	return s.MustNomad(s.t, args...)
}

func (s scene) schedule(algorithm nomad.SchedulerAlgorithm) {
	s.must(s.ConfigureScheduler(func(config *nomad.SchedulerConfiguration) { config.SchedulerAlgorithm = algorithm }))
}

func environment(poolSize int) client.EnvironmentSpec {
	return client.EnvironmentSpec{Image: cluster.ImageDebian, PrewarmingPoolSize: poolSize, CPULimit: 20, MemoryLimit: 64}
}

func jobOf(id int) string { return fmt.Sprint(census.JobPrefix, id) }

func (s scene) put(id int, spec client.EnvironmentSpec) {
	s.t.Helper()
	_, err := s.api.PutEnvironment(s.ctx, id, spec)
	s.must(err)
}

// fill creates an environment and waits for its pool.
func (s scene) fill(id, poolSize int) {
	s.t.Helper()
	s.put(id, environment(poolSize))
	s.awaitIdle(id, poolSize)
}

func (s scene) awaitPool(id int, check func(*assert.CollectT, client.Pool)) {
	s.t.Helper()
	s.eventually(func(t *assert.CollectT) {
		e, err := s.api.Environment(s.ctx, id)
		require.NoError(t, err)
		check(t, e.Pool)
	})
}

func (s scene) awaitIdle(id, idle int) {
	s.t.Helper()
	s.awaitPool(id, func(t *assert.CollectT, pool client.Pool) { assert.Equal(t, idle, pool.Idle, "%+v", pool) })
}

func (s scene) awaitProblem(id int, words string) {
	s.t.Helper()
	s.awaitPool(id, func(t *assert.CollectT, pool client.Pool) { assert.Contains(t, pool.Problem, words) })
}

// rest waits until every pool has exactly its size, these runners alone are claimed, and no other job, allocation or
// container is left. It also checks that each of the runners still has its files.
func (s scene) rest(held ...client.Runner) {
	s.t.Helper()
	var ids []string
	for _, r := range held {
		ids = append(ids, r.ID)
	}
	s.eventually(func(t *assert.CollectT) {
		found, err := census.Take(s.ctx, s.Cluster, ids...)
		require.NoError(t, err)
		require.NoError(t, found.Err())
	})
	for _, r := range held {
		s.works(r)
	}
}

func (s scene) claim(id int) client.Runner {
	s.t.Helper()
	return s.claimWith(client.ClaimRequest{EnvironmentID: id})
}

func (s scene) claimWith(request client.ClaimRequest) client.Runner {
	s.t.Helper()
	claim, err := s.api.Claim(s.ctx, request)
	s.must(err)
	return s.mark(claim.RunnerID)
}

// mark checks that nobody has had the runner before, and leaves a file in it.
func (s scene) mark(runnerID string) client.Runner {
	s.t.Helper()
	files, err := s.api.ListFiles(s.ctx, runnerID, client.ListRequest{})
	s.must(err)
	require.Empty(s.t, files, "runner %s was handed out before", runnerID)
	s.must(s.api.UpdateFiles(s.ctx, runnerID, client.FileUpdate{Copy: []client.File{{Path: "mine", Content: []byte(runnerID)}}}))
	return s.runner(runnerID)
}

func (s scene) runner(id string) client.Runner {
	s.t.Helper()
	r, err := s.api.Runner(s.ctx, id)
	s.must(err)
	return r
}

func (s scene) runners(state client.State) []client.Runner {
	s.t.Helper()
	runners, err := s.api.AllRunners(s.ctx, client.RunnerFilter{State: state})
	s.must(err)
	return runners
}

func (s scene) release(r client.Runner) {
	s.t.Helper()
	s.must(s.api.Release(s.ctx, r.ID))
}

func (s scene) exec(r client.Runner, command string) client.Result {
	s.t.Helper()
	result, err := s.api.Exec(s.ctx, r.ID, client.Command(command))
	s.must(err)
	return result
}

// works checks that the runner runs programs, and is the one that was marked.
func (s scene) works(r client.Runner) {
	s.t.Helper()
	result := s.exec(r, "cat mine")
	require.Equal(s.t, "exited 0 "+r.ID, result.Verdict.String()+" "+result.Stdout)
}

func (s scene) awaitEnd(r client.Runner, reason verdict.Reason) verdict.Verdict {
	s.t.Helper()
	var ended client.Runner
	s.eventually(func(t *assert.CollectT) {
		var err error
		ended, err = s.api.Runner(s.ctx, r.ID)
		require.NoError(t, err)
		require.NotNil(t, ended.Verdict, "it is %s", ended.State)
		if ended.Verdict.Reason == verdict.Stopped {
			require.Equal(t, reason, ended.Verdict.Reason, "%+v", *ended.Verdict) // Nomad may yet refine it
		}
	})
	require.Equal(s.t, reason, ended.Verdict.Reason, "%+v", *ended.Verdict)
	assert.NotEmpty(s.t, ended.Verdict.Evidence)
	return *ended.Verdict
}

// ends waits for the runner's verdict, and checks that using it is a 410 that names the reason.
func (s scene) ends(r client.Runner, reason verdict.Reason) {
	s.t.Helper()
	s.awaitEnd(r, reason)
	_, err := s.api.Execute(s.ctx, r.ID, client.Command("true"))
	assert.Equal(s.t, http.StatusGone, client.StatusOf(err), "%v", err)
	assert.ErrorContains(s.t, err, string(reason))
}

func (s scene) talk(r client.Runner) *talk.Talk {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.ctx, 5*time.Minute)
	s.t.Cleanup(cancel)
	conversation, err := talk.Start(ctx, s.api, r.ID)
	s.must(err)
	s.must(conversation.Flowing())
	return conversation
}

// intact checks that the program has run on, over one connection, with nothing lost or repeated either way.
func (s scene) intact(conversation *talk.Talk) {
	s.t.Helper()
	s.must(conversation.Flowing())
	outcome := conversation.Finish()
	s.must(outcome.Err)
	require.Equal(s.t, "exited 0", outcome.Last.Verdict.String())
	require.Zero(s.t, outcome.Lost, "bytes lost or repeated")
}

// cutOff checks that the stream's last message blames the runner's end, and is neither an exit nor out of memory. It
// does not wait for Nomad's reason, so it may say no more than stopped.
func (s scene) cutOff(conversation *talk.Talk, reason verdict.Reason) {
	s.t.Helper()
	outcome := conversation.Wait()
	s.must(outcome.Err)
	assert.Equal(s.t, "error "+client.FailureGeneral, fmt.Sprintf("%s %s", outcome.Last.Type, outcome.Last.Data))
	assert.Contains(s.t, []verdict.Reason{reason, verdict.Stopped}, outcome.Last.Verdict.RunnerReason, "%+v", *outcome.Last.Verdict)
	assert.Zero(s.t, outcome.Lost, "bytes lost or repeated")
}

// restartCoordinator kills it and starts it with more variables, which stay.
func (s scene) restartCoordinator(env ...string) {
	s.t.Helper()
	s.Coordinator.Env = append(s.Coordinator.Env, env...)
	s.must(s.Coordinator.Restart(syscall.SIGKILL))
}

func (s scene) restartAgents(signal syscall.Signal) {
	s.t.Helper()
	s.must(cluster.StopAll(signal, s.Agents()...))
	s.must(cluster.StartAll(s.Agents()...))
}

func (s scene) awaitLinked(node *cluster.Node, linked bool) {
	s.t.Helper()
	s.awaitNode(node, func(t *assert.CollectT, n client.Node) { assert.Equal(t, linked, n.Linked) })
}

func (s scene) awaitAllLinked() {
	s.t.Helper()
	for _, node := range s.Nodes {
		s.awaitLinked(node, true)
	}
}

// awaitNode waits on the coordinator's view of a node.
func (s scene) awaitNode(node *cluster.Node, check func(*assert.CollectT, client.Node)) {
	s.t.Helper()
	s.eventually(func(t *assert.CollectT) {
		status, err := s.api.Status(s.ctx)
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
	s.t.Helper()
	s.awaitNode(node, func(t *assert.CollectT, n client.Node) { assert.Contains(t, statuses, n.Status) })
}

// crowd fills environment 1 with three idle runners and one claimed, all on the first node.
func (s scene) crowd() (*cluster.Node, client.Runner) {
	s.t.Helper()
	s.setEligible(false, s.Nodes[1:]...)
	s.fill(1, 3)
	r := s.claim(1)
	s.awaitIdle(1, 3)
	s.setEligible(true, s.Nodes[1:]...)
	return s.Nodes[0], r
}

func (s scene) setEligible(eligible bool, nodes ...*cluster.Node) {
	s.t.Helper()
	for _, node := range nodes {
		_, err := s.API.Nodes().ToggleEligibility(node.ID, eligible, nil)
		s.must(err)
	}
}

// claimsAvoid takes a whole pool's worth of runners, none of which may be on the node.
func (s scene) claimsAvoid(node *cluster.Node) {
	s.t.Helper()
	for range 3 {
		r := s.claim(1)
		assert.NotEqual(s.t, node.ID, r.NodeID)
		s.release(r)
	}
}

// slots lists an environment's slots in Nomad, dead ones too.
func (s scene) slots(t require.TestingT, id int) []*nomad.JobListStub {
	jobs, _, err := s.API.Jobs().PrefixList(jobOf(id) + "/")
	require.NoError(t, err)
	return jobs
}
