package direct

import (
	"errors"
	"fmt"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"nereus/driver/internal/rootfs"
	"nereus/driver/internal/sandbox"
)

// viewPlace is a folder that every container has, and that its supervisor can spare for a moment.
const viewPlace = "/sys"

// Bind mounts a file of the node, read-only, over an empty one in the container. A relative path starts at the working
// directory. The mount ends with the container.
//
// The path is looked up twice, so the container must not have run a program yet.
func (c *container) Bind(source *os.File, target string) error {
	first := c.firstProcess()
	if first == nil {
		return sandbox.ErrNotRunning
	}
	// With the file itself, all the steps that have it could signal to each other by locks, and hold each other up by a lease.
	view, err := rootfs.MountView(path.Dir(source.Name()), c.bundle.path(rootDir))
	if err != nil {
		return err
	}
	defer view.Close()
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
		if err := attach(view, viewPlace); err != nil {
			return err
		}
		mount, err := takeFile(view, path.Base(source.Name()))
		if err != nil {
			_ = first.Signal(unix.SIGKILL) // no program may find the node's other files
			return err
		}
		defer mount.Close()
		name, err := enterDirOf(int(workDir.Fd()), target)
		if err != nil {
			return err
		}
		if err := attach(mount, name); err != nil {
			return err
		}
		return unix.Mount("", name, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY|unix.MS_NOSUID|unix.MS_NODEV, "")
	})
}

// takeFile returns a detached mount of one file of a view, and unmounts the view. Before Linux 6.15, that has to be attached
// in the thread's namespace for this.
func takeFile(view *os.File, name string) (*os.File, error) {
	if err := view.Chdir(); err != nil {
		return nil, err
	}
	mount, err := cloneMount(name)
	if err != nil {
		return nil, err
	}
	if err := unix.Unmount(".", unix.MNT_DETACH); err != nil {
		return nil, errors.Join(err, mount.Close())
	}
	return mount, nil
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
