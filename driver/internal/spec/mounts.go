package spec

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"nereus/driver/internal/allocdir"
	"nereus/driver/internal/config"
	"nereus/driver/internal/engine"
)

const needsVolumes = "needs volumes { enabled = true } in the plugin's configuration"

// propagations maps Nomad's words to Docker's.
var propagations = map[string]string{"": "rprivate", "private": "rprivate", "host-to-task": "rslave", "bidirectional": "rshared"}

func (c *Container) setMounts(task Task, consent config.Volumes) error {
	label := consent.SELinuxLabel
	c.bind(task, filepath.Join(string(task.AllocDir), "alloc"), "/alloc", label)
	c.bind(task, filepath.Join(task.Dir(), "local"), "/local", label)
	c.bind(task, filepath.Join(task.Dir(), "secrets"), "/secrets", label)

	var problems []error
	for _, volume := range task.Config.Volumes {
		problems = append(problems, c.addVolume(volume, task, consent))
	}
	for _, m := range task.Config.Mounts {
		problems = append(problems, c.addMount("mount", m, task, consent))
	}
	for _, m := range task.Config.MountList {
		problems = append(problems, c.addMount("mounts", m, task, consent))
	}
	for _, m := range task.Mounts {
		c.addNomadMount(m, task)
	}
	for _, m := range c.AllocMounts {
		if below, exposed := pathBelow(m.Source, task.AllocDir.Logs()); exposed && !m.ReadOnly && !c.hasMountAt(path.Join(m.Target, below)) {
			c.bind(task, task.AllocDir.Logs(), path.Join(m.Target, below), label)
		}
	}
	return errors.Join(problems...)
}

// pathBelow returns the way from a folder down to a path, if there is one.
func pathBelow(folder, target string) (string, bool) {
	below, err := filepath.Rel(folder, target)
	return below, err == nil && filepath.IsLocal(below)
}

// noteMount records a mount whose source is in the allocation's folder, and returns whether it must be read-only.
//
// Nomad's log collector and the driver open files in the folder of logs as root, so no task may change that folder. A
// mount of it is read-only, and setMounts covers it with such a mount wherever it shows inside another.
func (c *Container) noteMount(task Task, source, target string, readOnly bool) bool {
	if !task.AllocDir.Contains(source) {
		return readOnly
	}
	_, inLogs := pathBelow(task.AllocDir.Logs(), source)
	c.AllocMounts = append(c.AllocMounts, AllocMount{source, target, readOnly || inLogs})
	return readOnly || inLogs
}

// ExposesLogs says whether a mount would let its task change the folder of logs, if nothing covered that.
func (m AllocMount) ExposesLogs(dir allocdir.Dir) bool {
	_, above := pathBelow(m.Source, dir.Logs())
	_, inside := pathBelow(dir.Logs(), m.Source)
	return !m.ReadOnly && (above || inside)
}

func (c *Container) bind(task Task, source, target string, options ...string) {
	readOnly := slices.Contains(options, "ro")
	if c.noteMount(task, source, target, readOnly) && !readOnly {
		options = append(slices.DeleteFunc(options, func(option string) bool { return option == "rw" }), "ro")
	}
	bind := source + ":" + target
	if options = slices.DeleteFunc(options, func(option string) bool { return option == "" }); len(options) > 0 {
		bind += ":" + strings.Join(options, ",")
	}
	c.Binds = append(c.Binds, bind)
}

func (c *Container) addVolume(volume string, task Task, consent config.Volumes) error {
	parts := strings.Split(volume, ":")
	if len(parts) < 2 || len(parts) > 3 || !path.IsAbs(parts[1]) {
		return fmt.Errorf("volumes: %q must have the form source:/target or source:/target:options", volume)
	}
	source, err := hostPath("volumes", parts[0], task, consent)
	options := strings.Split(strings.Join(parts[2:], ""), ",")
	c.bind(task, source, parts[1], append(options, consent.SELinuxLabel)...)
	return err
}

func (c *Container) addMount(field string, m config.Mount, task Task, consent config.Volumes) (err error) {
	mount := engine.Mount{Type: cmp.Or(m.Type, "volume"), Source: m.Source, Target: m.Target, ReadOnly: m.Readonly}
	switch mount.Type {
	case "bind":
		mount.Source, err = hostPath(field+".source", m.Source, task, consent)
		mount.ReadOnly = c.noteMount(task, mount.Source, m.Target, m.Readonly)
		mount.Propagation = m.Bind.Propagation
	case "tmpfs":
		mount.SizeBytes, mount.Mode = m.Tmpfs.Size, os.FileMode(m.Tmpfs.Mode)
	default:
		if !consent.Enabled {
			return fmt.Errorf("%s.type: the volume at %s %s", field, m.Target, needsVolumes)
		}
		mount.NoCopy, mount.Labels = m.Volume.NoCopy, m.Volume.Labels
		mount.Driver, mount.DriverOptions = m.Volume.Driver.Name, m.Volume.Driver.Options
	}
	c.Mounts = append(c.Mounts, mount)
	return err
}

// addNomadMount needs no consent: the operator gave it by declaring the volume.
func (c *Container) addNomadMount(m Mount, task Task) {
	access := "rw"
	if m.ReadOnly {
		access = "ro"
	}
	c.bind(task, m.HostPath, m.TaskPath, access, propagations[m.Propagation], m.SELinuxLabel)
}

// hostPath resolves a mount's source, which may be relative to the task's folder.
func hostPath(field, source string, task Task, consent config.Volumes) (string, error) {
	resolved := filepath.Clean(source)
	if !filepath.IsAbs(source) {
		resolved = filepath.Join(task.Dir(), source)
	}
	if !consent.Enabled && !task.AllocDir.Contains(resolved) {
		return "", fmt.Errorf("%s: %q is outside the allocation's folder, which %s", field, source, needsVolumes)
	}
	return resolved, nil
}

// mountFile mounts a file that the driver writes, unless the task mounts its own there.
func (c *Container) mountFile(task Task, dir, target, content string, readOnly bool) {
	if c.hasMountAt(target) {
		return
	}
	source := filepath.Join(dir, path.Base(target))
	c.Files = append(c.Files, File{source, content})
	c.bindFile(task, source, target, readOnly)
}

func (c *Container) bindFile(task Task, source, target string, readOnly bool) {
	c.Mounts = append(c.Mounts, engine.Mount{Type: "bind", Source: source, Target: target, ReadOnly: c.noteMount(task, source, target, readOnly)})
}

func (c *Container) hasMountAt(target string) bool {
	return slices.ContainsFunc(c.Mounts, func(m engine.Mount) bool { return m.Target == target }) ||
		slices.ContainsFunc(c.Binds, func(bind string) bool { return strings.Contains(bind+":", ":"+target+":") })
}
