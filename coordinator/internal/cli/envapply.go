package cli

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"nereus/coordinator/client"
	"nereus/shared/retry"
)

const (
	pollInterval = 200 * time.Millisecond
	// problemTolerance is how long a pool may show a problem without filling further. The problem may be left over from
	// the environment's earlier version, or be a lack of room that is over a moment later.
	problemTolerance = 3 * time.Second
)

// newEnvironment has CodeOcean's default limits.
var newEnvironment = client.EnvironmentSpec{PrewarmingPoolSize: 1, CPULimit: 20, MemoryLimit: 256}

func (a *app) envApplyCommand() *cobra.Command {
	given, timeout := newEnvironment, seconds(600)
	var noWait bool
	cmd := &cobra.Command{
		Use:   "apply ID",
		Short: "Create or change an environment, and watch its pool fill",
		Long: `Create or change an environment, and watch its pool fill. What no flag names stays as it is.

The exit code is 1 if the pool cannot fill. The environment is stored even so, and fills once it can.`,
		Example:           "  nereus env apply 1 --image python:3.13 --pool 5 --memory 512",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completing(environmentIDs),
		RunE: a.connected(func(cmd *cobra.Command, api *client.Client, args []string) error {
			id, err := parseEnvironmentID(args[0])
			if err != nil {
				return err
			}
			if err := a.putEnvironment(cmd, api, id, given); err != nil {
				return err
			}
			environment, err := api.Environment(cmd.Context(), id)
			if err == nil && !noWait {
				environment, err = a.watchPool(cmd.Context(), api, environment, timeout.duration())
			}
			if err != nil {
				return err
			}
			return a.print(environment, func(t *text) { renderEnvironments(t, []client.Environment{environment}) })
		}),
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&given.Image, "image", "", "container image")
	flags.IntVar(&given.PrewarmingPoolSize, "pool", given.PrewarmingPoolSize, "idle runners to keep")
	flags.IntVar(&given.MaxPoolSize, "max-pool", 0, "size to which the pool may grow under demand; 0 for a fixed size")
	flags.IntVar(&given.MemoryLimit, "memory", given.MemoryLimit, "memory limit in MB")
	flags.IntVar(&given.CPULimit, "cpu", given.CPULimit, "CPU weight in MHz")
	given.ProcessLimit = flags.Int("processes", 0, "limit on processes and threads; 0 for the operator's default")
	given.DiskLimit = flags.Int("disk", 0, "disk limit in MB; 0 for the operator's default")
	given.User = flags.String("user", "", `the image's unprivileged account; empty for "user"`)
	flags.BoolVar(&given.NetworkAccess, "network", false, "let runners reach the outside")
	flags.IntSliceVar(&given.ExposedPorts, "port", nil, "port to expose")
	flags.StringVar(&given.Runtime, "runtime", "", "the Docker engine's runtime, such as runsc; empty for its default")
	flags.BoolVar(&noWait, "no-wait", false, "return once the environment is stored")
	flags.Var(&timeout, "timeout", "how long to watch the pool")
	return cmd
}

func (a *app) putEnvironment(cmd *cobra.Command, api *client.Client, id int, given client.EnvironmentSpec) error {
	spec := given
	switch present, err := api.Environment(cmd.Context(), id); {
	case err == nil:
		spec = withFlags(present.EnvironmentSpec, given, cmd.Flags())
	case client.StatusOf(err) != http.StatusNotFound:
		return err
	case given.Image == "":
		return fmt.Errorf("environment %d is new and needs --image", id)
	}
	created, err := api.PutEnvironment(cmd.Context(), id, spec)
	if err != nil {
		return err
	}
	if created {
		a.notef("environment %d created", id)
	} else {
		a.notef("environment %d updated", id)
	}
	return nil
}

// withFlags returns a stored spec with the given values of those flags that the user has set.
func withFlags(spec, given client.EnvironmentSpec, flags *pflag.FlagSet) client.EnvironmentSpec {
	if flags.Changed("network") && !given.NetworkAccess {
		spec.ExposedPorts = nil
	}
	// The coordinator keeps these if they are left out, and would refuse one that a lowered ceiling has passed.
	spec.ProcessLimit, spec.DiskLimit = nil, nil
	for name, take := range map[string]func(){
		"image":     func() { spec.Image = given.Image },
		"pool":      func() { spec.PrewarmingPoolSize = given.PrewarmingPoolSize },
		"max-pool":  func() { spec.MaxPoolSize = given.MaxPoolSize },
		"memory":    func() { spec.MemoryLimit = given.MemoryLimit },
		"cpu":       func() { spec.CPULimit = given.CPULimit },
		"processes": func() { spec.ProcessLimit = given.ProcessLimit },
		"disk":      func() { spec.DiskLimit = given.DiskLimit },
		"user":      func() { spec.User = given.User },
		"network":   func() { spec.NetworkAccess = given.NetworkAccess },
		"port":      func() { spec.ExposedPorts = given.ExposedPorts },
		"runtime":   func() { spec.Runtime = given.Runtime },
	} {
		if flags.Changed(name) {
			take()
		}
	}
	if !flags.Changed("max-pool") {
		spec.MaxPoolSize = client.KeptMaxPoolSize(spec.MaxPoolSize, spec.PrewarmingPoolSize)
	}
	return spec
}

// watchPool prints each change of a pool until it is full or stuck.
func (a *app) watchPool(ctx context.Context, api *client.Client, e client.Environment, timeout time.Duration) (client.Environment, error) {
	began := time.Now()
	shown, mostIdle, lastProgress := "", 0, began
	for {
		progress := fmt.Sprintf("%d of %d idle, %d starting", e.Pool.Idle, e.PrewarmingPoolSize, e.Pool.Starting)
		if progress != shown {
			a.notef("%5.1fs  %s", time.Since(began).Seconds(), progress)
			shown = progress
		}
		if e.Pool.Problem == "" || e.Pool.Idle > mostIdle {
			mostIdle, lastProgress = max(mostIdle, e.Pool.Idle), time.Now()
		}
		switch {
		case e.Pool.Idle >= e.PrewarmingPoolSize:
			return e, nil
		case time.Since(lastProgress) > problemTolerance:
			return e, errors.New("the pool cannot fill: " + e.Pool.Problem)
		case time.Since(began) > timeout:
			return e, fmt.Errorf("the pool is not full after %s; `nereus doctor` may say why", timeout)
		}
		err := retry.Wait(ctx, pollInterval)
		if err == nil {
			e, err = api.Environment(ctx, e.ID)
		}
		if err != nil {
			return e, err
		}
	}
}
