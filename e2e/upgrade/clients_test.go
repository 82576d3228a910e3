//go:build slow

package upgrade_test

import (
	"net/http"
	"slices"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/internal/install"
	"nereus/e2e/internal/scenes"
	"nereus/shared/verdict"
)

// servesNewWork uses old runners, which keep the release's supervisor, and fresh ones on either node.
func servesNewWork(s scenes.Scene, st stored) {
	fresh := []client.Runner{claimOn(s, s.Nodes[0]), claimOn(s, s.Nodes[1])}
	for _, r := range slices.Concat(st.claimed[:2], fresh) {
		s.Intact(s.Talk(r))
		assert.Equal(s.T, verdict.OOMKilled, s.Exec(r, "exec tail /dev/zero").Verdict.Reason)
		assert.Equal(s.T, "exited 137", s.Exec(r, "exit 137").Verdict.String())
		s.Must(s.Client.UpdateFiles(s.Ctx, r.ID, client.FileUpdate{Copy: []client.File{{Path: "new", Content: []byte("content")}}}))
		content, err := s.Client.ReadFile(s.Ctx, r.ID, "new")
		s.Must(err)
		assert.Equal(s.T, "content", string(content))
	}
	isolatesOrRefusesByName(s, slices.Concat(st.claimed[:2], fresh))
	for _, r := range fresh {
		s.RunsIn(sandboxOf(s, s.Node(r.NodeID)), r)
		s.Release(r)
		s.Ends(r, verdict.Released)
	}

	result, err := s.Client.Run(s.Ctx, client.RunRequest{
		EnvironmentID: 2, OutputLimit: 4, Steps: []client.Step{{Program: client.Program{Command: "seq 100000; echo e >&2"}}},
	})
	s.Must(err)
	step := result.Steps[0]
	assert.Equal(s.T, "exited 0", step.Verdict.String())
	step.Verdict, step.Usage = nil, nil
	assert.Equal(s.T, client.StepResult{Stdout: "1\n2\n", StdoutTruncated: true, Stderr: "e\n"}, step)
}

func isolatesOrRefusesByName(s scenes.Scene, runners []client.Runner) {
	status, err := s.Client.Status(s.Ctx)
	s.Must(err)
	if status.Version == release().version {
		return
	}
	steps := []client.Step{{Program: client.Program{Command: "cat new"}, Isolation: client.Fork}}
	for _, r := range runners {
		result, err := s.Client.RunSteps(s.Ctx, r.ID, client.StepsRequest{Steps: steps})
		if r.Sandbox == client.SandboxDirect {
			s.Must(err)
			assert.Equal(s.T, "content", result.Steps[0].Stdout)
		} else {
			assert.Equal(s.T, http.StatusNotImplemented, client.StatusOf(err), err)
			assert.ErrorContains(s.T, err, "steps[0].isolation: ")
		}
	}
}

// releasedCommandLineWorks stands for any program that was built against the release.
func releasedCommandLineWorks(s scenes.Scene, st stored) {
	nereus := func(args ...string) string {
		s.T.Helper()
		output, err := install.Output(s.Command(released("bin/nereus"), args...))
		s.Must(err)
		return output
	}
	assert.Equal(s.T, "42", nereus("run", "-e", "2", "--", "echo $((6 * 7))"))
	assert.Equal(s.T, 2, strings.Count(nereus("env", "list"), environments[2].Image))
	assert.Regexp(s.T, `node1 .* up for`, nereus("status"))
	assert.Contains(s.T, nereus("runner", "list", "--label", "course=c101"), st.claimed[2].ID)
	assert.Contains(s.T, nereus("job", "status", "service"), "running")
	for _, r := range st.ended {
		assert.Contains(s.T, nereus("why", r.ID), "runner "+r.ID+": "+string(r.Verdict.Reason))
	}

	nereus("env", "apply", "4", "--image", environments[2].Image, "--pool", "0", "--max-pool", "3")
	nereus("env", "apply", "4", "--memory", "48")
	applied, err := s.Client.Environment(s.Ctx, 4)
	s.Must(err)
	require.Equal(s.T, []int{3, 48}, []int{applied.MaxPoolSize, applied.MemoryLimit})
	nereus("env", "rm", "4")
}
