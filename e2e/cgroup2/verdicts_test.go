//go:build cgroup2

package cgroup2_test

import (
	"fmt"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/shared/verdict"
)

const (
	hog       = "exec tail /dev/zero"
	overLimit = "oom_killed: the memory limit of 64 MB was reached"
)

func programsGetTheirVerdicts(h host) {
	for _, environment := range []int{direct, inDocker} {
		runner := h.claim(environment)
		for _, tc := range []struct {
			program client.Program
			want    string
		}{
			{client.Program{Command: "exit 137"}, "^exited 137$"},
			{client.Program{Command: "kill -9 $$"}, "^signaled 9$"},
			{client.Program{Command: hog}, "^" + overLimit + "$"},
			{client.Program{Command: "sleep 1000", TimeLimit: 1}, "^timed_out"},
			{client.Program{Command: "while :; do :; done", CPUTimeLimit: 1}, "^cpu_exceeded"},
			{client.Program{Args: []string{"/absent"}}, "^start_failed: .*/absent"},
		} {
			assert.Regexp(h, tc.want, h.exec(runner, tc.program).Verdict.String(), runner.Sandbox)
		}

		cancelled := h.attach(runner)
		require.NoError(h, cancelled.Cancel(h.Context()))
		assert.Equal(h, verdict.Cancelled, h.verdictOf(cancelled).Reason)

		cutOff := h.attach(runner)
		require.NoError(h, h.api.Release(h.Context(), runner.ID))
		ending := h.verdictOf(cutOff)
		assert.Equal(h, []verdict.Reason{verdict.RunnerEnded, verdict.Released}, []verdict.Reason{ending.Reason, ending.RunnerReason})
		h.ends(runner.ID, verdict.Released)
	}
}

// attach returns the stream of a program that runs until something ends it.
func (h host) attach(r client.Runner) *client.Stream {
	stream, err := h.api.Open(h.Context(), r.ID, client.Command("echo running; sleep 1000"), client.AttachOptions{Verdict: true, Control: true})
	require.NoError(h, err)
	h.Cleanup(func() { stream.Close() })
	for {
		message, err := stream.Next(h.Context())
		require.NoError(h, err)
		if message.Type == client.Stdout {
			return stream
		}
	}
}

func (h host) verdictOf(stream *client.Stream) verdict.Verdict {
	result, err := stream.Wait(h.Context())
	require.NoError(h, err)
	return result.Verdict
}

func runnersGetTheirVerdicts(h host) {
	for _, environment := range []int{direct, inDocker} {
		h.ends(h.claimWith(client.ClaimRequest{EnvironmentID: environment, InactivityTimeout: 5}).ID, verdict.Inactive)

		runner := h.claim(environment)
		h.must("nomad alloc stop -namespace nereus -detach " + runner.AllocationID)
		h.ends(runner.ID, verdict.Stopped)

		runner = h.claim(environment)
		h.must("nomad alloc restart -namespace nereus " + runner.AllocationID)
		h.ends(runner.ID, verdict.Restarted)

		runner = h.claim(environment)
		h.must(fmt.Sprintf("echo 1 >$(find /sys/fs/cgroup -type d -name '*%s*' -print -quit)/cgroup.kill", strings.ReplaceAll(runner.ID, "-", "_")))
		h.ends(runner.ID, verdict.KilledExternally)
	}

	apply := fmt.Sprint("nereus env apply ", scratch)
	h.must(apply + " --image python:3.13 --pool 1 --memory 64")
	idle := h.idleRunner(scratch)
	h.must(apply + " --memory 128")
	h.ends(idle, verdict.Outdated)
	idle = h.idleRunner(scratch)
	h.must(apply + " --pool 0")
	h.ends(idle, verdict.Surplus)
}

func (h host) idleRunner(environment int) (id string) {
	h.eventually(func(t *assert.CollectT) {
		runners, err := h.api.AllRunners(h.Context(), client.RunnerFilter{EnvironmentID: &environment, State: client.Idle})
		require.NoError(t, err)
		require.Len(t, runners, 1)
		id = runners[0].ID
	})
	return id
}

func plainTasksGetTheirVerdicts(h host) {
	h.ends(h.submit(plainJob{name: "completes", script: "grep -q 'docker-default (enforce)' /proc/self/attr/current"}), verdict.Completed)
	h.ends(h.submit(plainJob{name: "quits", script: "exit 137"}), verdict.Failed)
	hungry := h.submit(plainJob{name: "hog", script: hog})
	h.ends(hungry, verdict.OOMKilled)
	h.awaitOutput(overLimit, "nomad alloc status -namespace nereus "+hungry)

	// The node has room for only one of the two.
	h.must("nomad operator scheduler set-config -preempt-batch-scheduler=true")
	humble := h.submit(plainJob{name: "humble", script: forever, cpu: 12000})
	h.ends(h.submit(plainJob{name: "urgent", script: "true", cpu: 12000, priority: 30}), verdict.Completed)
	h.ends(humble, verdict.Preempted)
	h.must("nomad job stop -namespace nereus -detach humble")
}
