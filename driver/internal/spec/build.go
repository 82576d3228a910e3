package spec

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"nereus/driver/internal/engine"
)

// allocLabel makes Nomad's Docker driver take a container for one of its own, and remove it as dangling.
const allocLabel = "com.hashicorp.nomad.alloc_id"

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

	problems := []error{checkRuntime(c.Runtime, node.Config.AllowRuntimes)}
	if _, set := c.Labels[allocLabel]; set {
		problems = append(problems, fmt.Errorf("labels: %s would make Nomad's Docker driver remove the container", allocLabel))
	}
	if task.Config.Runner != nil {
		problems = append(problems, c.asRunner(task, at, node))
	} else {
		problems = append(problems, c.asPlain(task, node))
	}
	if err := errors.Join(problems...); err != nil {
		return Container{}, err
	}
	return c, nil
}

func checkRuntime(runtime string, allowed []string) error {
	if runtime != "" && !slices.Contains(allowed, runtime) {
		return fmt.Errorf("runtime: %q is not in the plugin's allow_runtimes %q", runtime, allowed)
	}
	return nil
}

func (c *Container) asPlain(task Task, node Node) error {
	cfg := task.Config
	c.Entrypoint, c.Command = cfg.Entrypoint, cfg.Args
	if cfg.Command != "" {
		c.Command = slices.Concat([]string{cfg.Command}, cfg.Args)
	}
	for _, name := range slices.Sorted(maps.Keys(task.Env)) {
		c.Env = append(c.Env, name+"="+task.Env[name])
	}
	c.User, c.WorkDir, c.Init, c.KeepLogs = task.User, cfg.WorkDir, cfg.Init, task.WantsLogs()
	c.Devices = task.Devices
	return errors.Join(
		c.setLimits(task, node.Cores),
		c.setPidsLimit(cfg.PidsLimit, node.Config.PidsLimit),
		c.setSecurity(cfg, node.Config),
		c.setMounts(task, node.Config.Volumes),
		c.setNetwork(task),
	)
}

// WantsLogs says whether Nomad collects the task's output.
func (t Task) WantsLogs() bool {
	return t.StdoutPath != "" && t.StdoutPath != "/dev/null"
}
