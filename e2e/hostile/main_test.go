// Package hostile runs programs that misbehave in real runners. Each is confined by its runner's limits, in a cluster of
// the tests' own.
package hostile

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
)

const (
	memoryMB    = 64
	diskLimitMB = 40
	pidsLimit   = 256 // the default
	patience    = 5 * time.Minute
	// openFiles is the engine's default for the soft and the hard limit, which differs from the driver's own.
	openFiles = "1000:2000"
	// namedRunc is runc under another name. A named runtime runs in Docker, so one node has both sandboxes.
	namedRunc = "named-runc"
)

func TestMain(m *testing.M) { cluster.Main(m) }

var shared = cluster.Shared(options)

var options = cluster.Options{
	CoordinatorEnv: []string{fmt.Sprint("NEREUS_DISK_LIMIT_MB=", diskLimitMB), "NEREUS_CLAIM_WAIT=1m"},
	PluginConfig:   `allow_runtimes = ["runc", "runsc", "runsc-closed", "` + namedRunc + `"]`,
	EngineArgs:     []string{addRuntime("runsc"), addRuntime("runsc-closed"), addRuntime(namedRunc), "--default-ulimit=nofile=" + openFiles},
}

func addRuntime(name string) string {
	return "--add-runtime=" + name + "=" + filepath.Join(cluster.Root(), "e2e", "hostile", "testdata", name)
}

var lastEnvironment atomic.Int64

// environment belongs to one test.
type environment struct {
	t       *testing.T
	ctx     context.Context
	cluster *cluster.Cluster
	api     *client.Client
	id      int
}

func defaults() client.EnvironmentSpec {
	return client.EnvironmentSpec{Image: cluster.ImageDebian, CPULimit: 20, MemoryLimit: memoryMB}
}

func putEnvironment(t *testing.T, spec client.EnvironmentSpec) environment {
	t.Helper()
	c := shared(t)
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	e := environment{t, ctx, c, c.Coordinator.Client, int(lastEnvironment.Add(1))}
	_, err := e.api.PutEnvironment(ctx, e.id, spec)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, e.api.DeleteEnvironment(context.Background(), e.id)) })
	return e
}

// makeImage changes the Debian image by a script and by lines of a Dockerfile.
func makeImage(t *testing.T, name, script string, settings ...string) string {
	t.Helper()
	c, commit := shared(t), []string{"commit"}
	for _, setting := range settings {
		commit = append(commit, "--change", setting)
	}
	c.MustDocker(t, "run", "--name", name, "--network=none", cluster.ImageDebian, "sh", "-c", script)
	c.MustDocker(t, append(commit, name, name+":1")...)
	c.MustDocker(t, "rm", name)
	return name + ":1"
}

type runner struct {
	environment
	id string
}

func (e environment) claim() runner {
	e.t.Helper()
	claim, err := e.api.Claim(e.ctx, client.ClaimRequest{EnvironmentID: e.id})
	require.NoError(e.t, err)
	return runner{e, claim.RunnerID}
}

// claimIn puts an environment whose runners get that sandbox, and claims one.
func claimIn(t *testing.T, sandbox client.Sandbox, spec client.EnvironmentSpec) runner {
	t.Helper()
	if sandbox == client.SandboxDocker {
		spec.Runtime = namedRunc
	}
	r := putEnvironment(t, spec).claim()
	require.Equal(t, sandbox, r.record().Sandbox)
	return r
}

// inEachSandbox runs a test in a new runner of each sandbox.
func inEachSandbox(t *testing.T, test func(*testing.T, runner)) {
	t.Helper()
	inEachSandboxOf(t, defaults(), test)
}

// inEachSandboxOf is inEachSandbox for another environment.
func inEachSandboxOf(t *testing.T, spec client.EnvironmentSpec, test func(*testing.T, runner)) {
	t.Helper()
	t.Parallel()
	for _, sandbox := range []client.Sandbox{client.SandboxDirect, client.SandboxDocker} {
		t.Run(string(sandbox), func(t *testing.T) {
			t.Parallel()
			test(t, claimIn(t, sandbox, spec))
		})
	}
}

func (r runner) record() client.Runner {
	r.t.Helper()
	record, err := r.api.Runner(r.ctx, r.id)
	require.NoError(r.t, err)
	return record
}

func (r runner) exec(program client.Program) client.Result {
	r.t.Helper()
	result, err := r.api.Exec(r.ctx, r.id, client.ExecuteRequest{Program: program, Pipes: true})
	require.NoError(r.t, err)
	return result
}

func (r runner) run(command string) client.Result {
	r.t.Helper()
	return r.exec(client.Program{Command: command})
}

// output runs a command that must succeed.
func (r runner) output(command string) string {
	r.t.Helper()
	return r.outputOf(client.Program{Command: command})
}

// asRoot runs a privileged command that must succeed.
func (r runner) asRoot(command string) string {
	r.t.Helper()
	return r.outputOf(client.Program{Command: command, Privileged: true})
}

func (r runner) outputOf(program client.Program) string {
	r.t.Helper()
	result := r.exec(program)
	require.Equal(r.t, "exited 0", result.Verdict.String(), result.Stderr)
	return strings.TrimSpace(result.Stdout)
}

// start returns once the program has printed something.
func (r runner) start(program client.Program) *client.Stream {
	r.t.Helper()
	stream, err := r.api.Open(r.ctx, r.id, client.ExecuteRequest{Program: program}, client.AttachOptions{Verdict: true, Control: true})
	require.NoError(r.t, err)
	r.t.Cleanup(func() { _ = stream.Close() })
	for {
		message, err := stream.Next(r.ctx)
		require.NoError(r.t, err)
		require.False(r.t, message.Last(), "it ended early: %v", message.Verdict)
		if message.Type == client.Stdout {
			return stream
		}
	}
}

func (r runner) wait(stream *client.Stream) client.Result {
	r.t.Helper()
	result, err := stream.Wait(r.ctx)
	require.NoError(r.t, err)
	return result
}

func (r runner) copy(path, content string) error {
	return r.api.UpdateFiles(r.ctx, r.id, client.FileUpdate{Copy: []client.File{{Path: path, Content: []byte(content)}}})
}

// works checks that the runner takes a file and runs a program.
func (r runner) works() {
	r.t.Helper()
	require.NoError(r.t, r.copy("proof", "alive"))
	require.Equal(r.t, "alive", r.output("cat proof"))
}

// count returns how many of the runner's processes have that name.
func (r runner) count(name string) string {
	r.t.Helper()
	return r.output("pgrep -cx " + name + " || true")
}
