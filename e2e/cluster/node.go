package cluster

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"nereus/e2e/internal/images"
	"nereus/e2e/internal/install"
)

const driverFile = "nomad-driver-nereus"

// Node is a Nomad client with its driver.
type Node struct {
	Name       string
	ID         string // Nomad's
	Agent      *Process
	ConfigPath string // the agent's configuration, which a test may edit before a restart
	DriverDir  string // the driver's data_dir
	Link, RPC  *Gate  // nil unless Cuttable; Link carries its links to all coordinators

	program   string
	addresses string // the line of its configuration that names the coordinators
}

const nodeConfig = `plugin_dir = %q
ports { http = %d }
advertise {
  http = "127.0.0.1"
  rpc  = "127.0.0.1"
  serf = "127.0.0.1"
}
client {
  enabled           = true
  servers           = [%s]
  network_interface = "lo"
  cni_path          = "/usr/lib/cni"
  min_dynamic_port  = %d
  max_dynamic_port  = %d

  # Many runners fit, and a full disk or many finished allocations do not make Nomad collect early.
  cpu_total_compute        = 20000
  gc_max_allocs            = 1000
  gc_disk_usage_threshold  = 99
  gc_inode_usage_threshold = 99

  options {
    "driver.allowlist"     = %q
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
  }
}
`

const pluginConfig = `plugin "nomad-driver-nereus" {
  config {
    endpoint = %q
    data_dir = %q
%s
%s
  }
}
`

const linkConfig = `    coordinator {
      %s
      secret  = %q
    }`

// The stock driver's sweep is off, because it would take the containers of the engine's other nodes for its own.
const stockDockerConfig = `plugin "docker" {
  config {
    endpoint    = %q
    infra_image = %q
    gc {
      image = false
      dangling_containers { enabled = false }
    }
%s
  }
}
`

func (c *Cluster) configureNodes() error {
	for i := range c.options.Nodes {
		if err := c.configureNode(i); err != nil {
			return err
		}
	}
	return nil
}

func (c *Cluster) configureNode(index int) error {
	name := fmt.Sprint("node", index+1)
	n := &Node{Name: name, ConfigPath: c.path(name + ".hcl"), DriverDir: c.path(name + "d"), program: c.path("plugins", name, driverFile)}
	if c.options.Cuttable {
		n.Link, n.RPC = newGate(), newGate()
	}
	drivers, plugins, err := c.configureDrivers(n)
	if err != nil {
		return err
	}
	var servers []string
	for _, s := range c.Servers {
		servers = append(servers, strconv.Quote(s.rpc))
	}
	httpPort, firstPort := c.freePort(4656), 22000+1000*index
	local, err := c.access.client(loopback(httpPort))
	if err != nil {
		return err
	}
	config := fmt.Sprintf(nodeConfig, filepath.Dir(n.program), httpPort, strings.Join(servers, ", "), firstPort, firstPort+999, strings.Join(drivers, ","))
	ready := func() error { return c.nodeReady(n, local, drivers) }
	n.Agent, err = c.newAgent(name, ready, config+plugins+c.access.agentConfig("client"), c.options.NodeHCL)
	c.Nodes = append(c.Nodes, n)
	return err
}

// configureDrivers returns the node's drivers and their plugin blocks.
func (c *Cluster) configureDrivers(n *Node) (drivers []string, config string, err error) {
	if c.options.StockDocker {
		drivers, config = []string{"docker"}, fmt.Sprintf(stockDockerConfig, c.DockerHost, images.Pause, c.options.StockDockerConfig)
	}
	if c.options.NoDriver {
		return drivers, config, nil
	}
	var link string
	if c.Coordinator != nil {
		if n.addresses, err = c.addressesLine(n, c.Coordinators); err != nil {
			return nil, "", err
		}
		link = fmt.Sprintf(linkConfig, n.addresses, LinkSecret)
	}
	config += fmt.Sprintf(pluginConfig, c.DockerHost, n.DriverDir, link, c.options.runnersBlock()+c.options.PluginConfig)
	// Each node has its own copy: that outlasts a rebuild, and tells the nodes' drivers apart.
	return append(drivers, "nereus"), config, n.Install(filepath.Join(c.options.Programs, driverFile))
}

// addressesLine names a single coordinator in the form that the released driver knows.
func (c *Cluster) addressesLine(n *Node, coordinators []*Coordinator) (string, error) {
	var addresses []string
	for _, co := range coordinators {
		address, err := c.through(route{n.Link, co.Link(n)}, co.LinkAddress)
		if err != nil {
			return "", err
		}
		addresses = append(addresses, strconv.Quote(address))
	}
	if len(addresses) == 1 {
		return "address = " + addresses[0], nil
	}
	return "addresses = [" + strings.Join(addresses, ", ") + "]", nil
}

// Dial has the node's driver link to these coordinators, from the agent's next start on.
func (c *Cluster) Dial(n *Node, coordinators ...*Coordinator) error {
	config, err := os.ReadFile(n.ConfigPath)
	if err != nil {
		return err
	}
	old := n.addresses
	if n.addresses, err = c.addressesLine(n, coordinators); err != nil {
		return err
	}
	return os.WriteFile(n.ConfigPath, []byte(strings.Replace(string(config), old, n.addresses, 1)), 0o600)
}

// Install replaces the driver's file. The agent's next start runs the new one.
func (n *Node) Install(driver string) error { return install.Run("install", "-D", driver, n.program) }

func (c *Cluster) nodeReady(n *Node, local *nomad.Client, drivers []string) error {
	if health, err := local.Agent().Health(); err != nil || health.Client == nil || !health.Client.Ok {
		return errors.Join(errors.New("the agent is not healthy"), err)
	}
	id, err := os.ReadFile(c.path(n.Name, "client", "client-id"))
	if err != nil {
		return err
	}
	if n.ID == "" {
		n.ID = string(id)
	}
	node, _, err := local.Nodes().Info(n.ID, &nomad.QueryOptions{AuthToken: c.access.rootToken})
	if err != nil {
		return err
	}
	if node.Status != nomad.NodeStatusReady {
		return fmt.Errorf("the node is %s", node.Status)
	}
	for _, name := range drivers {
		if driver := node.Drivers[name]; driver == nil || !driver.Healthy {
			return fmt.Errorf("driver %s is not healthy: %+v", name, driver)
		}
	}
	return nil
}

// DriverPID finds the node's driver process, which Nomad starts and restarts.
func (n *Node) DriverPID() (int, error) {
	for _, pid := range PIDs() {
		// The copiers of tasks' logs run the same file, under another name.
		if program, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid)); program == n.program && strings.HasPrefix(ProcFile(pid, "cmdline"), n.program) {
			return pid, nil
		}
	}
	return 0, fmt.Errorf("the driver of %s is not running", n.Name)
}

// Agents returns every node's agent, for [StopAll] and [StartAll].
func (c *Cluster) Agents() []*Process {
	var agents []*Process
	for _, n := range c.Nodes {
		agents = append(agents, n.Agent)
	}
	return agents
}

// Node returns the node with this name or Nomad id, or nil.
func (c *Cluster) Node(nameOrID string) *Node {
	for _, n := range c.Nodes {
		if n.Name == nameOrID || n.ID == nameOrID {
			return n
		}
	}
	return nil
}
