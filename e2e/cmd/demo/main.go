// Command demo starts a one-node cluster and shows four programs ending for four reasons. With -dev it leaves the
// cluster running until Ctrl-C.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/e2e/internal/install"
	"nereus/shared/retry"
)

const pythonEnvironment = 1

func main() {
	dev := flag.Bool("dev", false, "leave the cluster running until Ctrl-C")
	flag.Parse()
	cluster.Enter(cluster.Setup{UsersEngine: true})

	use := demonstrate
	if *dev {
		use = serve
	}
	if err := withCluster(use); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func withCluster(use func(context.Context, *cluster.Cluster) error) (err error) {
	// With SIGPIPE caught too, a reader that leaves early cannot prevent the clean-up.
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	defer stop()
	install.Say("Starting Nomad with the driver, and the coordinator")
	c, err := cluster.Start(cluster.Options{Token: os.Getenv("NEREUS_TOKEN")})
	if err != nil {
		return err
	}
	defer func() {
		install.Say("Cleaning up")
		err = errors.Join(err, c.Close())
	}()
	if c.Engine == nil {
		install.Say("Using your Docker engine at %s, which keeps the images nereus-local/*", c.DockerHost)
	} else {
		install.Say("No Docker engine runs here: using a private one, which has no route to the outside")
	}
	install.Say("Creating environment %d: Python, 64 MB, a pool of 2", pythonEnvironment)
	spec := client.EnvironmentSpec{Image: cluster.ImageDebian, PrewarmingPoolSize: 2, CPULimit: 20, MemoryLimit: 64}
	if _, err := c.Coordinator.Client.PutEnvironment(ctx, pythonEnvironment, spec); err != nil {
		return fmt.Errorf("create the environment: %w", err)
	}
	if err := saySandbox(ctx, c.Coordinator.Client); err != nil {
		return err
	}
	return use(ctx, c)
}

// saySandbox waits for the node's driver to link.
func saySandbox(ctx context.Context, api *client.Client) error {
	const patience, pause = time.Minute, 50 * time.Millisecond
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for ; ; _ = retry.Wait(ctx, pause) {
		status, err := api.Status(ctx)
		if err != nil {
			return fmt.Errorf("wait for the driver to name its sandbox: %w", err)
		}
		if len(status.Nodes) > 0 && status.Nodes[0].Sandbox != "" {
			install.Say("Runners get the sandbox %s", status.Nodes[0].DescribeSandbox())
			if cause := status.Nodes[0].SandboxCause; cause != "" {
				install.Say("That is not the fastest one: %s", cause)
			}
			return nil
		}
	}
}
