package cli_test

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/e2e/internal/install"
	"nereus/e2e/internal/sandbox"
)

// certificates are the files that docs/operations.md has Nomad's command line make.
type certificates struct{ ca, cert, key string }

func certificatesIn(dir string) certificates {
	return certificates{filepath.Join(dir, "nomad-agent-ca.pem"), filepath.Join(dir, "global-server-nomad.pem"), filepath.Join(dir, "global-server-nomad-key.pem")}
}

func (c certificates) create(t *testing.T, step string) {
	t.Helper()
	cmd := exec.Command(cluster.NomadProgram(), strings.Fields("tls "+step)...)
	cmd.Dir = filepath.Dir(c.ca)
	_, err := install.Output(cmd)
	require.NoError(t, err)
}

// withOwnCoordinator gives test a cluster whose drivers dial a coordinator that the test has yet to start, over TLS.
func withOwnCoordinator(t *testing.T, options cluster.Options, test func(operator, certificates)) {
	t.Helper()
	files := certificatesIn(sandbox.Dir())
	options.NoCoordinator = true
	options.PluginConfig = fmt.Sprintf("coordinator {\n address = \"127.0.0.1:7201\"\n secret = %q\n ca_file = %q\n}", cluster.LinkSecret, files.ca)
	cluster.Run(t, options, func(c *cluster.Cluster) {
		files.create(t, "ca create")
		files.create(t, "cert create -server")
		test(operate(t, c).with("NEREUS_ADDR=https://127.0.0.1:7200", "NEREUS_TOKEN="+token, "NEREUS_CACERT="+files.ca), files)
	})
}

func TestServeRefusesToBeExposed(t *testing.T) {
	o := shared(t).with("NEREUS_TOKEN=", "NEREUS_LINK_SECRET=unused")
	o.MustNomad(t, "namespace", "apply", "exposed")
	o = o.with("NOMAD_NAMESPACE=exposed", "NEREUS_LISTEN=127.0.0.1:7310", "NEREUS_LINK_LISTEN=127.0.0.1:7311")
	for args, want := range map[string]string{
		"--listen 0.0.0.0:7310":                 "set NEREUS_TOKEN",
		"--link-listen :7311":                   "needs TLS",
		"--listen 127.0.0.1:7200":               "address already in use",
		"--tls-cert absent.pem --tls-key a.pem": "absent.pem",
		"--job-template absent.hcl":             "absent.hcl",
	} {
		r := o.try(strings.Fields("serve " + args)...)
		require.Equal(t, 1, r.code, args)
		require.Contains(t, r.stderr, want)
	}
	start(t, o.command("serve", "--listen", "0.0.0.0:7310", "--allow-unauthenticated")).prints("serving")
}

func TestABrokenTemplateIsNamedWithItsLine(t *testing.T) {
	o := shared(t).with("NOMAD_NAMESPACE=templated", "NEREUS_ADDR=http://127.0.0.1:7320", "NEREUS_LINK_SECRET=unused")
	o.MustNomad(t, "namespace", "apply", "templated")
	template := writeFile(t, filepath.Join(t.TempDir(), "template.hcl"), "job \"template\" {\n  priorty = 70\n}\n")
	start(t, o.command("serve", "--listen", "127.0.0.1:7320", "--link-listen", "127.0.0.1:7321", "--job-template", template)).prints("read Nomad's state")
	require.Regexp(t, `(?s)job template.*:2.*priorty`, o.try("env", "apply", "1", "--image", cluster.ImageBusybox).stderr)
}

// underSystemd passes a socket and listens for notices as systemd does, and adds those to the service's output.
func underSystemd(o operator, args ...string) *running {
	t := o.t
	socket, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 7200})
	require.NoError(t, err)
	defer socket.Close()
	file, err := socket.File()
	require.NoError(t, err)
	defer file.Close()
	notices, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: filepath.Join(o.Dir, "notify")})
	require.NoError(t, err)
	t.Cleanup(func() { notices.Close() })

	cmd := o.Command("sh", append([]string{"-c", `LISTEN_PID=$$ exec "$0" "$@"`, o.program}, args...)...)
	cmd.Env = append(cmd.Env, append(o.env, "LISTEN_FDS=1", "WATCHDOG_USEC=900000", "NOTIFY_SOCKET="+notices.LocalAddr().String())...)
	cmd.ExtraFiles = []*os.File{file}
	service := start(t, cmd)
	go func() { _, _ = io.Copy(service, notices) }() // ends with the socket
	return service
}

const poseidonFile = "\uFEFF" + `server:
  port: "7999"
  systemdsocketactivation: true
  templatejobfile: %s
  interactivestderr: true
  tls: {active: true, certfile: %s, keyfile: %s}
nomad:
  address: %s
  port: %s
logger: {level: TRACE, formatter: JSONFormatter}
`

