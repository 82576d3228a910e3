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

func TestExampleClient(t *testing.T) {
	u := connect(t)
	stdout, stderr, code := u.example("clients/client.mjs", "cat 2.in; kill $$", examplePath("grading/root/tests/2.in"))
	require.Equal(t, []any{"1000\n", "verdict: signaled\n", 143}, []any{stdout, stderr, code})
}
