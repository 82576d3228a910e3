package network

import (
	"net/netip"
	"os"
	"slices"
	"strings"

	"nereus/driver/internal/engine"
)

// resolvConfs returns the node's resolv.conf, and the one that systemd's stub resolver itself uses. Either may be absent.
func resolvConfs() (own, behindStub string) {
	first, _ := os.ReadFile("/etc/resolv.conf")
	second, _ := os.ReadFile("/run/systemd/resolve/resolv.conf")
	return string(first), string(second)
}

// NodeDNS returns the node's resolv.conf, or the one behind it if that names only the stub, which no other network namespace can reach.
func NodeDNS() engine.DNS { return reachableDNS(resolvConfs()) }

func reachableDNS(own, behindStub string) engine.DNS {
	dns := parseResolvConf(own)
	if behindStub != "" && slices.Equal(dns.Servers, []string{"127.0.0.53"}) {
		return parseResolvConf(behindStub)
	}
	return dns
}

// nodeResolvers returns the servers of both files, since Docker may pass queries to either's.
func nodeResolvers() []netip.Addr {
	own, behindStub := resolvConfs()
	return slices.Concat(nameservers(own), nameservers(behindStub))
}

func parseResolvConf(content string) (dns engine.DNS) {
	for _, server := range nameservers(content) {
		dns.Servers = append(dns.Servers, server.String())
	}
	for line := range strings.Lines(content) {
		switch words := strings.Fields(line); {
		case len(words) < 2:
		case words[0] == "search", words[0] == "domain": // the last one counts
			dns.Searches = words[1:]
		case words[0] == "options":
			dns.Options = append(dns.Options, words[1:]...)
		}
	}
	return dns
}
