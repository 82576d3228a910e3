package ending

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"nereus/driver/internal/cgroup"
	"nereus/driver/internal/disk"
	"nereus/driver/internal/journal"
	"nereus/shared/verdict"
	"nereus/shared/wire"
)

func TestOfExecution(t *testing.T) {
	const ownLimit = "oom_killed: the memory limit of 30 MB was reached"
	type outcome struct {
		line           string
		code, signal   int
		kernelEvidence bool
	}
	rose := cgroup.Memory{Kills: 3}
	for _, tc := range []struct {
		name  string
		facts Execution
		want  outcome
	}{
		{"exit 0", Execution{}, outcome{"exited 0", 0, 0, false}},
		{"exit 137", Execution{Status: wire.Status{ExitCode: 137}}, outcome{"exited 137", 137, 0, false}},
		{"a crash", Execution{Status: wire.Status{Signal: 11}}, outcome{"signaled 11", 139, 11, false}},
		{"killed for memory", Execution{Status: wire.Status{Signal: 9, OOMKills: 2}, Memory: rose}, outcome{ownLimit, 137, 9, true}},
		{"a shell that outlived its child", Execution{Status: wire.Status{ExitCode: 137}, Memory: rose}, outcome{ownLimit, 137, 0, true}},
		{"a kill that it survived", Execution{Memory: rose}, outcome{"exited 0", 0, 0, true}},
		{"a kill before its time", Execution{Status: wire.Status{Signal: 9, OOMKills: 3}, Memory: rose}, outcome{"signaled 9", 137, 9, false}},
		{"a client's SIGKILL", Execution{Status: wire.Status{Signal: 9}, Memory: rose, SentKill: true}, outcome{"signaled 9", 137, 9, true}},
		{
			"a node that ran short", Execution{Status: wire.Status{Signal: 9}, Memory: cgroup.Memory{Kills: 1, Shortage: true}},
			outcome{"oom_killed: the node ran short of memory; the limit of 30 MB was not reached", 137, 9, true},
		},
		{"its time limit", Execution{Status: wire.Status{Signal: 9, Kill: wire.KilledAtTimeLimit}, Memory: rose}, outcome{"timed_out", 137, 9, true}},
		{"its CPU limit", Execution{Status: wire.Status{Signal: 9, Kill: wire.KilledAtCPULimit}}, outcome{"cpu_exceeded", 137, 9, false}},
		{"a client's request", Execution{Status: wire.Status{Signal: 9, Kill: wire.KilledOnRequest}}, outcome{"cancelled", 137, 9, false}},
		{
			"the driver's request", Execution{Status: wire.Status{Signal: 9, Kill: wire.KilledOnRequest}, Cancel: &journal.Cancel{Cause: "disk"}},
			outcome{"cancelled: disk", 137, 9, false},
		},
		{"a full disk", Execution{Shortage: &disk.Shortage{Seen: true}}, outcome{"exited 0", 0, 0, true}},
		{"a failure, and a disk that may have been full", Execution{Status: wire.Status{ExitCode: 1}, Shortage: &disk.Shortage{}}, outcome{"exited 1", 1, 0, true}},
		{"a success, and a disk that may have been full", Execution{Shortage: &disk.Shortage{}}, outcome{"exited 0", 0, 0, false}},
		{"an exit that beat the request", Execution{Cancel: &journal.Cancel{Cause: "disk"}}, outcome{"exited 0", 0, 0, false}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			tc.facts.MemoryLimit, tc.facts.Status.Started, tc.facts.Status.Ended = 30<<20, noon, noon
			v := OfExecution(tc.facts)
			fromKernel := slices.ContainsFunc(v.Evidence, func(e verdict.Evidence) bool { return e.Source == verdict.FromKernel })
			assert.Equal(t, tc.want, outcome{v.String(), *v.ExitCode, v.Signal, fromKernel})
		})
	}
}

func TestOfExecutionThatNeverRan(t *testing.T) {
	for want, status := range map[string]wire.Status{"start_failed: no such file": {StartError: "no such file"}, "cancelled": {}} {
		v := OfExecution(Execution{Status: status})
		assert.Equal(t, want, v.String())
		assert.Nil(t, v.ExitCode)
	}
}
