package api_test

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"nereus/e2e/cluster"
)

func examplePath(name string) string { return filepath.Join(cluster.Root(), "examples", name) }

func (u user) example(name string, args ...string) (stdout, stderr string, exitCode int) {
	var out, errs strings.Builder
	command := u.cluster.Command(examplePath(name), append([]string{strconv.Itoa(u.common())}, args...)...)
	command.Stdout, command.Stderr = &out, &errs
	require.NoError(u.t, command.Start())
	_ = command.Wait()
	return out.String(), errs.String(), command.ProcessState.ExitCode()
}

func TestExampleClients(t *testing.T) {
	u := connect(t)
	stdout, stderr, code := u.example("clients/client.py", "echo one; sleep 0.3; echo two; echo err >&2; exit 3")
	require.Equal(t, []any{"one\ntwo\n", "err\nverdict: exited\n", 3}, []any{stdout, stderr, code})

	stdout, stderr, code = u.example("clients/client.mjs", "head -n 1 broken.c; kill $$", examplePath("grading/broken.c"))
	require.Equal(t, []any{"/* Does not compile. */\n", "verdict: signaled\n", 143}, []any{stdout, stderr, code})
}

// It is not parallel, so that a busy loop gets its CPU time before its wall time is up.
func TestGradingExample(t *testing.T) {
	u := connectTo(t, shared(t))
	report, stderr, _ := u.example("grading/grade.py", examplePath("grading/flawed.c"))
	failures := map[int]string{
		3: "wrong answer", 6: "exit code 137", 9: "crashed: Segmentation fault",
		12: "too much CPU time", 15: "too much wall time", 18: "too much memory",
	}
	for number, outcome := range failures {
		require.Regexp(t, fmt.Sprintf(`case +%d  %s +\d+ ms`, number, regexp.QuoteMeta(outcome)), report, stderr)
	}
	require.Contains(t, report, "14 of 20 passed")

	report, _, _ = u.example("grading/grade.py", examplePath("grading/broken.c"))
	require.Regexp(t, `^compile error \(exit code 1\)\nmain.c:3.*undeclared`, report)
}
