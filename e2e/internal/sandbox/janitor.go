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

const nomadCgroupSuffix = "-nomad"

// runJanitor waits until the sandbox's owner is done or dead, and then cleans up.
func runJanitor() error {
	_, _ = io.Copy(io.Discard, os.Stdin) // an error means the same as the end
	var err error
	// After a kill the kernel is still ending the sandbox's processes, and their cgroups are busy.
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		if err = errors.Join(removeCgroups(), os.RemoveAll(Dir())); err == nil {
			break
		}
	}
	return err
}

func removeCgroups() error {
	hierarchies, _ := filepath.Glob(cgroupRoot + "/*") // the pattern is valid
	var failures []error
	for _, hierarchy := range append(hierarchies, cgroupRoot) {
		own := filepath.Join(hierarchy, Cgroup())
		for _, dir := range slices.Backward(append(folders(own), folders(own+nomadCgroupSuffix)...)) {
			failures = append(failures, syscall.Rmdir(dir))
		}
	}
	return errors.Join(failures...)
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
