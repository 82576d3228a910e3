package task

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/require"

	"nereus/driver/internal/config"
	"nereus/driver/internal/ending"
	"nereus/driver/internal/journal"
	"nereus/driver/internal/spec"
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

func TestBreakerRestsLongerAfterEachTrial(t *testing.T) {
	now, full := time.Now(), errors.New("disk full")
	var b breaker
	for range faultsToTrip {
		require.NoError(t, b.problem(now))
		b = b.failed(full, now)
	}
	for _, rest := range []time.Duration{30 * time.Second, time.Minute, 2 * time.Minute, 4 * time.Minute, longestRest, longestRest} {
		b = b.failed(full, now) // one that was already under way changes nothing
		require.ErrorIs(t, b.problem(now.Add(rest-1)), full)
		now = now.Add(rest)
		require.NoError(t, b.problem(now))
		b = b.failed(full, now)
	}
}

func managerWithoutDocker(t *testing.T, dataDir string) *Manager {
	cfg := config.DefaultPlugin()
	cfg.DataDir, cfg.Endpoint = dataDir, "unix://"+filepath.Join(t.TempDir(), "absent.sock")
	m := New(cfg, hclog.NewNullLogger())
	t.Cleanup(m.Close)
	return m
}

func TestTouchesNothingBeforeItsFirstCall(t *testing.T) {
	dir := t.TempDir()
	managerWithoutDocker(t, dir).Close()
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Empty(t, entries)
}

func TestOneDriverHasTheDataFolder(t *testing.T) {
	dir := t.TempDir()
	first, second := managerWithoutDocker(t, dir), managerWithoutDocker(t, dir)
	health := <-first.Health(t.Context())
	require.Contains(t, health.Problem, "absent.sock")
	_, err := second.DriverID()
	require.ErrorContains(t, err, "in use by another driver")

	first.Close()
	id, err := second.DriverID()
	require.NoError(t, err)
	require.Equal(t, health.DriverID, id)
}

func TestRecoversEvenFromAnUnreadableHandle(t *testing.T) {
	m := managerWithoutDocker(t, t.TempDir())
	require.NoError(t, m.Recover(t.Context(), spec.Task{ID: "alloc/task/1"}, Handle{Version: 99}))
	exit, err := m.Wait(t.Context(), "alloc/task/1")
	require.NoError(t, err)
	require.Contains(t, exit.Message, "version 99")
	require.NoError(t, m.Destroy(t.Context(), "alloc/task/1", true))
	require.NoError(t, m.Stop(t.Context(), "alloc/task/1", 0, ""), "an unknown task is no error")
}
