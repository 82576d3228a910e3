package spec

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"nereus/driver/internal/engine"
)

const loopbackHosts = "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n"

func (c *Container) setNetwork(task Task) (err error) {
	cfg := task.Config
	dns := task.DNS
	if len(cfg.DNSServers) > 0 {
		dns.Servers = addressTexts(cfg.DNSServers)
	}
	ports, err := publishedPorts(task)
	if task.GroupNetwork != nil && cfg.NetworkMode == "" {
		return errors.Join(err, c.joinGroupNetwork(task, dns))
	}
	c.Network = engine.Network{Mode: cfg.NetworkMode, Hostname: cfg.Hostname, DNS: dns, ExtraHosts: cfg.ExtraHosts}
	if cfg.NetworkMode != "host" && !strings.HasPrefix(cfg.NetworkMode, "container:") {
		c.Network.Ports = ports
	}
	return err
}

// joinGroupNetwork puts the container into its group's namespace, whose ports Nomad publishes. Docker refuses settings
// for hosts and DNS with a shared namespace, so they are mounted as files.
func (c *Container) joinGroupNetwork(task Task, dns engine.DNS) error {
	if task.Config.Hostname != "" {
		return errors.New("hostname: in bridge mode, set it in the group's network block")
	}
	c.Network = engine.Network{Mode: "container:" + task.GroupNetwork.Container}
	c.mountFile(task, task.Dir(), "/etc/hosts", hostsFile(*task.GroupNetwork, task.Config.ExtraHosts), false)
	if len(dns.Servers) > 0 {
		c.mountFile(task, task.Dir(), "/etc/resolv.conf", resolvConf(dns), true)
	}
	return nil
}

// publishedPorts returns the group's ports that the task's configuration names, in that order.
func publishedPorts(task Task) ([]engine.Port, error) {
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

func hostsFile(self GroupNetwork, extra []string) string {
	var file strings.Builder
	file.WriteString(loopbackHosts)
	if self.Address != "" {
		fmt.Fprintf(&file, "%s\t%s\n", self.Address, self.Hostname)
	}
	for _, entry := range extra {
		name, address, _ := strings.Cut(entry, ":")
		fmt.Fprintf(&file, "%s\t%s\n", address, name)
	}
	return file.String()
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
