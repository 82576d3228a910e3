package hostile

import (
	"io"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/shared/verdict"
)

// greeter answers each connection to the exposed port.
const greeter = `exec python3 -c '
import socket
server = socket.create_server(("", 8000))
print("ready", flush=True)
while True: server.accept()[0].send(b"hello")'`

func networked() client.EnvironmentSpec {
	spec := defaults()
	spec.NetworkAccess, spec.ExposedPorts = true, []int{8000}
	return spec
}

func greetingAt(address string) string {
	conn, err := net.DialTimeout("tcp", address, patience)
	if err != nil {
		return ""
	}
	defer conn.Close()
	greeting, _ := io.ReadAll(conn)
	return string(greeting)
}

// portHolder returns the id of the container that publishes an address, if there is one.
func (r runner) portHolder(address string) string {
	for line := range strings.Lines(r.cluster.MustDocker(r.t, "ps", "--format", "{{.ID}} {{.Ports}}")) {
		if strings.Contains(line, address+"->") {
			return strings.Fields(line)[0]
		}
	}
	return ""
}

func TestAnExposedPortIsTheOnlyWayIn(t *testing.T) {
	inEachSandboxOf(t, networked(), func(t *testing.T, r runner) {
		r.start(client.Program{Command: greeter})
		record := r.record()
		published := record.MappedPorts[0].HostAddress
		require.Equal(t, "hello", greetingAt(published))
		connect := "timeout 2 bash -c 'cat </dev/tcp/" + r.output("hostname -I") + "/8000' || echo closed"
		require.Equal(t, "hello", r.output(connect))
		require.Equal(t, "closed", r.claim().output(connect))

		holder := r.portHolder(published)
		require.NotEmpty(t, holder)
		require.NoError(t, r.api.Release(r.ctx, r.id))
		cluster.Eventually(t, func(collect *assert.CollectT) {
			assert.NotContains(collect, r.cluster.MustDocker(t, "ps", "--all", "--quiet"), holder)
		})
		require.NotEqual(t, record.AllocationID, r.claim().record().AllocationID, "a slot with a network serves one runner")
	})
}

// Docker may give the address to another runner, so the first must not go on with it.
func TestARunnerEndsWithTheContainerThatHasItsAddress(t *testing.T) {
	inEachSandboxOf(t, networked(), func(t *testing.T, r runner) {
		r.cluster.MustDocker(t, "kill", r.portHolder(r.record().MappedPorts[0].HostAddress))
		require.Equal(t, verdict.KilledExternally, r.awaitEnding().Reason)
		cluster.Eventually(t, func(t *assert.CollectT) { assert.True(t, r.cluster.RunnerGone(r.id)) })
	})
}

func TestTheNetworksFilesCountTowardTheDiskLimit(t *testing.T) {
	inEachSandboxOf(t, networked(), func(t *testing.T, r runner) {
		result := r.exec(client.Program{Command: fillSlowly("/etc/hosts"), Privileged: true})
		require.Equal(t, verdict.Cancelled, result.Verdict.Reason)
		require.Contains(t, result.Verdict.Cause, "disk limit")
	})
}
