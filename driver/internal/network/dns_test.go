package network

import (
	"testing"

	"github.com/stretchr/testify/require"

	"nereus/driver/internal/engine"
)

func TestResolvConfIsReadAsTheResolverReadsIt(t *testing.T) {
	got := parseResolvConf("domain old.test\n# search no.test\nnameserver 192.0.2.1\nsearch a.test b.test\r\noptions edns0\noptions ndots:2\nsearch\n")
	require.Equal(t, engine.DNS{Servers: []string{"192.0.2.1"}, Searches: []string{"a.test", "b.test"}, Options: []string{"edns0", "ndots:2"}}, got)
}

func TestOnlyTheStubAloneGivesWayToItsServers(t *testing.T) {
	const stub, upstream = "nameserver 127.0.0.53\n", "nameserver 192.0.2.1\n"
	require.Equal(t, []string{"192.0.2.1"}, reachableDNS(stub, upstream).Servers)
	require.Equal(t, []string{"127.0.0.53"}, reachableDNS(stub, "").Servers)
	require.Equal(t, []string{"127.0.0.53", "192.0.2.2"}, reachableDNS(stub+"nameserver 192.0.2.2\n", upstream).Servers)
}
