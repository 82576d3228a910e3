package payload

import (
	"cmp"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"
)

func mustInstall(t *testing.T, content, dir string) string {
	t.Helper()
	path, err := install(fstest.MapFS{embeddedPath: {Data: []byte(content)}}, dir)
	require.NoError(t, err)
	installed, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, content, string(installed))
	return path
}

func TestAnUpgradeLeavesTheOldFile(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new")
	old := mustInstall(t, "one", dir)
	require.Equal(t, old, mustInstall(t, "one", dir))
	require.NotEqual(t, old, mustInstall(t, "two", dir))
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Len(t, entries, 2)
}

func TestADamagedFileIsReplaced(t *testing.T) {
	dir := t.TempDir()
	path := mustInstall(t, "whole", dir)
	require.NoError(t, os.Remove(path))
	require.NoError(t, os.WriteFile(path, []byte("who"), 0o600))
	info, err := os.Stat(mustInstall(t, "whole", dir))
	require.NoError(t, err)
	require.EqualValues(t, installedMode, info.Mode())
}

func TestAMissingSupervisorIsNamed(t *testing.T) {
	_, err := install(fstest.MapFS{}, t.TempDir())
	require.ErrorIs(t, err, ErrNotBuilt)
}

func TestARemappedRootGetsACopyOfItsOwn(t *testing.T) {
	uid, installed := cmp.Or(os.Getuid(), 100_000), mustInstall(t, "whole", t.TempDir()) // only root may give a file away
	for range 2 {
		path, err := OwnedBy(uid, installed)
		require.NoError(t, err)
		require.NotEqual(t, installed, path)
		var copied syscall.Stat_t
		require.NoError(t, syscall.Stat(path, &copied))
		require.Equal(t, []int{uid, installedMode, len("whole")}, []int{int(copied.Uid), int(copied.Mode & 0o777), int(copied.Size)})
		require.NoError(t, os.Chown(path, os.Getuid(), -1)) // as if the driver had ended in between
	}
}
