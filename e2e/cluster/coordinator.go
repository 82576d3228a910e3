package cluster

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"nereus/coordinator/client"
	"nereus/e2e/internal/install"
)

const settingsFile = "coordinators.yaml"

// Coordinator is `nereus serve`.
type Coordinator struct {
	*Process
	URL         string // scheme, host and port
	Token       string
	Client      *client.Client
	LinkAddress string
	Nomad       *Gate // its way to Nomad's HTTP API; nil unless Cuttable

	listen  string
	linksMu sync.Mutex
	links   map[*Node]*Gate // guarded by linksMu
}

func (c *Cluster) configureCoordinators() error {
	if c.options.NoCoordinator {
		return nil
	}
	for range c.options.Coordinators {
		if _, err := c.AddCoordinator(); err != nil {
			return err
		}
	}
	if c.Coordinator = c.Coordinators[0]; c.options.Settings != "" {
		return c.WriteSettings(c.options.Settings)
	}
	return nil
}

// WriteSettings replaces the file of a cluster that has [Options.Settings]. The next start or reload reads it.
func (c *Cluster) WriteSettings(yaml string) error {
	return os.WriteFile(c.path(settingsFile), []byte(yaml), 0o600)
}

// AddCoordinator prepares one more, with the cluster's options. It is not started, and neither the balancer nor, before
// [Cluster.Dial], a driver knows it.
func (c *Cluster) AddCoordinator() (*Coordinator, error) {
	listen := loopback(c.freePort(7200))
	co := &Coordinator{URL: "http://" + listen, Token: c.options.Token, LinkAddress: loopback(c.freePort(7201)), listen: listen, links: map[*Node]*Gate{}}
	co.Client = client.New(co.URL, co.Token)
	if c.options.Cuttable {
		co.Nomad = newGate()
	}
	var servers []string
	for _, s := range c.Servers {
		servers = append(servers, s.HTTP)
	}
	nomadAddress, err := c.through(route{co.Nomad}, servers...)
	if err != nil {
		return nil, err
	}
	name, file := "coordinator", c.path("nereus")
	if len(c.Coordinators) > 0 {
		name = fmt.Sprint(name, len(c.Coordinators)+1)
		file = c.path(name, "nereus")
	}
	co.Process = c.newProcess(name, co.ready, file, "serve")
	co.Env = append(co.Env, "NEREUS_LISTEN="+listen, "NEREUS_LINK_LISTEN="+co.LinkAddress, "NEREUS_LINK_SECRET="+LinkSecret, "NEREUS_TOKEN="+co.Token)
	co.Env = append(co.Env, c.access.env(nomadAddress, c.access.coordinatorToken)...)
	// The local images are in no registry, and a pull would ask a public one for their names.
	co.Env = append(co.Env, "NEREUS_PULL_ON_PUT=false")
	co.Env = append(co.Env, "NEREUS_STORE_DIR="+c.path("store")) // one for all coordinators
	if !c.options.Balanced {
		co.Env = append(co.Env, "NEREUS_SHUTDOWN_DELAY=0s") // it only gives a balancer the time to notice
	}
	if c.options.Settings != "" {
		co.Env = append(co.Env, "NEREUS_CONFIG="+c.path(settingsFile))
	}
	co.Env = append(co.Env, c.options.CoordinatorEnv...)
	c.Coordinators = append(c.Coordinators, co)

	program := filepath.Join(c.options.Programs, "nereus")
	if c.options.Crashpoints {
		program = filepath.Join(Root(), ".cache", "nereus-crashpoints")
	}
	return co, co.Install(program)
}

// CoordinatorProcesses returns every coordinator's, for [StopAll] and [StartAll].
func (c *Cluster) CoordinatorProcesses() (processes []*Process) {
	for _, co := range c.Coordinators {
		processes = append(processes, co.Process)
	}
	return processes
}

// Install replaces the coordinator's file. The next start or reload runs the new one.
func (co *Coordinator) Install(program string) error {
	return install.Run("install", "-D", program, co.Args[0])
}

// Link returns the gate between this coordinator and one node. It has an effect only if the cluster is Cuttable.
func (co *Coordinator) Link(n *Node) *Gate {
	co.linksMu.Lock()
	defer co.linksMu.Unlock()
	if co.links[n] == nil {
		co.links[n] = newGate()
	}
	return co.links[n]
}

// Reload sends SIGHUP and waits until a successor answers. The first process stays and passes signals on, so the
// Process still stands for the coordinator.
func (co *Coordinator) Reload() error {
	predecessor, err := co.status()
	if err != nil {
		return err
	}
	if err := co.Signal(syscall.SIGHUP); err != nil {
		return err
	}
	return repeat(func() error {
		answering, err := co.status()
		if err == nil && answering.Instance == predecessor.Instance {
			return fmt.Errorf("%s has no successor:\n%s", co.Name, tail(co.Log(), 20))
		}
		return err
	})
}

// AwaitPredecessors waits until every process that a reload has replaced has finished its work.
func (c *Cluster) AwaitPredecessors() error {
	return repeat(func() error {
		for _, co := range c.Coordinators {
			status, err := co.status()
			if err != nil {
				return err
			}
			if len(status.Coordinators) != len(c.Coordinators) {
				return fmt.Errorf("%s knows %d coordinators, not %d", co.Name, len(status.Coordinators), len(c.Coordinators))
			}
		}
		return nil
	})
}
