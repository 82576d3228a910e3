package cluster

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strconv"
	"strings"

	nomad "github.com/hashicorp/nomad/api"
)

// Server is a Nomad server.
type Server struct {
	*Process
	HTTP string        // host and port
	API  *nomad.Client // speaks to this server, with every right

	rpc string // as advertised
}

const agentConfig = `name       = %q
data_dir   = %q
bind_addr  = "127.0.0.1"
log_level  = "info"
disable_update_check = true
consul {
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
}
`

const serverConfig = `ports {
  http = %d
  rpc  = %d
  serf = %d
}
advertise {
  http = "127.0.0.1"
  rpc  = %q
  serf = "127.0.0.1"
}
server {
  enabled          = true
  bootstrap_expect = %d
  server_join {
    retry_join     = [%s]
    retry_interval = "1s"
  }
}
`

func (c *Cluster) configureServers() error {
	if err := c.createCertificates(); err != nil {
		return err
	}
	var peers []string
	for i := range c.options.Servers {
		httpPort, rpcPort, serfPort := c.freePort(4646), c.freePort(4646), c.freePort(4646)
		s := &Server{HTTP: loopback(httpPort), rpc: loopback(rpcPort)}
		var err error
		if c.options.Cuttable {
			// Clients learn this address from heartbeats, so all share it, and the proxy tells them apart.
			if s.rpc, err = c.newProxy(c.rpcRoute, s.rpc); err != nil {
				return err
			}
		}
		if s.API, err = c.access.client(s.HTTP); err != nil {
			return err
		}
		config := fmt.Sprintf(serverConfig, httpPort, rpcPort, serfPort, s.rpc, c.options.Servers, strings.Join(peers, ", "))
		s.Process, err = c.newAgent(fmt.Sprint("server", i+1), s.ready, config+c.access.agentConfig("server"), c.options.ServerHCL)
		if err != nil {
			return err
		}
		c.Servers = append(c.Servers, s)
		peers = append(peers, strconv.Quote(loopback(serfPort)))
	}
	c.API = c.Servers[0].API
	return nil
}

func (c *Cluster) newAgent(name string, ready func() error, config, extra string) (*Process, error) {
	base, overlay := c.path(name+".hcl"), c.path(name+"-extra.hcl")
	agent := c.newProcess(name, ready, NomadProgram(), "agent", "-config", base, "-config", overlay)
	agent.Env = append(agent.Env, "TMPDIR="+c.path("plugins")) // each plugin that is killed leaves a socket there
	return agent, errors.Join(
		os.WriteFile(base, []byte(fmt.Sprintf(agentConfig, name, c.path(name))+config), 0o600),
		// Nomad warns of a file that sets nothing.
		os.WriteFile(overlay, []byte("disable_update_check = true\n"+extra), 0o600),
	)
}

// ready waits for the keyring too: a client that registers before it exists tries again only after half a minute.
func (s *Server) ready() error {
	if leader, err := s.API.Status().Leader(); err != nil || leader == "" {
		return errors.Join(errors.New("no leader"), err)
	}
	var keyring struct{ Keys []struct{} }
	body, err := s.API.Raw().Response("/.well-known/jwks.json", nil)
	var refusal nomad.UnexpectedResponseError
	if errors.As(err, &refusal) && refusal.StatusCode() == http.StatusNotFound {
		return nil // older versions neither publish keys nor need them to register a client
	}
	if err != nil {
		return err
	}
	defer body.Close()
	if json.NewDecoder(body).Decode(&keyring) == nil && len(keyring.Keys) == 0 {
		return errors.New("the keyring is empty")
	}
	return nil
}

func (c *Cluster) startServers() error {
	var servers []*Process
	for _, s := range c.Servers {
		servers = append(servers, s.Process)
	}
	if err := StartAll(servers...); err != nil {
		return err
	}
	if err := c.bootstrapACLs(); err != nil {
		return err
	}
	return c.ConfigureScheduler(func(config *nomad.SchedulerConfiguration) {
		config.MemoryOversubscriptionEnabled = !c.options.NoOversubscription
	})
}

// ConfigureScheduler changes the scheduler's configuration.
func (c *Cluster) ConfigureScheduler(change func(*nomad.SchedulerConfiguration)) error {
	current, _, err := c.API.Operator().SchedulerGetConfiguration(nil)
	if err != nil {
		return fmt.Errorf("read the scheduler's configuration: %w", err)
	}
	change(current.SchedulerConfig)
	if _, _, err := c.API.Operator().SchedulerSetConfiguration(current.SchedulerConfig, nil); err != nil {
		return fmt.Errorf("write the scheduler's configuration: %w", err)
	}
	return nil
}

// Leader returns the server that leads, as far as a running server knows.
func (c *Cluster) Leader() (*Server, error) {
	for _, s := range c.Servers {
		if leader, err := s.API.Status().Leader(); err == nil && leader == s.rpc {
			return s, nil
		}
	}
	return nil, errors.New("no server leads")
}
