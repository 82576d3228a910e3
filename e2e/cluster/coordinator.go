package cluster

import (
	"context"
	"path/filepath"
	"time"

	"nereus/coordinator/client"
	"nereus/e2e/internal/install"
)

// Coordinator is `nereus serve`.
type Coordinator struct {
	*Process
	URL         string // scheme, host and port
	Token       string
	Client      *client.Client
	LinkAddress string
	Nomad       *Gate // its way to Nomad's HTTP API; nil unless Cuttable
}

func (c *Cluster) configureCoordinator() error {
	if c.options.NoCoordinator {
		return nil
	}
	listen := loopback(c.freePort(7200))
	co := &Coordinator{URL: "http://" + listen, Token: c.options.Token, LinkAddress: loopback(c.freePort(7201))}
	co.Client = client.New(co.URL, co.Token)
	if c.options.Cuttable {
		co.Nomad = newGate()
	}
	var servers []string
	for _, s := range c.Servers {
		servers = append(servers, s.HTTP)
	}
	nomadAddress, err := c.through(co.Nomad, servers...)
	if err != nil {
		return err
	}
	co.Process = c.newProcess("coordinator", co.ready, c.path("nereus"), "serve")
	co.Env = append(co.Env, "NEREUS_LISTEN="+listen, "NEREUS_LINK_LISTEN="+co.LinkAddress, "NEREUS_LINK_SECRET="+LinkSecret, "NEREUS_TOKEN="+co.Token)
	co.Env = append(co.Env, c.access.env(nomadAddress, "")...)
	// The local images are in no registry, and a pull would ask a public one for their names.
	co.Env = append(co.Env, "NEREUS_PULL_ON_PUT=false")
	co.Env = append(co.Env, c.options.CoordinatorEnv...)
	c.Coordinator = co

	program := filepath.Join(c.options.Programs, "nereus")
	if c.options.Crashpoints {
		program = filepath.Join(Root(), ".cache", "nereus-crashpoints")
	}
	return co.Install(program)
}

// Install replaces the coordinator's file. The next start runs the new one.
func (co *Coordinator) Install(program string) error {
	return install.Run("install", program, co.Args[0])
}

func (co *Coordinator) ready() error {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	return co.Client.Ready(ctx)
}
