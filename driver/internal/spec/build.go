package spec

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"

	"nereus/driver/internal/config"
	"nereus/driver/internal/engine"
)

// allocLabel makes Nomad's Docker driver take a container for one of its own, and remove it as dangling.
const allocLabel = "com.hashicorp.nomad.alloc_id"

// notInVariable is what Nomad replaces in a port's label to name its variable.
var notInVariable = regexp.MustCompile(`[^\w.]`)

// Build translates a task. An error names the field, and no retry can help.
func Build(task Task, at Placement, node Node) (Container, error) {
	c := Container{Spec: engine.Spec{
		Name:    at.Name,
		Image:   cmp.Or(at.ImageID, task.Config.Image),
		Labels:  map[string]string{},
		Runtime: task.Config.Runtime,
		Limits:  baseLimits(task.Resources, at),
	}}
	maps.Copy(c.Labels, task.Config.Labels)
	maps.Copy(c.Labels, at.Labels)

	problems := []error{c.setRuntime(task, node.Config)}
	if _, set := c.Labels[allocLabel]; set {
		problems = append(problems, fmt.Errorf("labels: %s would make Nomad's Docker driver remove the container", allocLabel))
	}
	if task.Config.Runner != nil {
		problems = append(problems, c.asRunner(task, at, node))
	} else {
		problems = append(problems, c.asPlain(task, at, node))
	}
	if err := errors.Join(problems...); err != nil {
		return Container{}, err
	}
	return c, nil
}

func (c *Container) setRuntime(task Task, plugin config.Plugin) error {
	if task.NvidiaGPU { // Nomad only names the GPU in a variable; it is this runtime that mounts it
		if c.Runtime != "" && c.Runtime != plugin.NvidiaRuntime {
			return fmt.Errorf("runtime: a task with a GPU needs %q, and not %q", plugin.NvidiaRuntime, c.Runtime)
		}
		c.Runtime = plugin.NvidiaRuntime
	}
	if c.Runtime != "" && !slices.Contains(plugin.AllowRuntimes, c.Runtime) {
		return fmt.Errorf("runtime: %q is not in the plugin's allow_runtimes %q", c.Runtime, plugin.AllowRuntimes)
	}
	return nil
}

func (c *Container) asPlain(task Task, at Placement, node Node) error {
	cfg := task.Config
	c.Entrypoint, c.Command = cfg.Entrypoint, cfg.Args
	if cfg.Command != "" {
		c.Command = slices.Concat([]string{cfg.Command}, cfg.Args)
	}
	env := map[string]string{}
	maps.Copy(env, task.Env)
	for label, port := range cfg.PortMap {
		env["NOMAD_PORT_"+notInVariable.ReplaceAllString(label, "_")] = strconv.Itoa(port)
	}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		c.Env = append(c.Env, name+"="+env[name])
	}
	c.User, c.WorkDir, c.Init, c.KeepLogs = task.User, cfg.WorkDir, cfg.Init, task.WantsLogs()
	c.Stdin, c.TTY, c.EngineDefaults = cfg.Interactive, cfg.TTY, true
	return errors.Join(
		c.setLimits(task, node.Cores),
		c.setPidsLimit(max(cfg.PidsLimit, 0), node.Config.PidsLimit),
		c.setSecurity(cfg, node.Config),
		c.setNamespaces(cfg, node.Config),
		c.setDevices(task, node.Config),
		c.setLogging(cfg.Logging, at.LogDriver, node.Config),
		c.setMounts(task, node.Config.Volumes),
		c.setNetwork(task, node),
	)
}

// WantsLogs says whether Nomad collects the task's output.
func (t Task) WantsLogs() bool {
	return t.StdoutPath != "" && t.StdoutPath != "/dev/null"
}
