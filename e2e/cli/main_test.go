// Package cli_test runs the `nereus` command against real clusters, as an operator would.
package cli_test

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/e2e/cluster"
	"nereus/e2e/internal/callers"
)

func TestMain(m *testing.M) { cluster.Main(m, "haproxy", "prometheus") }

const token = "token-of-the-cli-tests"

var startShared = cluster.Shared(cluster.Options{Nodes: 2, Token: token, Settings: callers.Settings, CoordinatorEnv: []string{"NEREUS_CLAIM_WAIT=2m"}})

// debian is the shared cluster's environment for tests that need only some runner.
const debian = "1"

var putDebian sync.Once

func shared(t *testing.T) operator {
	t.Helper()
	o := operate(t, startShared(t))
	putDebian.Do(func() {
		o.must("env", "apply", debian, "--image", cluster.ImageDebian, "--pool", "3", "--memory", "128")
	})
	return o
}

// operator types commands at a cluster.
type operator struct {
	*cluster.Cluster
	t       *testing.T
	program string
	env     []string
}

func operate(t *testing.T, c *cluster.Cluster) operator {
	// The images are local, so no coordinator that a test starts should ask a registry for them.
	return operator{Cluster: c, t: t, program: cluster.Binary("nereus"), env: []string{"NEREUS_PULL_ON_PUT=false"}}
}

func (o operator) with(env ...string) operator {
	o.env = slices.Concat(o.env, env)
	return o
}

func (o operator) command(args ...string) *exec.Cmd {
	cmd := o.Command(o.program, args...)
	cmd.Env, cmd.Dir = append(cmd.Env, o.env...), o.Dir
	return cmd
}

type result struct {
	stdout, stderr string
	code           int
}

func finish(t *testing.T, cmd *exec.Cmd) result {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); !errors.As(err, new(*exec.ExitError)) {
		require.NoError(t, err)
	}
	return result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

func (o operator) try(args ...string) result {
	o.t.Helper()
	return finish(o.t, o.command(args...))
}

func (o operator) must(args ...string) string {
	o.t.Helper()
	r := o.try(args...)
	require.Zero(o.t, r.code, "nereus %s\n%s%s", strings.Join(args, " "), r.stdout, r.stderr)
	return r.stdout
}

// awaits repeats a command until its output matches, and returns that output.
func (o operator) awaits(pattern string, args ...string) string {
	o.t.Helper()
	var r result
	cluster.Eventually(o.t, func(t *assert.CollectT) {
		r = o.try(args...)
		assert.Regexp(t, pattern, r.stdout, r.stderr)
	})
	return r.stdout
}

func decode[T any](t *testing.T, output string) (value T) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(output), &value), output)
	return value
}

func writeFile(t *testing.T, path, content string) string {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func example(name string) string {
	return filepath.Join(cluster.Root(), "examples", "coordinator", name)
}

// running is a command in the background, whose two streams can be watched together.
type running struct {
	*exec.Cmd
	transcript
	t    *testing.T
	done chan struct{}
}

// transcript is text that one goroutine writes and another reads.
type transcript struct {
	mu      sync.Mutex
	printed strings.Builder
}

func start(t *testing.T, cmd *exec.Cmd) *running {
	t.Helper()
	r := &running{Cmd: cmd, t: t, done: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout, cmd.Stderr = r, r
	}
	require.NoError(t, cmd.Start())
	go func() {
		defer close(r.done)
		_ = cmd.Wait() // wait returns the code
	}()
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		<-r.done
		if t.Failed() {
			t.Logf("%s printed:\n%s", cmd, r.output())
		}
	})
	return r
}

// startFamily is start for a coordinator that may hand over. Its successors end with the test too, and its own exit shows
// although they keep its output open.
func startFamily(t *testing.T, cmd *exec.Cmd) *running {
	t.Helper()
	output, input, err := os.Pipe()
	require.NoError(t, err)
	defer input.Close()
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = input, input, &syscall.SysProcAttr{Setpgid: true}
	r := start(t, cmd)
	go func() {
		defer output.Close()
		_, _ = io.Copy(r, output)
	}()
	t.Cleanup(func() { _ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) })
	return r
}

func (r *transcript) Write(data []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.printed.Write(data)
}

func (r *transcript) output() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.printed.String()
}

func (r *running) prints(pattern string) {
	r.t.Helper()
	cluster.Eventually(r.t, func(t *assert.CollectT) { assert.Regexp(t, pattern, r.output()) })
}

func (r *running) wait() (code int) {
	r.t.Helper()
	select {
	case <-r.done:
	case <-time.After(3 * time.Minute):
		require.FailNow(r.t, "the command does not end", r.String())
	}
	return r.ProcessState.ExitCode()
}
