package allocdir

import (
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// example returns an allocation's folder, which is itself reached through a link, and a folder outside it.
func example(t *testing.T) (dir Dir, in func(name string) string, outside string) {
	dir, outside = Dir(filepath.Join(t.TempDir(), "allocation")), t.TempDir()
	in = func(name string) string { return filepath.Join(string(dir), name) }
	require.NoError(t, os.Symlink(t.TempDir(), string(dir)))
	for _, folder := range []string{string(dir), outside} {
		require.NoError(t, os.WriteFile(filepath.Join(folder, "file"), []byte("content"), 0o600))
		require.NoError(t, unix.Mkfifo(filepath.Join(folder, "fifo"), 0o600))
	}
	for name, target := range map[string]string{"out": outside, "out-new": outside + "/new", "to-file": "file", "to-fifo": "fifo", "here": "."} {
		require.NoError(t, os.Symlink(target, in(name)))
	}
	return dir, in, outside
}

func TestOpensOnlyTheExpectedType(t *testing.T) {
	dir, in, outside := example(t)
	for want, open := range map[string]func(path string) (*os.File, error){
		"fifo": func(path string) (*os.File, error) { return dir.OpenFIFO(path, os.O_RDWR) },
		"file": func(path string) (*os.File, error) { return dir.OpenFile(path, os.O_RDWR|os.O_CREATE) },
	} {
		for _, name := range []string{"file", "fifo", "to-file", "to-fifo", "out/file", "out/fifo", "out-new", "out/new", "."} {
			file, err := open(in(name))
			require.Equal(t, name == want, err == nil, "%s as a %s: %v", name, want, err)
			if err == nil {
				require.NoError(t, file.Close())
			}
		}
	}
	require.NoFileExists(t, filepath.Join(outside, "new"))
}

func TestFollowsOnlyLinksThatStayInside(t *testing.T) {
	dir, in, _ := example(t)
	for name, want := range map[string]string{"to-file": "file", "here/not/yet": "not/yet", ".": "."} {
		got, err := dir.Resolve(in(name))
		require.NoError(t, err)
		require.Equal(t, in(want), got)
	}
	for _, name := range []string{"out", "out/file", "out/new", "out-new", ".."} {
		_, err := dir.Resolve(in(name))
		require.ErrorContains(t, err, "escapes", name)
	}

	file, err := dir.OpenInput(in("to-file"))
	require.NoError(t, err)
	defer file.Close()
	content, err := io.ReadAll(file)
	require.NoError(t, err)
	require.Equal(t, "content", string(content))
	_, err = dir.OpenInput(in("to-fifo"))
	require.ErrorContains(t, err, "is not a regular file")
}

func TestReplacesALinkAndNotItsTarget(t *testing.T) {
	dir, in, outside := example(t)
	require.Error(t, dir.Replace(in("out/new"), "x"))
	require.NoError(t, dir.Replace(in("out-new"), "x"))
	require.FileExists(t, in("out-new"))
	require.NoFileExists(t, filepath.Join(outside, "new"))
}
