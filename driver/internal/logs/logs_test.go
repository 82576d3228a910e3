package logs

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"nereus/driver/internal/allocdir"
	"nereus/driver/internal/spec"
)

func TestFollowRefusesWhatATaskHasReplaced(t *testing.T) {
	for name, replace := range map[string]func(task spec.Task, outside string) error{
		"a link in the place of a FIFO": func(task spec.Task, outside string) error {
			return os.Symlink(filepath.Join(outside, "file"), task.StdoutPath)
		},
		"a file in the place of a FIFO": func(task spec.Task, _ string) error {
			return os.WriteFile(task.StdoutPath, nil, 0o600)
		},
		"a link in the place of the state": func(task spec.Task, outside string) error {
			require.NoError(t, unix.Mkfifo(task.StdoutPath, 0o600))
			return os.Symlink(filepath.Join(outside, "new"), statePath(task))
		},
	} {
		t.Run(name, func(t *testing.T) {
			dir, outside := t.TempDir(), t.TempDir()
			task := spec.Task{ID: "id", Name: "main", AllocDir: allocdir.Dir(dir), StdoutPath: dir + "/stdout", StderrPath: dir + "/stderr"}
			require.NoError(t, os.Mkdir(task.Dir(), 0o700))
			require.NoError(t, unix.Mkfifo(task.StderrPath, 0o600))
			require.NoError(t, os.WriteFile(filepath.Join(outside, "file"), nil, 0o600))
			require.NoError(t, replace(task, outside))

			require.ErrorContains(t, Follow("unix://"+dir+"/absent.sock", "container", task), "is not a")
			require.NoFileExists(t, filepath.Join(outside, "new"))
		})
	}
}

// TestMain keeps a copier, which is this same file, from running the tests again.
func TestMain(m *testing.M) {
	if len(os.Args) < 2 || os.Args[1] != Command {
		m.Run()
	}
}
