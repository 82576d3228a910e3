package sandbox

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

const cgroupRoot = "/sys/fs/cgroup"

// hierarchy is one mounted tree of cgroups. Version 1 has one per controller, version 2 a single one.
type hierarchy struct {
	mount
	own string // the folder of the sandbox's cgroup
}

// unified reports whether this is version 2 as the machine's only hierarchy.
func (h hierarchy) unified() bool { return h.point == cgroupRoot }

// hierarchies places the sandbox below the caller's cgroup, so that the caller's limits hold. Version 2 gives no
// controllers to the children of a cgroup that has processes, so there it is at the top.
func hierarchies() ([]hierarchy, error) {
	memberships, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	mounts, err := mountsBelow(cgroupRoot)
	var found []hierarchy
	for _, m := range mounts {
		if !strings.HasPrefix(m.kind, "cgroup") {
			continue
		}
		parent := m.point
		for line := range strings.Lines(string(memberships)) {
			fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
			controller, _, _ := strings.Cut(fields[1], ",")
			if slices.Contains(strings.Split(m.options, ","), controller) && exists(m.point+fields[2]) {
				parent = m.point + fields[2]
			}
		}
		found = append(found, hierarchy{m, filepath.Join(parent, filepath.Base(Dir()))})
	}
	return found, err
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// isolateCgroups makes the sandbox's cgroups the root of all that this thread and its children see.
func isolateCgroups() error {
	all, err := hierarchies()
	if err != nil {
		return err
	}
	for _, h := range all {
		if err := errors.Join(h.create(), join(h.own)); err != nil {
			return err
		}
	}
	if err := syscall.Unshare(syscall.CLONE_NEWCGROUP); err != nil {
		return fmt.Errorf("make a cgroup namespace: %w", err)
	}
	for _, h := range all {
		if err := h.remount(); err != nil {
			return fmt.Errorf("mount %s anew: %w", h.point, err)
		}
	}
	return nil
}

func (h hierarchy) create() error {
	if err := os.Mkdir(h.own, 0o755); err != nil {
		return err
	}
	parent := filepath.Dir(h.own)
	switch {
	case h.unified():
		return delegate(parent)
	case exists(h.own + "/cpuset.cpus"):
		return errors.Join(inherit(parent, h.own, "cpuset.cpus"), inherit(parent, h.own, "cpuset.mems"))
	case exists(h.own + "/cpu.shares"):
		// A cluster is many processes, and would otherwise weigh as one against its neighbours.
		return os.WriteFile(h.own+"/cpu.shares", []byte("8192"), 0)
	}
	return nil
}

func (h hierarchy) remount() error {
	if err := syscall.Unmount(h.point, syscall.MNT_DETACH); err != nil {
		return err
	}
	options := slices.DeleteFunc(strings.Split(h.options, ","), func(option string) bool {
		return strings.HasPrefix(option, "release_agent=") // refused in a namespace
	})
	if err := syscall.Mount(h.kind, h.point, h.kind, 0, strings.Join(options, ",")); err != nil || !h.unified() {
		return err
	}
	leaf := filepath.Join(h.point, "init")
	return errors.Join(os.Mkdir(leaf, 0o755), join(leaf), delegate(h.point))
}

func join(dir string) error { return os.WriteFile(dir+"/cgroup.procs", []byte("0"), 0) }

func inherit(parent, child, file string) error {
	value, err := os.ReadFile(filepath.Join(parent, file))
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(child, file), value, 0)
}

// delegate gives a version 2 cgroup's controllers to its children.
func delegate(dir string) error {
	controllers, err := os.ReadFile(dir + "/cgroup.controllers")
	for name := range strings.FieldsSeq(string(controllers)) {
		err = errors.Join(err, os.WriteFile(dir+"/cgroup.subtree_control", []byte("+"+name), 0))
	}
	return err
}

// hideNomadCgroup covers the cgroup in which every Nomad client of a machine partitions the cores with the sandbox's.
func hideNomadCgroup() error {
	if err := mountAt(cgroupRoot, "", "", syscall.MS_REC|syscall.MS_PRIVATE); err != nil {
		return err
	}
	all, err := hierarchies()
	for _, h := range all {
		var fixed string
		switch {
		case h.unified():
			fixed = "nomad.slice"
		case filepath.Base(h.point) == "cpuset":
			fixed = "nomad"
		default:
			continue
		}
		err = errors.Join(err, h.create(), mountAt(filepath.Join(h.point, fixed), h.own, "", syscall.MS_BIND))
	}
	return err
}
