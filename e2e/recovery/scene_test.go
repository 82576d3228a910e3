// Package recovery_test breaks one node's agent, driver, engine and journal, and checks what clients and Nomad see.
package recovery_test

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/e2e/internal/census"
	"nereus/e2e/internal/scenes"
	"nereus/shared/link"
)

func TestMain(m *testing.M) { cluster.Main(m, "stand-ins") }

// scene adds the node that these tests break, and the steps that only they need.
type scene struct {
	scenes.Scene
	node    *cluster.Node
	sandbox link.Sandbox // set by playIn
}

func play(t *testing.T, options cluster.Options, test func(scene)) {
	scenes.Play(t, options, func(inner scenes.Scene) { test(scene{Scene: inner, node: inner.Nodes[0]}) })
}

// playIn is play with a sandbox for runners, and fails if the node falls back on another.
func playIn(t *testing.T, sandbox link.Sandbox, options cluster.Options, test func(scene)) {
	options.Sandbox = sandbox
	play(t, options, func(s scene) {
		s.sandbox = sandbox
		s.awaitDriver(s.node, func(_ *assert.CollectT, driver *nomad.DriverInfo) {
			require.EqualValues(t, sandbox, driver.Attributes["driver.nereus.sandbox"], driver.HealthDescription)
		})
		test(s)
	})
}

// playInEach is playIn for each sandbox, as the tests of runners' verdicts need.
func playInEach(t *testing.T, options cluster.Options, test func(scene)) {
	t.Parallel()
	for _, sandbox := range cluster.Sandboxes {
		t.Run(string(sandbox), func(t *testing.T) { playIn(t, sandbox, options, test) })
	}
}

// then runs one more part of a test on the same cluster.
func (s scene) then(name string, part func(scene)) {
	s.Then(name, func(inner scenes.Scene) { s.Scene = inner; part(s) })
}

func (s scene) docker(args ...string) string {
	s.T.Helper()
	return s.MustDocker(s.T, args...)
}

// containers returns the ids of the containers, in any state, with a label or a label=value.
func (s scene) containers(t require.TestingT, label string) []string {
	ids, err := s.Docker("ps", "--all", "--quiet", "--no-trunc", "--filter", "label="+label)
	require.NoError(t, err)
	return strings.Fields(ids)
}

// containerOf is for runners in Docker's sandbox.
func (s scene) containerOf(r client.Runner) string {
	s.T.Helper()
	ids := s.containers(s.T, "nereus.task="+r.ID)
	require.Len(s.T, ids, 1)
	return ids[0]
}

// cueRunner lets a runner's scripts go on, also while no driver runs.
func (s scene) cueRunner(r client.Runner) {
	s.T.Helper()
	root, err := s.RunnerRoot(r.ID)
	s.Must(err)
	s.Must(os.WriteFile(filepath.Join(root, "cue"), nil, 0o644))
}

func (s scene) awaitGone(r client.Runner) {
	s.T.Helper()
	s.Eventually(func(t *assert.CollectT) { assert.True(t, s.RunnerGone(r.ID), "runner %s still has a process", r.ID) })
}

// awaitNothingLeft waits until the nodes have nothing of any task or slot.
func (s scene) awaitNothingLeft() {
	s.T.Helper()
	s.Eventually(func(t *assert.CollectT) {
		found, err := census.TakeOfEmptyNodes(s.Cluster)
		require.NoError(t, err)
		require.NoError(t, found.Err())
	})
}

func (s scene) driverPID() (pid int) {
	s.Eventually(func(t *assert.CollectT) {
		var err error
		pid, err = s.node.DriverPID()
		require.NoError(t, err)
	})
	return pid
}

// killDriver returns once Nomad has started another.
func (s scene) killDriver() {
	old := s.driverPID()
	s.Must(syscall.Kill(old, syscall.SIGKILL))
	s.Eventually(func(t *assert.CollectT) {
		pid, err := s.node.DriverPID()
		require.NoError(t, err)
		require.NotEqual(t, old, pid)
	})
}

// whileAgentIsDown does something while neither agent nor driver runs.
func (s scene) whileAgentIsDown(do func()) {
	s.T.Helper()
	s.Must(s.node.Agent.Stop(syscall.SIGTERM))
	do()
	s.Must(s.node.Agent.Start())
}

func (s scene) editConfig(node *cluster.Node, old, replacement string) {
	config, err := os.ReadFile(node.ConfigPath)
	s.Must(err)
	require.Contains(s.T, string(config), old)
	s.Must(os.WriteFile(node.ConfigPath, []byte(strings.ReplaceAll(string(config), old, replacement)), 0o644))
}

// awaitDriver waits on Nomad's view of a node's driver.
func (s scene) awaitDriver(node *cluster.Node, check func(*assert.CollectT, *nomad.DriverInfo)) {
	s.T.Helper()
	s.Eventually(func(t *assert.CollectT) {
		found, _, err := s.API.Nodes().Info(node.ID, nil)
		require.NoError(t, err)
		require.NotNil(t, found.Drivers["nereus"])
		check(t, found.Drivers["nereus"])
	})
}

func (s scene) awaitHealth(node *cluster.Node, healthy bool, words string) {
	s.T.Helper()
	s.awaitDriver(node, func(t *assert.CollectT, driver *nomad.DriverInfo) {
		assert.Equal(t, healthy, driver.Healthy, driver.HealthDescription)
		assert.Contains(t, driver.HealthDescription, words)
	})
}

// begin returns once a program has printed its first output.
func (s scene) begin(r client.Runner, request client.ExecuteRequest) *client.Stream {
	s.T.Helper()
	stream, err := s.Client.Open(s.Ctx, r.ID, request, client.AttachOptions{Verdict: true})
	s.Must(err)
	for message := (client.Message{}); message.Type != client.Stdout; {
		message, err = stream.Next(s.Ctx)
		s.Must(err)
	}
	return stream
}

func (s scene) finish(stream *client.Stream) client.Result {
	s.T.Helper()
	result, err := stream.Wait(s.Ctx)
	s.Must(err)
	return result
}

// refusalOf returns the error of one of Nomad's commands. When a driver refuses an exec at once, Nomad may fail to pass on
// the input first, and report that in place of the refusal. Only then is the command repeated.
func (s scene) refusalOf(command ...string) (err error) {
	s.T.Helper()
	s.Eventually(func(t *assert.CollectT) {
		if _, err = s.Nomad(command...); err != nil {
			assert.NotContains(t, err.Error(), "unexpected EOF")
		}
	})
	return err
}
