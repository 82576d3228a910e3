package spec

import (
	"errors"
	"fmt"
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
	kept := slices.DeleteFunc(config.DefaultCaps(), func(name string) bool {
		return !covers(allowed, name) || covers(drop, name)
	})
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(kept, add)))), []string{config.AllCaps}, nil
}
