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

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/e2e/internal/install"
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
	return use(ctx, c)
}
