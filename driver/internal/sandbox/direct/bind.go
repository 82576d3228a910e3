package direct

import (
	"errors"
	"fmt"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"nereus/driver/internal/sandbox"
)

// Bind mounts a file of the node, read-only, over an empty one in the container. A relative path starts at the working
// directory. The mount ends with the container.
//
// The path is looked up twice, so the container must not have run a program yet.
func (c *container) Bind(source *os.File, target string) error {
	first := c.firstProcess()
	if first == nil {
		return sandbox.ErrNotRunning
	}
	tree, err := unix.OpenTree(int(source.Fd()), "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_EMPTY_PATH)
	if err != nil {
		return err
	}
	mount := os.NewFile(uintptr(tree), source.Name())
	defer mount.Close()
	workDir, err := os.Open(fmt.Sprintf("/proc/%d/cwd", first.ID()))
	if err != nil {
		return err
	}
	defer workDir.Close()
	return onSpareThread(func() error {
		// That the process still lives here shows that its id above was not yet another's.
		if err := first.Join(unix.CLONE_NEWNS); err != nil {
			return err
		}
		name, err := enterDirOf(int(workDir.Fd()), target)
		if err != nil {
			return err
		}
		const readOnly = unix.MS_BIND | unix.MS_REMOUNT | unix.MS_RDONLY | unix.MS_NOSUID | unix.MS_NODEV
		if err := attach(mount, name); err != nil {
			return err
		}
		if err := unix.Mount("", name, "", readOnly, ""); err != nil {
			_ = first.Signal(unix.SIGKILL) // no program may find the node's file writable
			return err
		}
		return nil
	})
}

// enterDirOf moves the thread into the directory of an empty file, and returns the file's name there.
func enterDirOf(workDir int, file string) (string, error) {
	dirName, name := path.Split(file)
	dir, err := unix.Openat2(workDir, dirName+".", &unix.OpenHow{
		Flags: unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_MAGICLINKS,
	})
	if err != nil {
		return "", err
	}
	defer unix.Close(dir)
	var stat unix.Stat_t
	if err := unix.Fstatat(dir, name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return "", err
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFREG || stat.Size != 0 {
		return "", errors.New("another file has taken its place")
	}
	return name, unix.Fchdir(dir)
}
