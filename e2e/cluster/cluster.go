package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"

	nomad "github.com/hashicorp/nomad/api"
	"golang.org/x/sync/errgroup"

	"nereus/e2e/internal/install"
	"nereus/e2e/internal/sandbox"
)

// Cluster is a running cluster.
type Cluster struct {
	Dir          string // holds all its files, and is removed with it
	Servers      []*Server
	Nodes        []*Node
	Coordinators []*Coordinator
	Coordinator  *Coordinator  // the first; nil with NoCoordinator
	Balancer     *Balancer     // nil unless Balanced
	API          *nomad.Client // speaks to the first server, with every right
	DockerHost   string
	Engine       *Process // dockerd; nil if the cluster uses the user's
	Containerd   *Process

	options   Options
	access    nomadAccess
	processes []*Process
	proxies   []*proxy
	taken     []int // ports
}

// Start starts a cluster and waits until it is ready. It works only below [Enter], and for one cluster at a time.
func Start(options Options) (*Cluster, error) {
	if !sandbox.Inside() {
		return nil, errors.New("a cluster starts only in a sandbox: call cluster.Main from TestMain")
	}
	options.Servers, options.Nodes = cmp.Or(options.Servers, 1), cmp.Or(options.Nodes, 1)
	options.Coordinators = cmp.Or(options.Coordinators, 1)
	options.Programs = cmp.Or(options.Programs, Binary(""))
	c := &Cluster{Dir: sandbox.Dir(), options: options}
	if err := os.Mkdir(c.path("plugins"), 0o755); err != nil {
		return nil, fmt.Errorf("a sandbox holds one cluster, so use cluster.Run for another: %w", err)
	}
	if err := c.start(); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *Cluster) start() error {
	for _, configure := range []func() error{c.configureEngine, c.configureServers, c.configureCoordinators, c.configureBalancer, c.configureNodes} {
		if err := configure(); err != nil {
			return err
		}
	}
	var foundations errgroup.Group
	foundations.Go(c.startEngine)
	foundations.Go(c.startServers)
	if err := foundations.Wait(); err != nil {
		return err
	}
	if err := StartAll(append(c.CoordinatorProcesses(), c.Agents()...)...); err != nil || c.Balancer == nil {
		return err
	}
	return c.Balancer.Start()
}

// StartAll starts the processes together and waits until each serves.
func StartAll(processes ...*Process) error {
	var group errgroup.Group
	for _, p := range processes {
		group.Go(p.Start)
	}
	return group.Wait()
}

// StopAll signals the processes together and waits until each has ended.
func StopAll(signal syscall.Signal, processes ...*Process) error {
	var group errgroup.Group
	for _, p := range processes {
		group.Go(func() error { return p.Stop(signal) })
	}
	return group.Wait()
}

// Close kills the daemons. Files, and the containers of its own engine, go with the sandbox.
func (c *Cluster) Close() error {
	var err error
	if c.Engine == nil {
		err = c.leaveEngine()
	}
	err = errors.Join(err, StopAll(syscall.SIGKILL, c.processes...))
	for _, p := range c.proxies {
		p.close()
	}
	return err
}

// Env returns the variables that point the nomad, docker and nereus commands at this cluster.
func (c *Cluster) Env() []string {
	env := append(c.access.env(c.Servers[0].HTTP, c.access.rootToken), "DOCKER_HOST="+c.DockerHost)
	if c.Coordinator != nil {
		env = append(env, "NEREUS_ADDR="+c.Entrance().Address(), "NEREUS_TOKEN="+c.Coordinator.Token)
	}
	return env
}

// Command prepares a program to run with [Cluster.Env].
func (c *Cluster) Command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Env = append(cleanEnv(), c.Env()...)
	return cmd
}

// Nomad runs Nomad's command line and returns its trimmed standard output. An error carries all that it printed.
func (c *Cluster) Nomad(args ...string) (string, error) {
	return install.Output(c.Command(NomadProgram(), args...))
}

// Docker runs Docker's command line, as [Cluster.Nomad] does Nomad's.
func (c *Cluster) Docker(args ...string) (string, error) {
	cmd := exec.Command("docker", args...)
	cmd.Env = append(cleanEnv(), "DOCKER_HOST="+c.DockerHost)
	return install.Output(cmd)
}

func (c *Cluster) path(elements ...string) string {
	return filepath.Join(append([]string{c.Dir}, elements...)...)
}

// freePort returns the first port from the preferred one on that nobody uses. Ports below the ephemeral range stay
// free while their daemon restarts.
func (c *Cluster) freePort(preferred int) int {
	port := preferred
	for ; port < 65535; port++ {
		if slices.Contains(c.taken, port) {
			continue
		}
		if listener, err := net.Listen("tcp", loopback(port)); err == nil {
			listener.Close()
			break
		}
	}
	c.taken = append(c.taken, port)
	return port
}

func loopback(port int) string { return fmt.Sprintf("127.0.0.1:%d", port) }
