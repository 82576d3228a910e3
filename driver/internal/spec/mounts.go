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

	"nereus/driver/internal/config"
	"nereus/driver/internal/engine"
)

const needsVolumes = "needs volumes { enabled = true } in the plugin's configuration"

// propagations maps Nomad's words to Docker's.
var propagations = map[string]string{"": "rprivate", "private": "rprivate", "host-to-task": "rslave", "bidirectional": "rshared"}

func (c *Container) setMounts(task Task, consent config.Volumes) error {
	c.bind(filepath.Join(task.AllocDir, "alloc"), "/alloc", consent.SELinuxLabel)
	c.bind(filepath.Join(task.Dir(), "local"), "/local", consent.SELinuxLabel)
	c.bind(filepath.Join(task.Dir(), "secrets"), "/secrets", consent.SELinuxLabel)

	var problems []error
	for _, volume := range task.Config.Volumes {
		problems = append(problems, c.addVolume(volume, task, consent))
	}
	for _, m := range task.Config.Mounts {
		problems = append(problems, c.addMount(m, task, consent))
	}
	for _, m := range task.Mounts {
		c.addNomadMount(m)
	}
	return errors.Join(problems...)
}

func (c *Container) bind(source, target string, options ...string) {
	bind := source + ":" + target
	if options = slices.DeleteFunc(options, func(option string) bool { return option == "" }); len(options) > 0 {
		bind += ":" + strings.Join(options, ",")
	}
	c.Binds = append(c.Binds, bind)
}

func (c *Container) addVolume(volume string, task Task, consent config.Volumes) error {
	parts := strings.Split(volume, ":")
	if len(parts) < 2 || len(parts) > 3 || parts[0] == "" || !path.IsAbs(parts[1]) {
		return fmt.Errorf("volumes: %q must have the form source:/target or source:/target:options", volume)
	}
	source, err := c.hostPath("volumes", parts[0], task, consent)
	c.bind(source, parts[1], append(parts[2:], consent.SELinuxLabel)...)
	return err
}

func (c *Container) addMount(m config.Mount, task Task, consent config.Volumes) (err error) {
	mount := engine.Mount{Type: cmp.Or(m.Type, "volume"), Source: m.Source, Target: m.Target, ReadOnly: m.Readonly}
	switch mount.Type {
	case "bind":
		mount.Source, err = c.hostPath("mount.source", m.Source, task, consent)
		mount.Propagation = m.Bind.Propagation
	case "tmpfs":
		mount.SizeBytes, mount.Mode = m.Tmpfs.Size, os.FileMode(m.Tmpfs.Mode)
	default:
		if !consent.Enabled {
			return fmt.Errorf("mount.type: the volume at %s %s", m.Target, needsVolumes)
		}
		mount.NoCopy, mount.Labels = m.Volume.NoCopy, m.Volume.Labels
		mount.Driver, mount.DriverOptions = m.Volume.Driver.Name, m.Volume.Driver.Options
	}
	c.Mounts = append(c.Mounts, mount)
	return err
}

// addNomadMount needs no consent: the operator gave it by declaring the volume.
func (c *Container) addNomadMount(m Mount) {
	access := "rw"
	if m.ReadOnly {
		access = "ro"
	}
	c.bind(m.HostPath, m.TaskPath, access, propagations[m.Propagation], m.SELinuxLabel)
}

// hostPath resolves a mount's source, which may be relative to the task's folder.
func (c *Container) hostPath(field, source string, task Task, consent config.Volumes) (string, error) {
	resolved := filepath.Clean(source)
	if !filepath.IsAbs(source) {
		resolved = filepath.Join(task.Dir(), source)
	}
	if consent.Enabled {
		return resolved, nil
	}
	if inside, err := filepath.Rel(task.AllocDir, resolved); err != nil || !filepath.IsLocal(inside) {
		return "", fmt.Errorf("%s: %q is outside the allocation's folder, which %s", field, source, needsVolumes)
	}
	c.Confined = append(c.Confined, resolved)
	return resolved, nil
}

// provide mounts a file that the driver writes, unless the task mounts its own there.
func (c *Container) provide(task Task, target, content string, readOnly bool) {
	taken := slices.ContainsFunc(c.Mounts, func(m engine.Mount) bool { return m.Target == target }) ||
		slices.ContainsFunc(c.Binds, func(bind string) bool { return strings.Contains(bind+":", ":"+target+":") })
	if taken {
		return
	}
	source := filepath.Join(task.Dir(), path.Base(target))
	c.Files = append(c.Files, File{source, content})
	c.Mounts = append(c.Mounts, engine.Mount{Type: "bind", Source: source, Target: target, ReadOnly: readOnly})
}
