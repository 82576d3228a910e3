package spec

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"

	"nereus/driver/internal/config"
	"nereus/driver/internal/engine"
)

func (c *Container) setSecurity(task config.Task, plugin config.Plugin) error {
	if task.Privileged && !plugin.AllowPrivileged {
		return errors.New("privileged: needs allow_privileged = true in the plugin's configuration")
	}
	add, drop, err := capabilities(config.CapNames(task.CapAdd), config.CapNames(task.CapDrop), config.CapNames(plugin.AllowCaps))
	c.Security = engine.Security{
		Privileged: task.Privileged, CapAdd: add, CapDrop: drop,
		Options: task.SecurityOpt, ReadonlyRoot: task.ReadonlyRootfs, Sysctls: task.Sysctl,
	}
	return err
}

// capabilities lists what a task keeps, so that the result does not depend on the engine's own default.
func capabilities(add, drop, allowed []string) (engineAdd, engineDrop []string, err error) {
	covers := func(set []string, name string) bool {
		return slices.Contains(set, name) || slices.Contains(set, config.AllCaps)
	}
	for _, name := range add {
		if !covers(allowed, name) {
			return nil, nil, fmt.Errorf("cap_add: %s is not in the plugin's allow_caps", name)
		}
	}
	if slices.Contains(add, config.AllCaps) {
		return []string{config.AllCaps}, drop, nil
	}
	kept := slices.DeleteFunc(config.DockerCaps(), func(name string) bool {
		return !covers(allowed, name) || covers(drop, name)
	})
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(kept, add)))), []string{config.AllCaps}, nil
}

// checkConsent checks a value against the patterns of one of the plugin's settings. Whoever may run a privileged task can do
// all that these settings guard, so that consent covers them.
func checkConsent(field, value, setting string, patterns []string, plugin config.Plugin) error {
	matches := func(pattern string) bool {
		matched, _ := path.Match(pattern, value) // the configuration has no malformed one
		return matched
	}
	if plugin.AllowPrivileged || slices.ContainsFunc(patterns, matches) {
		return nil
	}
	return fmt.Errorf("%s: %q is not in the plugin's %s %q", field, value, setting, patterns)
}

func (c *Container) setNamespaces(task config.Task, plugin config.Plugin) error {
	c.Namespaces = engine.Namespaces{PID: task.PIDMode, IPC: task.IPCMode, User: task.UserNSMode}
	check := func(kind, mode string, allowed []string, harmless ...string) error {
		if mode == "" || slices.Contains(harmless, mode) {
			return nil
		}
		return checkConsent(kind+"_mode", mode, "allowed_modes."+kind, allowed, plugin)
	}
	return errors.Join(
		check("pid", task.PIDMode, plugin.AllowedModes.PID),
		check("ipc", task.IPCMode, plugin.AllowedModes.IPC, "none", "private", "shareable"),
		check("userns", task.UserNSMode, plugin.AllowedModes.UserNS),
	)
}

// setDevices needs no consent for those from Nomad's device plugins, which the operator has installed.
func (c *Container) setDevices(task Task, plugin config.Plugin) error {
	var problems []error
	for _, d := range task.Config.Devices {
		host := path.Clean(d.HostPath)
		problems = append(problems, checkConsent("devices.host_path", host, "allow_devices", plugin.AllowDevices, plugin))
		c.Devices = append(c.Devices, engine.Device{HostPath: host, TaskPath: cmp.Or(d.ContainerPath, host), Permissions: cmp.Or(d.Permissions, "rwm")})
	}
	c.Devices = append(c.Devices, task.Devices...)
	return errors.Join(problems...)
}

// setLogging needs consent because a log driver runs inside the engine, as root and on the node's network.
func (c *Container) setLogging(asked config.Logging, engineDefault string, plugin config.Plugin) error {
	driver := cmp.Or(asked.Type, asked.Driver)
	if driver == "" && len(asked.Config) == 0 {
		return nil
	}
	c.Logging = engine.Logging{Driver: cmp.Or(driver, engineDefault), Options: asked.Config}
	return checkConsent("logging.type", c.Logging.Driver, "allow_log_drivers", plugin.AllowLogDrivers, plugin)
}
