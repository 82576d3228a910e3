package jobs

import (
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netns"
	"golang.org/x/net/dns/dnsmessage"
)

// The stand-in world is one more namespace inside the test's sandbox, which has no way out. Its "public" addresses come
// from a range for documentation.
const (
	nodeAddress      = "198.51.100.1"
	publicAddress    = "198.51.100.2"
	privateAddress   = "10.99.0.10"
	homeAddress      = "192.168.99.10"
	linkLocalAddress = "169.254.77.10"
	allowedAddress   = "10.77.0.10"
	privateResolver  = "10.99.0.53"
	loopbackResolver = "127.0.0.77"
	servicePort      = "8000"

	worldScript = `set -e
		ip netns add world
		ip link add uplink type veth peer name downlink netns world
		ip address add ` + nodeAddress + `/24 dev uplink
		ip link set uplink up
		ip route add default via ` + publicAddress + `
		ip -n world address add ` + publicAddress + `/24 dev downlink
		for address; do ip -n world address add $address/32 dev downlink; done
		ip -n world link set downlink up`
)

// startWorld opens servicePort on every address of the world and of the node, and starts both resolvers.
func startWorld(t *testing.T) {
	t.Helper()
	output, err := exec.Command("sh", "-c", worldScript, "sh",
		privateAddress, homeAddress, linkLocalAddress, allowedAddress, privateResolver).CombinedOutput()
	require.NoError(t, err, string(output))
	serve(t, loopbackResolver)

	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := netns.Get()
	require.NoError(t, err)
	defer home.Close()
	world, err := netns.GetFromName("world")
	require.NoError(t, err)
	defer world.Close()
	require.NoError(t, netns.Set(world))
	defer func() { require.NoError(t, netns.Set(home)) }()
	serve(t, privateResolver)
}

// serve opens its sockets in the calling thread's namespace. The kernel completes connections without an Accept.
func serve(t *testing.T, resolver string) {
	service, err := net.Listen("tcp4", ":"+servicePort)
	require.NoError(t, err)
	queries, err := net.ListenPacket("udp4", resolver+":53")
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = service.Close(), queries.Close() })
	go answerQueries(queries)
}

// answerQueries gives every name the public address.
func answerQueries(conn net.PacketConn) {
	for packet := make([]byte, 1500); ; {
		size, asker, err := conn.ReadFrom(packet)
		if err != nil {
			return
		}
		var message dnsmessage.Message
		if message.Unpack(packet[:size]) != nil || len(message.Questions) != 1 {
			continue
		}
		message.Response, message.RecursionAvailable = true, true
		if question := message.Questions[0]; question.Type == dnsmessage.TypeA {
			message.Answers = []dnsmessage.Resource{{
				Header: dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class},
				Body:   &dnsmessage.AResource{A: netip.MustParseAddr(publicAddress).As4()},
			}}
		}
		if answer, err := message.Pack(); err == nil {
			_, _ = conn.WriteTo(answer, asker)
		}
	}
}

func useResolver(t *testing.T, address string) {
	t.Helper()
	cover(t, "/etc/resolv.conf", "nameserver "+address+"\n")
}

// cover gives a file another content, in the sandbox's own mount namespace.
func cover(t *testing.T, path, content string) {
	t.Helper()
	file := filepath.Join(t.TempDir(), "content")
	require.NoError(t, os.WriteFile(file, []byte(content), 0o644))
	require.NoError(t, syscall.Mount(file, path, "", syscall.MS_BIND, ""))
	t.Cleanup(func() { require.NoError(t, syscall.Unmount(path, syscall.MNT_DETACH)) })
}
