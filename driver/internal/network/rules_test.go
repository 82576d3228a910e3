package network

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestExceptions(t *testing.T) {
	resolvers := nameservers("# nameserver 10.9.9.9\nnameserver 127.0.0.53\nnameserver 10.0.0.2 # near\r\nnameserver ::2\nnameserver\n")
	got := rules("nereus-1", []netip.Prefix{netip.MustParsePrefix("10.1.2.3/16")}, resolvers)
	require.Contains(t, got, `	chain exceptions {
		ip daddr 10.1.0.0/16 accept
		ip daddr 10.0.0.2 meta l4proto { tcp, udp } th dport 53 accept
	}`)
}

func FuzzResolversAddOnlyTheirOwnRules(f *testing.F) {
	f.Add("nameserver 10.0.0.2\nnameserver fe80::1%};flush\nnameserver 1.2.3.4;accept")
	f.Fuzz(func(t *testing.T, resolvConf string) {
		for line := range strings.Lines(rules("b", nil, nameservers(resolvConf))) {
			if !strings.Contains(rules("b", nil, nil), line) {
				require.Regexp(t, `^\t\tip daddr [0-9.]+ meta l4proto \{ tcp, udp \} th dport 53 accept\n$`, line)
			}
		}
	})
}
