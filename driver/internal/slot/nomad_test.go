package slot

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"nereus/driver/internal/ending"
	"nereus/driver/internal/journal"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

// handle1 is a handle of version 1, as Nomad clients have them stored.
const handle1 = `{"id":"7-0b9e1c52-57a1-4a0e-8f0e-6d2f3b1c9a44","state":"starting","name":"runner","allocId":"alloc",` +
	`"runner":true,"environment":7,"nomadId":"alloc/runner/1","containerId":"container","bootId":"boot","memoryLimit":1024}`

func TestReadsHandleVersion1(t *testing.T) {
	want := journal.Task{
		Task: link.Task{
			ID: "7-0b9e1c52-57a1-4a0e-8f0e-6d2f3b1c9a44", State: link.Starting, Name: "runner", AllocID: "alloc", Runner: true, Environment: 7,
		},
		NomadID: "alloc/runner/1", ContainerID: "container", BootID: "boot", MemoryLimit: 1024,
	}
	got, err := decodeHandle(Handle{1, []byte(handle1)})
	require.NoError(t, err)
	require.Equal(t, want, got)
}

func FuzzDecodeHandle(f *testing.F) {
	f.Add(1, []byte(handle1))
	f.Add(2, []byte(handle1))
	f.Add(1, []byte(`{"id":"../../etc"}`))
	f.Fuzz(func(t *testing.T, version int, state []byte) {
		if task, err := decodeHandle(Handle{version, state}); err == nil {
			require.Equal(t, task.ID, filepath.Base(task.ID))
			require.Equal(t, link.Starting, task.State)
		}
	})
}

func TestExitOf(t *testing.T) {
	now := time.Now()
	for _, tc := range []struct {
		name      string
		verdict   verdict.Verdict
		stopAsked time.Time
		want      Exit
	}{
		{"clean", ending.OfTask(ending.Task{Exit: &ending.Exit{}}), time.Time{}, Exit{}},
		{"released", ending.ByDriver(verdict.Released, now, ""), time.Time{}, Exit{}},
		{"failed", ending.OfTask(ending.Task{Exit: &ending.Exit{Code: 3}}), time.Time{}, Exit{Code: 3, Message: "failed 3"}},
		{"stopped", ending.Stopped(now), now, Exit{Message: "stopped"}},
		{"unseen", ending.OfTask(ending.Task{Rebooted: true}), time.Time{}, Exit{Code: 1, Message: "node_rebooted"}},
		{"memory", ending.OfTask(ending.Task{Exit: &ending.Exit{Code: 137, OOMFlag: true}}), time.Time{}, Exit{137, 9, true, "oom_killed"}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			require.Equal(t, tc.want, exitOf(journal.Task{Task: link.Task{Verdict: &tc.verdict}, StopAsked: tc.stopAsked}))
		})
	}
}
