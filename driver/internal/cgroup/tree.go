// Package cgroup gives each task a cgroup that stays until the driver removes it, and reads from it what the kernel did
// about the task's memory.
//
// A direct sandbox runs in that group itself. For a container of Docker's it is the parent, because the container's own
// cgroup vanishes within milliseconds of its last process, before Docker reports the exit.
package cgroup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// Mount is where Linux distributions mount the cgroup file systems.
const Mount = "/sys/fs/cgroup"

// Tree is the cgroup of one driver, which holds the groups of its tasks.
type Tree struct {
	mount   string
	name    string
	unified bool
	systemd bool
	direct  bool
}

// directPrefix starts the name of a direct sandbox's group.
const directPrefix = "direct_"

// NewTree returns the tree of the driver with that id. With systemd, which must match the engine's cgroup driver, its
// groups are slices.
func NewTree(mount, driverID string, systemd bool) Tree {
	_, err := os.Stat(filepath.Join(mount, "cgroup.controllers"))
	return Tree{mount: mount, name: "nereus_" + driverID[:min(len(driverID), 12)], unified: err == nil, systemd: systemd}
}

// NewDirectTree returns the groups of a driver's direct sandboxes. They are no slices even under systemd, which would
// cost two of its jobs for each runner. It leaves a tree alone that it has not made.
func NewDirectTree(mount, driverID string) Tree {
	tree := NewTree(mount, driverID, false)
	tree.direct = true
	return tree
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
	key := strings.ReplaceAll(taskID, "-", "_")
	if t.direct {
		key = directPrefix + key
	}
	return &Group{tree: t, key: key}
}

// Tasks returns the ids of the tasks that have a group.
func (t Tree) Tasks() []string {
	var ids []string
	for _, name := range t.groupNames() {
		if key, direct := strings.CutPrefix(name, directPrefix); direct == t.direct {
			key = strings.TrimSuffix(strings.TrimPrefix(key, t.name+"-"), ".slice")
			ids = append(ids, strings.ReplaceAll(key, "_", "-"))
		}
	}
	return ids
}

func (t Tree) groupNames() (names []string) {
	entries, _ := os.ReadDir(t.dir("memory")) // missing until the first task
	for _, entry := range entries {
		if entry.IsDir() {
			names = append(names, entry.Name())
		}
	}
	return names
}

// RemoveIfEmpty removes the tree unless it holds a task. No task may be starting.
func (t Tree) RemoveIfEmpty(ctx context.Context) error {
	switch {
	case len(t.groupNames()) > 0:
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

// everyDir returns a folder of the tree in every hierarchy, since the runtime makes it in each.
func (t Tree) everyDir(name string) (dirs []string, err error) {
	if t.unified {
		return []string{filepath.Join(t.dir(""), name)}, nil
	}
	hierarchies, err := os.ReadDir(t.mount)
	for _, hierarchy := range hierarchies {
		if hierarchy.IsDir() {
			dirs = append(dirs, filepath.Join(t.dir(hierarchy.Name()), name))
		}
	}
	return dirs, err
}

func (t Tree) removeDirs(name string) error {
	dirs, failed := t.everyDir(name)
	for _, dir := range dirs {
		if err := syscall.Rmdir(dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
			failed = errors.Join(failed, fmt.Errorf("remove the cgroup %s: %w", dir, err))
		}
	}
	return failed
}
