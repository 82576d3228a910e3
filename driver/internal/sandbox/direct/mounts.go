package direct

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// What a runtime needs of the host, beside its own file and what it mounts: these folders, and all mounts below those.
var (
	neededFolders = []string{"/dev", "/tmp"}
	neededTrees   = []string{"/proc", "/sys", "/etc", "/usr", "/bin", "/lib", "/lib64", "/nix"}
)

// onSpareThread does work that changes its thread's mount namespace. The thread ends afterwards.
func onSpareThread(work func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == os.Getpid() { // the main thread cannot end, and /proc/self shows its namespace
			defer runtime.UnlockOSThread()
			result <- onSpareThread(work)
			return
		}
		err := unix.Unshare(unix.CLONE_FS)
		if err == nil {
			err = work()
		}
		result <- err
	}()
	return <-result
}

// dropMountsBut keeps neededTrees, and the mounts on the way to those paths.
func dropMountsBut(paths []string) error {
	paths = slices.Concat(paths, neededTrees)
	for _, path := range slices.Clone(paths) {
		if resolved, err := filepath.EvalSymlinks(path); err == nil {
			paths = append(paths, resolved)
		} else if resolved, err := filepath.EvalSymlinks(filepath.Dir(path)); err == nil { // a folder that is yet to be made
			paths = append(paths, resolved)
		}
	}
	table, err := os.Open("/proc/thread-self/mountinfo")
	if err != nil {
		return err
	}
	defer table.Close()
	unneeded, err := mountinfo.GetMountsFromReader(table, func(mount *mountinfo.Info) (skip, stop bool) {
		return slices.ContainsFunc(paths, func(path string) bool { return isWithin(path, mount.Mountpoint) }) ||
			slices.ContainsFunc(neededTrees, func(tree string) bool { return isWithin(mount.Mountpoint, tree) }), false
	})
	for _, mount := range unneeded {
		_ = unix.Unmount(mount.Mountpoint, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW) // fails if it went with the one above it
	}
	return err
}

func isWithin(path, dir string) bool { return dir == "/" || strings.HasPrefix(path+"/", dir+"/") }

// hideHierarchy mounts the other hierarchies of cgroups anew. Unmounting one would leave its folder, which crun would
// then fill.
func hideHierarchy(hidden string) error {
	top := filepath.Dir(hidden)
	entries, err := os.ReadDir(top)
	if err != nil {
		return err
	}
	var restore []func() error
	for _, entry := range entries {
		path := filepath.Join(top, entry.Name())
		if target, err := os.Readlink(path); err == nil {
			restore = append(restore, func() error { return os.Symlink(target, path) })
		} else if entry.IsDir() && path != hidden {
			hierarchy, err := cloneMount(path)
			if err != nil {
				return err
			}
			defer hierarchy.Close()
			restore = append(restore, func() error { return errors.Join(os.Mkdir(path, 0o755), attach(hierarchy, path)) })
		}
	}
	err = errors.Join(unix.Unmount(top, unix.MNT_DETACH), unix.Mount("tmpfs", top, "tmpfs", 0, "mode=755"))
	for _, step := range restore {
		if err == nil {
			err = step()
		}
	}
	return err
}

// cloneMount returns a detached bind mount of a folder or a file.
func cloneMount(dir string) (*os.File, error) {
	fd, err := unix.OpenTree(unix.AT_FDCWD, dir, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return nil, &os.PathError{Op: "bind", Path: dir, Err: err}
	}
	return os.NewFile(uintptr(fd), dir), nil
}

func attach(mount *os.File, target string) error {
	if err := unix.MoveMount(int(mount.Fd()), "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
		return &os.PathError{Op: "mount", Path: target, Err: err}
	}
	return nil
}

func bindReadOnly(path string) error {
	if err := unix.Mount(path, path, "", unix.MS_BIND, ""); err != nil {
		return err
	}
	return unix.Mount("", path, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, "")
}
