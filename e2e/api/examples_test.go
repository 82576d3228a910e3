package api_test

import (
	"path/filepath"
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

	stdout, stderr, code = u.example("clients/client.mjs", "cat 2.in; kill $$", examplePath("grading/root/tests/2.in"))
	require.Equal(t, []any{"1000\n", "verdict: signaled\n", 143}, []any{stdout, stderr, code})
}
