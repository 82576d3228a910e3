package sandbox

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"
)

// runJanitor waits until the sandbox's owner is done or dead, and then cleans up.
func runJanitor() error {
	_, _ = io.Copy(io.Discard, os.Stdin) // an error means the same as the end
	var err error
	// After a kill the kernel is still ending the sandbox's processes, and their cgroups are busy.
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		if err = errors.Join(removeCgroups(), removeDir()); err == nil {
			break
		}
	}
	return err
}

func removeCgroups() error {
	all, err := hierarchies()
	for _, h := range all {
		err = errors.Join(err, RemoveCgroup(h.own))
	}
	return err
}

// RemoveCgroup removes a cgroup's folder, if it exists, and those below it.
func RemoveCgroup(root string) (err error) {
	for _, dir := range slices.Backward(folders(root)) {
		err = errors.Join(err, syscall.Rmdir(dir))
	}
	return err
}

// removeDir unmounts first, so that it never deletes through a mount that an open sandbox has left.
func removeDir() error {
	mounts, err := mountsBelow(Dir())
	for _, m := range slices.Backward(mounts) {
		err = errors.Join(err, syscall.Unmount(m.point, syscall.MNT_DETACH))
	}
	if err != nil {
		return err
	}
	return os.RemoveAll(Dir())
}

// folders lists root and the folders below it, parents first.
func folders(root string) (found []string) {
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			found = append(found, path)
		}
		return nil
	})
	return found
}
