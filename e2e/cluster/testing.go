package cluster

import (
	"bytes"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/e2e/internal/sandbox"
)

// aloneVariable names the one test for which Run made this sandbox.
const aloneVariable = "NEREUS_CLUSTER_TEST"

// Main runs a package's tests in a sandbox. The make targets are built besides the usual binaries.
func Main(m *testing.M, targets ...string) {
	Enter(Setup{Targets: targets})
	os.Exit(m.Run())
}

// Shared returns a function that gives each test the same cluster, started at the first call.
func Shared(options Options) func(testing.TB) *Cluster {
	start := sync.OnceValues(func() (*Cluster, error) { return Start(options) })
	return func(t testing.TB) *Cluster {
		t.Helper()
		c, err := start()
		require.NoError(t, err)
		t.Cleanup(func() { c.showLogsOfFailure(t) })
		return c
	}
}

// Run gives test a cluster of its own. It starts the test binary again, for t alone and in a new sandbox, so whatever
// precedes the call runs twice, and nothing should follow it.
func Run(t *testing.T, options Options, test func(*Cluster)) {
	t.Helper()
	if os.Getenv(aloneVariable) == t.Name() {
		test(Shared(options)(t))
		return
	}
	args := []string{"-test.v", "-test.run=" + onlyTest(t.Name(), flag.Lookup("test.run").Value.String())}
	if deadline, ok := t.Deadline(); ok {
		// It times out first, so that its goroutines are the ones shown.
		args = append(args, "-test.timeout="+(time.Until(deadline)*19/20).String())
	}
	var output bytes.Buffer
	code, err := sandbox.Run(sandbox.Spec{Args: args, Env: []string{aloneVariable + "=" + t.Name()}, Stdout: &output, Stderr: &output})
	t.Log("\n" + output.String())
	require.NoError(t, err)
	if code != 0 || !strings.Contains(output.String(), "--- PASS: "+t.Name()+" ") {
		t.FailNow()
	}
}

func (c *Cluster) showLogsOfFailure(t testing.TB) {
	if !t.Failed() {
		return
	}
	for _, p := range c.processes {
		ShowLog(t, p.Name, p.Log(), 25)
	}
}

// ShowLog prints the last lines of a failed test's log, or keeps it whole in the folder that NEREUS_TEST_LOGS names.
func ShowLog(t testing.TB, name, log string, lines int) {
	keep := os.Getenv("NEREUS_TEST_LOGS")
	if keep == "" {
		t.Logf("the end of %s's log:\n%s", name, tail(log, lines))
		return
	}
	dir := filepath.Join(keep, t.Name())
	assert.NoError(t, os.MkdirAll(dir, 0o755))
	assert.NoError(t, os.WriteFile(filepath.Join(dir, name+".log"), []byte(log), 0o644))
}

// MustNomad is [Cluster.Nomad], and fails the test on an error.
func (c *Cluster) MustNomad(t testing.TB, args ...string) string {
	t.Helper()
	output, err := c.Nomad(args...)
	require.NoError(t, err)
	return output
}

// MustDocker is [Cluster.Docker], and fails the test on an error.
func (c *Cluster) MustDocker(t testing.TB, args ...string) string {
	t.Helper()
	output, err := c.Docker(args...)
	require.NoError(t, err)
	return output
}

// Eventually repeats check until its assertions hold, and fails the test with the last ones if they never do.
func Eventually(t testing.TB, check func(*assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, check, patience, 100*time.Millisecond)
}
