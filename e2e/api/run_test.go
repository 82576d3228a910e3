package api_test

import (
	"context"
	"encoding/base64"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/shared/verdict"
)

func step(command, stdin string) client.Step {
	return client.Step{Program: client.Program{Command: command}, Stdin: stdin}
}

func TestRun(t *testing.T) {
	u := connect(t)
	gate := step("echo failed >&2; exit 2", "")
	gate.Required = true
	result, err := u.Run(u.ctx, client.RunRequest{
		EnvironmentID: u.common(), OutputLimit: 10,
		Files: []client.File{file("given", "given")},
		Steps: []client.Step{
			step("cat given - | tee report; : > empty; exit 1", "+input"),
			step("wc -c", strings.Repeat("x", 1_000_000)),
			step("true", strings.Repeat("x", 1_000_000)),
			step("printf 123456789€; seq 1000000", ""),
			gate,
			step("touch skipped", ""),
		},
		Collect: []string{"report", "empty", "skipped"},
	})
	require.NoError(t, err)

	var endings []string
	for i := range result.Steps[:5] {
		step := &result.Steps[i]
		require.Positive(t, step.Usage.WallMs)
		endings, step.Verdict, step.Usage = append(endings, step.Verdict.String()), nil, nil
	}
	require.Equal(t, []string{"exited 1", "exited 0", "exited 0", "exited 0", "exited 2"}, endings)
	require.Equal(t, []client.StepResult{
		{Stdout: "given+inpu", StdoutTruncated: true},
		{Stdout: "1000000\n"},
		{},
		{Stdout: "123456789", StdoutTruncated: true},
		{Stderr: "failed\n"},
		{Skipped: true},
	}, result.Steps)
	require.Equal(t, []client.CollectedFile{{Path: "report", Content: []byte("given+input")}, {Path: "empty", Content: []byte{}}}, result.Files[:2])
	require.Contains(t, result.Files[2].Error, "no such file")
	require.Equal(t, verdict.Released, runner{u, result.RunnerID}.awaitEnd().Reason)
}

func TestRunGivesExactBytesWithinItsBudget(t *testing.T) {
	u := connect(t)
	binary := base64.StdEncoding.EncodeToString([]byte("\xff\x00\r\n\xe2"))
	result, err := u.Run(u.ctx, client.RunRequest{
		EnvironmentID: u.common(), Encoding: client.Base64,
		Steps: []client.Step{step("cat; truncate -s 1G large", binary)}, Collect: []string{"large"},
	})
	require.NoError(t, err)
	require.Equal(t, binary, result.Steps[0].Stdout)
	require.True(t, result.Files[0].Truncated)
	require.Equal(t, 32<<20-5, len(result.Files[0].Content)) // Len would print it all
}

func TestRunLeaksNoRunner(t *testing.T) {
	u := connect(t)
	id := u.environment(spec(cluster.ImageBusybox, 0))
	claimed := client.RunnerFilter{EnvironmentID: &id, State: client.Claimed}
	sleeper := client.RunRequest{EnvironmentID: id, Steps: []client.Step{step("sleep 600", ""), step("true", "")}, Collect: []string{"a"}}
	awaitProgram := func() (r runner) {
		cluster.Eventually(t, func(t *assert.CollectT) {
			ids := u.ids(claimed)
			require.Len(t, ids, 1)
			record, err := u.Runner(u.ctx, ids[0])
			require.NoError(t, err)
			require.NotEmpty(t, record.Executions)
			r = runner{u, ids[0]}
		})
		return r
	}
	results := make(chan client.RunResult, 1)
	run := func(ctx context.Context) {
		result, _ := u.Run(ctx, sleeper)
		results <- result
	}

	_, err := u.Run(u.ctx, client.RunRequest{EnvironmentID: id, Files: []client.File{file("a", ""), file("a/b", "")}, Steps: sleeper.Steps})
	requireRefusal(t, err, http.StatusBadRequest, "files: ")
	require.Empty(t, u.ids(claimed))

	impatient, leave := context.WithCancel(u.ctx)
	go run(impatient)
	abandoned := awaitProgram()
	leave()
	<-results
	require.Equal(t, verdict.Released, abandoned.awaitEnd().Reason)

	go run(u.ctx)
	require.NoError(t, u.Release(u.ctx, awaitProgram().id))
	cutOff := <-results
	require.Len(t, cutOff.Steps, 2)
	require.Equal(t, "runner_ended (released)", cutOff.Steps[0].Verdict.String())
	require.True(t, cutOff.Steps[1].Skipped)
	require.Contains(t, cutOff.Files[0].Error, "released")
}
