package api_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
)

func TestNoiseCostsNoStepItsAnswer(t *testing.T) {
	u := connect(t)
	steps := slices.Repeat([]client.Step{step("yes | head -c 1100000 >&2; echo 42", "")}, 50)
	result, err := u.Run(u.ctx, client.RunRequest{
		EnvironmentID: u.common(), Collect: []string{"report"}, Steps: append(steps, step("seq 150000 | tee report", "")),
	})
	require.NoError(t, err)
	for i, step := range result.Steps[:50] {
		require.Equal(t, "42\n", step.Stdout, "step %d", i)
		require.True(t, step.StderrTruncated && !step.StdoutTruncated, "step %d", i)
		require.Equal(t, len(result.Steps[0].Stderr), len(step.Stderr), "the noisy steps share alike")
	}
	requireSame(t, numbered(150_000, "\n"), result.Steps[50].Stdout)
	requireSame(t, numbered(150_000, "\n"), string(result.Files[0].Content))
}

func TestOutputPastTheLimitStaysInTheRunner(t *testing.T) {
	u := connect(t)
	result, err := u.Run(u.ctx, client.RunRequest{
		EnvironmentID: u.common(), OutputLimit: 1000, Steps: []client.Step{step("head -c 50000000 /dev/zero; head -c 1000 /dev/zero >&2", "")},
	})
	require.NoError(t, err)
	got := result.Steps[0]
	assert.Equal(t, [2]int{1000, 1000}, [2]int{len(got.Stdout), len(got.Stderr)})
	assert.Equal(t, [2]bool{true, false}, [2]bool{got.StdoutTruncated, got.StderrTruncated})
	record, err := u.Runner(u.ctx, result.RunnerID)
	require.NoError(t, err)
	require.Equal(t, client.Offsets{Stdout: 1001, Stderr: 1000}, record.Executions[0].Written)
}
