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

func (c certificates) driverBlock(addresses string) string {
	return fmt.Sprintf("coordinator {\n %s\n secret = %q\n ca_file = %q\n}", addresses, cluster.LinkSecret, c.ca)
}

// withOwnCoordinator gives test a cluster whose drivers dial a coordinator that the test has yet to start, over TLS.
func withOwnCoordinator(t *testing.T, options cluster.Options, test func(operator, certificates)) {
	t.Helper()
	files := certificatesIn(sandbox.Dir())
	options.NoCoordinator = true
	options.PluginConfig = files.driverBlock(`address = "127.0.0.1:7201"`)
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
		checkShutdownLetsProgramsFinish(o, service.running)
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
	require.Equal(o.t, "served\n", o.must("run", "-e", "1", "--", "echo served"))
	_, err = io.WriteString(input, "it\n")
	require.NoError(o.t, err)
	require.Zero(o.t, program.wait())
	require.Contains(o.t, program.output(), "got it")
	require.Zero(o.t, service.wait())
}
