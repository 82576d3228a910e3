package node

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/require"

	"nereus/driver/internal/config"
	"nereus/driver/internal/slot"
	"nereus/driver/internal/spec"
)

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
	m := NewManager(cfg, hclog.NewNullLogger())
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
	require.NoError(t, m.Recover(spec.Task{ID: "alloc/task/1"}, slot.Handle{Version: 99}))
	exit, err := m.Wait(t.Context(), "alloc/task/1")
	require.NoError(t, err)
	require.Contains(t, exit.Message, "version 99")
	require.NoError(t, m.Destroy("alloc/task/1", true))
	require.NoError(t, m.Stop(t.Context(), "alloc/task/1", 0, ""), "an unknown task is no error")
}
