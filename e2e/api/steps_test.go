package api_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
)

func isolated(isolation client.Isolation, command string, files ...client.File) client.Step {
	return client.Step{Program: client.Program{Command: command}, Isolation: isolation, Files: files}
}

func stdoutOf(path string, index int) client.File { return client.File{Path: path, StdoutOf: &index} }

func (r runner) steps(steps ...client.Step) []client.StepResult {
	r.t.Helper()
	result, err := r.RunSteps(r.ctx, r.id, client.StepsRequest{Steps: steps, OutputLimit: 100})
	require.NoError(r.t, err)
	return result.Steps
}

// summaries returns each step's verdict and stdout.
func summaries(steps ...client.StepResult) (lines []string) {
	for _, step := range steps {
		if step.Skipped {
			lines = append(lines, "skipped")
		} else {
			lines = append(lines, strings.TrimSpace(step.Verdict.String()+" "+step.Stdout))
		}
	}
	return lines
}

func TestStepsInAClaimedRunner(t *testing.T) {
	r := connect(t).runner()

	r.test("each isolation has its files, and a step collects its own", func(t *testing.T, r runner) {
		fork := isolated(client.Fork, "cat built own; echo forked > built", file("own", "own"))
		fork.Collect = []string{"built", "absent"}
		shared := step("cat built given", "")
		shared.Files, shared.Collect = []client.File{file("given", "given")}, []string{"own"}
		steps := r.steps(step("printf built > built", ""), fork, isolated(client.Fresh, "ls", file("only", "")), shared)
		require.Equal(t, []string{"exited 0", "exited 0 builtown", "exited 0 only", "exited 0 builtgiven"}, summaries(steps...))
		require.Equal(t, client.CollectedFile{Path: "built", Content: []byte("forked\n")}, (*steps[1].Files)[0])
		require.Contains(t, (*steps[1].Files)[1].Error, "no such file")
		require.Contains(t, (*steps[3].Files)[0].Error, "no such file")
		require.Equal(t, "built", r.read("built"))
	})

	for _, isolation := range []client.Isolation{"", client.Fork} {
		r.test(fmt.Sprintf("stdin, stdinFile and stdoutOf with the isolation %q", isolation), func(t *testing.T, r runner) {
			long := numbered(300_000, "\n")
			source := isolated(isolation, "cat")
			source.Stdin = long
			reader := isolated(isolation, "test -f /dev/stdin && wc -c", stdoutOf("out", 0))
			reader.StdinFile = "out"
			missing := isolated(isolation, "true")
			missing.StdinFile = "absent"
			steps := r.steps(source, reader, missing, isolated(client.Fresh, "cat none; tail -n 1 out", stdoutOf("out", 0), stdoutOf("none", 2)))
			require.Equal(t, long[:100], steps[0].Stdout)
			require.True(t, steps[0].StdoutTruncated)
			require.Equal(t, []string{fmt.Sprint("exited 0 ", len(long)), "exited 0 300000"}, summaries(steps[1], steps[3]))
			require.Regexp(t, "^start_failed: .*absent", steps[2].Verdict.String())
		})
	}

	r.test("a peer", func(t *testing.T, r runner) {
		asker := isolated(client.Fork, "echo 6; read answer; echo $answer >&2; cat")
		asker.Peer = new(isolated("", "read n; echo $((n * $(cat factor))); ls > seen; exit 3", file("factor", "7")))
		asker.Peer.Required, asker.Peer.Collect = true, []string{"seen"}
		leaver := isolated(client.Fork, "true")
		leaver.Peer = new(isolated("", "cat"))
		steps := r.steps(leaver, asker, leaver)
		require.Equal(t, []string{"exited 0", "exited 0", "exited 0 6", "exited 3 42", "skipped"},
			summaries(steps[0], *steps[0].Peer, steps[1], *steps[1].Peer, steps[2]))
		require.Equal(t, "42\n", steps[1].Stderr)
		require.Equal(t, "factor\nseen\n", string((*steps[1].Peer.Files)[0].Content))
		require.Equal(t, []client.Side{client.SideStep, client.SidePeer}, []client.Side{steps[0].EndedFirst, steps[1].EndedFirst})
	})

	r.test("what a step survived and left", func(t *testing.T, r runner) {
		hog := isolated(client.Fork, "tail /dev/zero | cat")
		steps := r.steps(hog, step(hog.Command, ""), step("sleep 701 >&- 2>&- &", ""), step("pkill -f 'sleep 70[1]'", ""))
		require.Equal(t, []string{"exited 0", "exited 0"}, summaries(steps[:2]...))
		require.Equal(t, []int{1, 1, 0}, []int{steps[0].Verdict.SurvivedOOMKills, steps[1].Verdict.SurvivedOOMKills, steps[2].Verdict.SurvivedOOMKills})
		require.Equal(t, []bool{false, true}, []bool{steps[1].LeftProcesses, steps[2].LeftProcesses})
	})

	r.test("files that an earlier program has made impossible fail only their step", func(t *testing.T, r runner) {
		blocked := isolated(client.Fork, "echo ran", file("taken/in", ""))
		blocked.Collect = []string{"built"}
		steps := r.steps(step("touch taken", ""), blocked, isolated(client.Fresh, "wc -c < out", stdoutOf("out", 1)))
		require.Regexp(t, `^start_failed: steps\[1\]\.files: .*taken`, steps[1].Verdict.String())
		require.Equal(t, "the step ended as start_failed", (*steps[1].Files)[0].Error)
		require.Equal(t, []string{"exited 0 0"}, summaries(steps[2]))
	})

	r.test("unknown fields are named", func(t *testing.T, r runner) {
		answer := r.call("POST", r.path()+"/run", `{"wait": 1, "steps": [{"command": "true", "memLimit": 64}]}`)
		require.Contains(t, answer.body, `"warnings":["wait: is unknown, and was ignored","steps[0].memLimit: is unknown, and was ignored"]`)
	})

	r.test("a refusal comes before any step", func(t *testing.T, r runner) {
		refusal := func(last client.Step) error {
			_, err := r.RunSteps(r.ctx, r.id, client.StepsRequest{Steps: []client.Step{step("touch ran", ""), last}})
			return err
		}
		pair := isolated(client.Fork, "true")
		pair.MemoryLimit = memoryMB / 2
		pair.Peer = new(pair)
		pair.Peer.Peer = nil
		requireRefusal(t, refusal(pair), http.StatusBadRequest, "steps[1].memoryLimit: the runner has room for 104 MB")

		absent := "sha256:" + strings.Repeat("0", 64)
		requireRefusal(t, refusal(isolated(client.Fresh, "true", client.File{Path: "a", Blob: absent})), http.StatusFailedDependency, absent)

		busy := r.prepare(detached("sleep 600")).ExecutionID
		requireRefusal(t, refusal(isolated(client.Fork, "true")), http.StatusConflict, busy)
		_, err := r.RunSteps(r.ctx, r.id, client.StepsRequest{Steps: []client.Step{isolated(client.Fork, "true")}})
		require.Equal(t, http.StatusConflict, client.StatusOf(err), err)
		_, err = r.Cancel(r.ctx, r.id, busy)
		require.NoError(t, err)
		require.NotContains(t, r.names(client.ListRequest{}), "ran")
	})

	for _, isolation := range []client.Isolation{"", client.Fork} {
		r.test(fmt.Sprintf("a client that leaves ends its step with the isolation %q", isolation), func(t *testing.T, r runner) {
			impatient, leave := context.WithCancel(r.ctx)
			defer leave()
			sleeper := isolated(isolation, "sleep 702")
			sleeper.TimeLimit = 600
			go func() { _, _ = r.RunSteps(impatient, r.id, client.StepsRequest{Steps: []client.Step{sleeper}}) }()
			awaitSleepers(t, 702, 1)
			leave()
			awaitSleepers(t, 702, 0)
			require.Equal(t, "built", r.shell("cat built"))
		})
	}

	r.test("the runner's end cuts a step off, and is a 410 afterwards", func(t *testing.T, r runner) {
		request := client.StepsRequest{Steps: []client.Step{isolated(client.Fork, "sleep 703"), step("true", "")}}
		results := make(chan client.RunResult, 1)
		go func() {
			result, err := r.RunSteps(r.ctx, r.id, request)
			assert.NoError(t, err)
			results <- result
		}()
		awaitSleepers(t, 703, 1)
		require.NoError(t, r.Release(r.ctx, r.id))
		require.Equal(t, []string{"runner_ended (released)", "skipped"}, summaries((<-results).Steps...))
		_, err := r.RunSteps(r.ctx, r.id, request)
		requireRefusal(t, err, http.StatusGone, "released")
	})
}

// awaitSleepers waits for so many `sleep SECONDS`. It looks from outside, since nothing can run in a runner beside an isolated step.
func awaitSleepers(t *testing.T, seconds, want int) (pids []int) {
	t.Helper()
	cluster.Eventually(t, func(t *assert.CollectT) {
		pids = nil
		for _, pid := range cluster.PIDs() {
			if cluster.ProcFile(pid, "cmdline") == fmt.Sprintf("sleep\x00%d\x00", seconds) {
				pids = append(pids, pid)
			}
		}
		require.Len(t, pids, want)
	})
	return pids
}
