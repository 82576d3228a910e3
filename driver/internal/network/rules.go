package network

import (
	"fmt"
	"net/netip"
	"strings"
)

// closedRanges are the IPv4 ranges that runners must not reach: private, shared, link-local and special ones.
const closedRanges = "0.0.0.0/8, 10.0.0.0/8, 100.64.0.0/10, 127.0.0.0/8, 169.254.0.0/16, 172.16.0.0/12, " +
	"192.0.0.0/24, 192.168.0.0/16, 198.18.0.0/15, 224.0.0.0/3"

// ruleTemplate replaces the table in one transaction. Its chains come before Docker's, and an accept in them only hands
// the packet on to those. A connection that was redirected to a container is one to a port that the node publishes.
const ruleTemplate = `table inet BRIDGE
delete table inet BRIDGE
table inet BRIDGE {
	chain input {
		type filter hook input priority -10
		iifname "BRIDGE" jump to_node
	}
	chain forward {
		type filter hook forward priority -10
		iifname "BRIDGE" jump beyond_node
	}
	chain exceptions {
EXCEPTIONS	}
	chain refuse {
		meta l4proto tcp reject with tcp reset
		reject with icmpx type admin-prohibited
	}
	chain to_node {
		ct direction reply accept
		jump exceptions
		goto refuse
	}
	chain beyond_node {
		oifname "PREFIX*" drop
		ct direction reply accept
		jump exceptions
		meta nfproto ipv6 drop
		ct status dnat goto refuse
		ip daddr { CLOSED } goto refuse
	}
}
`

// rules returns the firewall of a runners' bridge, as input for nft.
func rules(bridge string, allowed []netip.Prefix, resolvers []netip.Addr) string {
	var exceptions strings.Builder
	for _, prefix := range allowed {
		if prefix.Addr().Is4() {
			fmt.Fprintf(&exceptions, "\t\tip daddr %s accept\n", prefix.Masked())
		}
	}
	for _, resolver := range resolvers {
		if resolver.Is4() && !resolver.IsLoopback() { // the engine asks those on loopback on a runner's behalf
			fmt.Fprintf(&exceptions, "\t\tip daddr %s meta l4proto { tcp, udp } th dport 53 accept\n", resolver)
		}
	}
	return strings.NewReplacer(
		"BRIDGE", bridge, "PREFIX", bridgePrefix, "CLOSED", closedRanges, "EXCEPTIONS", exceptions.String(),
	).Replace(ruleTemplate)
}

// nameservers returns those that a resolv.conf lists.
func nameservers(resolvConf string) []netip.Addr {
	var servers []netip.Addr
	for line := range strings.Lines(resolvConf) {
		if words := strings.Fields(line); len(words) > 1 && words[0] == "nameserver" {
			if address, err := netip.ParseAddr(words[1]); err == nil {
				servers = append(servers, address)
			}
		}
	}
	return servers
}