func TestServeInPoseidonsPlace(t *testing.T) {
	t.Parallel()
	withOwnCoordinator(t, cluster.Options{Nodes: 2}, func(o operator, files certificates) {
		host, port, err := net.SplitHostPort(o.Servers[0].HTTP)
		require.NoError(t, err)
		content := fmt.Sprintf(poseidonFile, example("runner-template.nomad.hcl"), files.cert, files.key, host, port)
		file := writeFile(t, filepath.Join(o.Dir, "poseidon.yaml"), strings.ReplaceAll(content, "\n", "\r\n"))
		o.MustNomad(t, "node", "meta", "apply", "-node-id", o.Nodes[0].ID, "nereus=never")
		cluster.Eventually(t, func(t *assert.CollectT) { // the client tells its servers in batches
			meta, _ := o.Nomad("node", "status", "-t", "{{.Meta}}", o.Nodes[0].ID)
			assert.Contains(t, meta, "nereus:never")
		})
		server := o.with(
			"NOMAD_ADDR=http://127.0.0.1:1", "NEREUS_TOKEN=", "POSEIDON_SERVER_TOKEN="+token, "NEREUS_LINK_SECRET="+cluster.LinkSecret,
			"NEREUS_LINK_TLS_CERT="+files.cert, "NEREUS_LINK_TLS_KEY="+files.key,
		)
		service := underSystemd(server, "-config", file)
		service.prints("(?s)READY=1.*WATCHDOG=1")
		require.Equal(t, 1, strings.Count(service.output(), "server.interactivestderr has no meaning"))

		o.awaits(`(?s)node1 .* up for .*node2 .* up for `, "status")
		o.must("env", "apply", "1", "--image", cluster.ImageBusybox, "--pool", "3")
		checkTemplateIsHonoured(o)
		checkCertificateIsReloaded(t, files)
		checkShutdownLetsProgramsFinish(o, service)
		require.Regexp(t, `"@message":"runner claimed".*"alloc_id":"\w{8}-.*"runner_id":"1-`, service.output())
		require.NotContains(t, service.output(), token)
		require.NotContains(t, service.output(), cluster.LinkSecret)
	})
}

func checkTemplateIsHonoured(o operator) {
	runners := decode[[]client.Runner](o.t, o.must("runner", "list", "--json"))
	require.Len(o.t, runners, 3)
	for _, runner := range runners {
		require.Equal(o.t, "node2", runner.NodeName)
		require.Equal(o.t, "70", o.MustNomad(o.t, "job", "inspect", "-t", "{{.Priority}}", runner.JobID))
	}
	require.Equal(o.t, "128\n", o.must("run", "-e", "1", "--", "cat /sys/fs/cgroup/pids.max || cat /sys/fs/cgroup/pids/pids.max"))
}

func checkCertificateIsReloaded(t *testing.T, files certificates) {
	require.NoError(t, os.Remove(files.cert))
	require.NoError(t, os.Remove(files.key))
	files.create(t, "cert create -server -additional-dnsname renewed.example")
	conn, err := tls.Dial("tcp", "127.0.0.1:7200", &tls.Config{InsecureSkipVerify: true}) // the commands that follow verify it
	require.NoError(t, err)
	defer conn.Close()
	require.Contains(t, conn.ConnectionState().PeerCertificates[0].DNSNames, "renewed.example")
}

func checkShutdownLetsProgramsFinish(o operator, service *running) {
	cmd := o.command("run", "-e", "1", "--", "echo waiting; read word; echo got $word")
	input, err := cmd.StdinPipe()
	require.NoError(o.t, err)
	program := start(o.t, cmd)
	program.prints("waiting")

	require.NoError(o.t, service.Process.Signal(syscall.SIGTERM))
	service.prints("(?s)STOPPING=1.*shutting down|shutting down.*STOPPING=1")
	require.Contains(o.t, o.try("run", "-e", "1", "--", "true").stderr, "(503)")
	_, err = io.WriteString(input, "it\n")
	require.NoError(o.t, err)
	require.Zero(o.t, program.wait())
	require.Contains(o.t, program.output(), "got it")
	require.Zero(o.t, service.wait())
}

func TestCoordinatorRunsOnNomad(t *testing.T) {
	t.Parallel()
	// The chroot has the one static file, in the place where the package puts it.
	node := fmt.Sprintf("client {\n options { \"driver.allowlist\" = \"nereus,exec\" }\n chroot_env { %q = \"/usr/bin/nereus\" }\n}", cluster.Binary("nereus"))
	withOwnCoordinator(t, cluster.Options{NodeHCL: node}, func(o operator, files certificates) {
		o.MustNomad(t, "var", "put", "nomad/jobs/nereus-coordinator", "token="+token, "link_secret="+cluster.LinkSecret,
			"nomad_token=unused", "cert=@"+files.cert, "key=@"+files.key)
		o.MustNomad(t, "job", "run", "-detach", "-var", "node=node1", "-var", "nomad_addr=http://"+o.Servers[0].HTTP, example("coordinator.nomad.hcl"))
		o.awaits(`node1 .* up for `, "status")
		o.must("env", "apply", "1", "--image", cluster.ImageBusybox)
		require.Equal(t, "42\n", o.must("run", "-e", "1", "--", "echo $((6 * 7))"))
	})
}
