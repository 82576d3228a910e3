// Package cgroup gives each task a parent cgroup, and reads from it what the kernel did about the task's memory.
//
// A container's own cgroup vanishes within milliseconds of its last process, before Docker reports the exit. The parent
// stays until the driver removes it.
package cgroup

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// Mount is where Linux distributions mount the cgroup file systems.
const Mount = "/sys/fs/cgroup"

// Tree is the cgroup of one driver, which holds the groups of its tasks.
type Tree struct {
	mount   string
	name    string
	unified bool
	systemd bool
}

// NewTree returns the tree of the driver with that id. With systemd, which must match the engine's cgroup driver, its
// groups are slices.
func NewTree(mount, driverID string, systemd bool) Tree {
	_, err := os.Stat(filepath.Join(mount, "cgroup.controllers"))
	return Tree{mount: mount, name: "nereus_" + driverID[:min(len(driverID), 12)], unified: err == nil, systemd: systemd}
}

// Version is "v1" or "v2".
func (t Tree) Version() string {
	if t.unified {
		return "v2"
	}
	return "v1"
}

// Group returns the group of a task, whether it exists or not.
func (t Tree) Group(taskID string) *Group {
	// A dash in the name of a slice would make another level.
	return &Group{tree: t, key: strings.ReplaceAll(taskID, "-", "_")}
}

// Tasks returns the ids of the tasks that have a group.
func (t Tree) Tasks() []string {
	entries, _ := os.ReadDir(t.dir("memory")) // missing until the first task
	var ids []string
	for _, entry := range entries {
		if entry.IsDir() {
			key := strings.TrimSuffix(strings.TrimPrefix(entry.Name(), t.name+"-"), ".slice")
			ids = append(ids, strings.ReplaceAll(key, "_", "-"))
		}
	}
	return ids
}

// RemoveIfEmpty removes the tree unless it holds a task. No task may be starting.
func (t Tree) RemoveIfEmpty(ctx context.Context) error {
	switch {
	case len(t.Tasks()) > 0:
		return nil
	case t.systemd:
		return stopSlice(ctx, t.name+".slice")
	default:
		return t.removeDirs("")
	}
}

// dir returns the tree's folder in the hierarchy of a controller.
func (t Tree) dir(controller string) string {
	if t.unified {
		controller = ""
	}
	if t.systemd {
		return filepath.Join(t.mount, controller, t.name+".slice")
	}
	return filepath.Join(t.mount, controller, t.name)
}

// removeDirs removes a folder of the tree from every hierarchy, since the runtime makes it in each.
func (t Tree) removeDirs(name string) error {
	dirs := []string{filepath.Join(t.dir(""), name)}
	if !t.unified {
		hierarchies, err := os.ReadDir(t.mount)
		if err != nil {
			return err
		}
		dirs = nil
		for _, hierarchy := range hierarchies {
			if hierarchy.IsDir() {
				dirs = append(dirs, filepath.Join(t.dir(hierarchy.Name()), name))
			}
		}
	}
	var failed error
	for _, dir := range dirs {
		if err := os.Remove(dir); !errors.Is(err, fs.ErrNotExist) {
			failed = errors.Join(failed, err)
		}
	}
	return failed
}
