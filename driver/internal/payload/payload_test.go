package payload

import (
	"os"
	"path/filepath"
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
