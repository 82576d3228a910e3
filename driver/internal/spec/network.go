package spec

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"

	"nereus/driver/internal/engine"
)

// Joins begins the mode of a namespace that is another container's.
const Joins = "container:"

const (
	loopbackHosts  = "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n"
	multicastHosts = "fe00::0\tip6-localnet\nff00::0\tip6-mcastprefix\nff02::1\tip6-allnodes\nff02::2\tip6-allrouters\nff02::3\tip6-allhosts\n"
)

func (c *Container) setNetwork(task Task, node Node) (err error) {
	cfg := task.Config
	c.Network = engine.Network{Mode: cfg.NetworkMode, Hostname: cfg.Hostname, MACAddress: cfg.MACAddress, ExtraHosts: cfg.ExtraHosts}
	if task.GroupNetwork != nil && cfg.NetworkMode == "" {
		err = c.joinGroupNetwork(task)
	}
	c.setDNS(task, node)
	return errors.Join(err, c.setPorts(task))
}

// joinGroupNetwork puts the container into its group's namespace. Docker refuses settings for hosts with a shared
// namespace, so they go into a file, which the group's tasks share as well.
func (c *Container) joinGroupNetwork(task Task) error {
	group := task.GroupNetwork
	c.Network.Mode, c.Network.ExtraHosts = Joins+group.Container, nil
	if task.Config.Hostname != "" {
		return errors.New("hostname: in bridge mode, set it in the group's network block")
	}
	hosts := loopbackHosts + multicastHosts
	if group.Address != "" {
		hosts += group.Address + "\t" + group.Hostname + "\n"
	}
	for _, entry := range task.Config.ExtraHosts {
		name, address, _ := strings.Cut(entry, ":")
		if address == "host-gateway" {
			return fmt.Errorf("extra_hosts: in bridge mode, %q needs an IP address", entry)
		}
		hosts += address + "\t" + name + "\n"
	}
	if !c.hasMountAt("/etc/hosts") {
		// After a reboot the allocation has a new namespace with another address, and so needs a new file.
		source := filepath.Join(string(task.AllocDir), fmt.Sprintf("hosts-%.12s", group.Container))
		c.SharedFiles = append(c.SharedFiles, File{source, hosts})
		c.bindFile(task, source, "/etc/hosts", false)
	}
	return nil
}

// setDNS lets the group's dns block go before the task's fields. What either leaves out is the node's.
func (c *Container) setDNS(task Task, node Node) {
	dns := engine.DNS{Servers: task.Config.DNSServers, Searches: task.Config.DNSSearchDomains, Options: task.Config.DNSOptions}
	if task.DNS != nil {
		dns = *task.DNS
	} else if len(dns.Servers) == 0 || !strings.HasPrefix(c.Network.Mode, Joins) { // Docker refuses servers for a shared namespace
		c.Network.DNS = dns
		return
	}
	or := func(own, nodes []string) []string {
		if len(own) > 0 {
			return own
		}
		return nodes
	}
	merged := engine.DNS{
		Servers: or(dns.Servers, node.DNS.Servers), Searches: or(dns.Searches, node.DNS.Searches), Options: or(dns.Options, node.DNS.Options),
	}
	c.mountFile(task, task.Dir(), "/etc/resolv.conf", resolvConf(merged), true)
}

// setPorts publishes the group's ports that the task names, or else all those of its own network block.
func (c *Container) setPorts(task Task) (err error) {
	cfg, shared := task.Config, strings.HasPrefix(c.Network.Mode, Joins)
	var ports []engine.Port
	switch {
	case len(cfg.Ports) > 0 && shared: // Nomad publishes those of a group's namespace, whatever the task names
	case len(cfg.Ports) > 0:
		ports, err = namedPorts(task)
	case len(task.OwnPorts) > 0:
		for _, port := range task.OwnPorts {
			ports = append(ports, engine.Port{HostIP: port.HostIP, HostPort: port.HostPort, Container: cmp.Or(cfg.PortMap[port.Label], port.HostPort)})
		}
	case len(cfg.PortMap) > 0:
		err = errors.New("port_map: it maps only the ports of a network block in the task's resources; for the group's, use ports and their to")
	}
	if !shared && cfg.NetworkMode != "host" {
		c.Network.Ports = ports
	}
	return err
}

// namedPorts returns the group's ports that the task's configuration names, in that order.
func namedPorts(task Task) ([]engine.Port, error) {
	var ports []engine.Port
	for _, label := range task.Config.Ports {
		i := slices.IndexFunc(task.Ports, func(p Port) bool { return p.Label == label })
		if i < 0 {
			return nil, fmt.Errorf("ports: the group's network block has no port %q", label)
		}
		port := task.Ports[i]
		ports = append(ports, engine.Port{HostIP: port.HostIP, HostPort: port.HostPort, Container: port.Inside()})
	}
	return ports, nil
}

func resolvConf(dns engine.DNS) string {
	var file strings.Builder
	for _, server := range dns.Servers {
		fmt.Fprintln(&file, "nameserver", server)
	}
	if len(dns.Searches) > 0 {
		fmt.Fprintln(&file, "search", strings.Join(dns.Searches, " "))
	}
	if len(dns.Options) > 0 {
		fmt.Fprintln(&file, "options", strings.Join(dns.Options, " "))
	}
	return file.String()
}

func addressTexts(addresses []netip.Addr) []string {
	var texts []string
	for _, address := range addresses {
		texts = append(texts, address.String())
	}
	return texts
}
