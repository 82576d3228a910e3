// Package recovery_test breaks one node's agent, driver, engine and journal, and checks what clients and Nomad see.
package recovery_test

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"strings"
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

func TestMain(m *testing.M) { cluster.Main(m, "stand-ins") }

// scene is a cluster of one test's own, and its first node.
type scene struct {
	*cluster.Cluster
	t    *testing.T
	ctx  context.Context
	api  *client.Client
	node *cluster.Node
}

func play(t *testing.T, options cluster.Options, test func(scene)) {
	t.Parallel()
	options.CoordinatorEnv = append([]string{"NEREUS_CLAIM_WAIT=1m"}, options.CoordinatorEnv...)
	cluster.Run(t, options, func(c *cluster.Cluster) {
		test(scene{Cluster: c, t: t, ctx: t.Context(), api: c.Coordinator.Client, node: c.Nodes[0]})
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

func (s scene) docker(args ...string) string {
	s.t.Helper()
	return s.MustDocker(s.t, args...)
}

// containers returns the ids of the containers, in any state, with a label or a label=value.
func (s scene) containers(t require.TestingT, label string) []string {
	ids, err := s.Docker("ps", "--all", "--quiet", "--no-trunc", "--filter", "label="+label)
	require.NoError(t, err)
	return strings.Fields(ids)
}

func (s scene) containerOf(runnerID string) string {
	s.t.Helper()
	ids := s.containers(s.t, "nereus.task="+runnerID)
	require.Len(s.t, ids, 1)
	return ids[0]
}

func (s scene) driverPID() (pid int) {
	s.eventually(func(t *assert.CollectT) {
		var err error
		pid, err = s.node.DriverPID()
		require.NoError(t, err)
	})
	return pid
}

// killDriver returns once Nomad has started another.
func (s scene) killDriver() {
	old := s.driverPID()
	s.must(syscall.Kill(old, syscall.SIGKILL))
	s.eventually(func(t *assert.CollectT) {
		pid, err := s.node.DriverPID()
		require.NoError(t, err)
		require.NotEqual(t, old, pid)
	})
}

// whileAgentIsDown does something while neither agent nor driver runs.
func (s scene) whileAgentIsDown(do func()) {
	s.t.Helper()
	s.must(s.node.Agent.Stop(syscall.SIGTERM))
	do()
	s.must(s.node.Agent.Start())
}

func (s scene) editConfig(node *cluster.Node, old, replacement string) {
	config, err := os.ReadFile(node.ConfigPath)
	s.must(err)
	require.Contains(s.t, string(config), old)
	s.must(os.WriteFile(node.ConfigPath, []byte(strings.ReplaceAll(string(config), old, replacement)), 0o644))
}

// awaitDriver waits on Nomad's view of a node's driver.
func (s scene) awaitDriver(node *cluster.Node, check func(*assert.CollectT, *nomad.DriverInfo)) {
	s.t.Helper()
	s.eventually(func(t *assert.CollectT) {
		found, _, err := s.API.Nodes().Info(node.ID, nil)
		require.NoError(t, err)
		require.NotNil(t, found.Drivers["nereus"])
		check(t, found.Drivers["nereus"])
	})
}

func (s scene) awaitHealth(node *cluster.Node, healthy bool, words string) {
	s.t.Helper()
	s.awaitDriver(node, func(t *assert.CollectT, driver *nomad.DriverInfo) {
		assert.Equal(t, healthy, driver.Healthy, driver.HealthDescription)
		assert.Contains(t, driver.HealthDescription, words)
	})
}

func environment(poolSize int) client.EnvironmentSpec {
	return client.EnvironmentSpec{Image: cluster.ImageDebian, PrewarmingPoolSize: poolSize, CPULimit: 20, MemoryLimit: 64}
}

// put sets environment 1, the only one.
func (s scene) put(spec client.EnvironmentSpec) {
	s.t.Helper()
	_, err := s.api.PutEnvironment(s.ctx, 1, spec)
	s.must(err)
}

// rest waits until the pool has exactly its size, these runners alone are claimed, and nothing else is left.
func (s scene) rest(held ...string) {
	s.t.Helper()
	s.eventually(func(t *assert.CollectT) {
		found, err := census.Take(s.ctx, s.Cluster, held...)
		require.NoError(t, err)
		require.NoError(t, found.Err())
	})
}

func (s scene) runners(t require.TestingT, state client.State) []client.Runner {
	runners, err := s.api.AllRunners(s.ctx, client.RunnerFilter{State: state})
	require.NoError(t, err)
	return runners
}

// claim returns a runner that nobody has had, with a file that names it.
func (s scene) claim() string {
	s.t.Helper()
	claim, err := s.api.Claim(s.ctx, client.ClaimRequest{EnvironmentID: 1})
	s.must(err)
	require.Equal(s.t, "exited 0", s.exec(claim.RunnerID, "set -C; printf "+claim.RunnerID+" > mine").Verdict.String())
	return claim.RunnerID
}

func (s scene) exec(runnerID, command string) client.Result {
	s.t.Helper()
	result, err := s.api.Exec(s.ctx, runnerID, client.Command(command))
	s.must(err)
	return result
}

// begin returns once a program has printed its first output.
func (s scene) begin(runnerID string, request client.ExecuteRequest) *client.Stream {
	s.t.Helper()
	stream, err := s.api.Open(s.ctx, runnerID, request, client.AttachOptions{Verdict: true})
	s.must(err)
	for message := (client.Message{}); message.Type != client.Stdout; {
		message, err = stream.Next(s.ctx)
		s.must(err)
	}
	return stream
}

func (s scene) finish(stream *client.Stream) client.Result {
	s.t.Helper()
	result, err := stream.Wait(s.ctx)
	s.must(err)
	return result
}

// works checks that the runner runs programs and still has its file.
func (s scene) works(runnerID string) {
	s.t.Helper()
	require.Equal(s.t, runnerID, s.exec(runnerID, "cat mine").Stdout)
}

// ends waits for the runner's verdict, and checks that using it is a 410 that names the reason.
func (s scene) ends(runnerID string, reason verdict.Reason) (v verdict.Verdict) {
	s.t.Helper()
	s.eventually(func(t *assert.CollectT) {
		runner, err := s.api.Runner(s.ctx, runnerID)
		require.NoError(t, err)
		require.NotNil(t, runner.Verdict, "it is %s", runner.State)
		v = *runner.Verdict
	})
	require.Equal(s.t, reason, v.Reason, "%+v", v)
	_, err := s.api.Execute(s.ctx, runnerID, client.Command("true"))
	assert.Equal(s.t, http.StatusGone, client.StatusOf(err), "%v", err)
	assert.ErrorContains(s.t, err, string(reason))
	return v
}

// talk keeps numbered lines flowing into and out of a program.
func (s scene) talk(runnerID string) *talk.Talk {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.ctx, 5*time.Minute)
	s.t.Cleanup(cancel)
	conversation, err := talk.Start(ctx, s.api, runnerID)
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
	require.Equal(s.t, "exited 0, 0 bytes lost", fmt.Sprintf("%s, %d bytes lost", outcome.Last.Verdict, outcome.Lost))
}

// cutOff checks that the stream ends with the general error, and that its verdict blames the runner's end.
func (s scene) cutOff(conversation *talk.Talk, reason verdict.Reason) {
	s.t.Helper()
	outcome := conversation.Wait()
	s.must(outcome.Err)
	assert.Equal(s.t, client.FailureGeneral, string(outcome.Last.Data))
	assert.Equal(s.t, reason, outcome.Last.Verdict.RunnerReason, "%+v", *outcome.Last.Verdict)
	assert.Zero(s.t, outcome.Lost, "bytes lost or repeated")
}
