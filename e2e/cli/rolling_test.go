package cli_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/e2e/internal/sandbox"
	"nereus/e2e/internal/scenes"
)

// startBalancer runs the example with its TLS, in front of two coordinators on loopback.
func startBalancer(o operator, files certificates, address string) {
	read := func(path string) string {
		content, err := os.ReadFile(path)
		require.NoError(o.t, err)
		return string(content)
	}
	config := strings.NewReplacer(
		"bind :7200", "bind "+address, "192.0.2.", "127.0.0.", "maxconn 20000", "maxconn 400", "/etc/haproxy/nereus-ca.pem", files.ca,
		"/etc/haproxy/nereus.pem", writeFile(o.t, filepath.Join(o.Dir, "pair.pem"), read(files.cert)+read(files.key)),
	).Replace(regexp.MustCompile(` *server three .*\n`).ReplaceAllString(read(example("haproxy.cfg")), ""))
	start(o.t, o.Command("haproxy", "-db", "-f", writeFile(o.t, filepath.Join(o.Dir, "haproxy.cfg"), config)))
}

func TestTwoCoordinatorsRollOnNomadBehindHAProxy(t *testing.T) {
	t.Parallel()
	files := certificatesIn(sandbox.Dir())
	cluster.Run(t, cluster.Options{
		Nodes: 2, NoCoordinator: true, PluginConfig: files.driverBlock(`addresses = ["127.0.0.1:7201", "127.0.0.2:7201"]`),
		// The chroot has the one static file, in the place where the package puts it.
		NodeHCL: fmt.Sprintf("client {\n options { \"driver.allowlist\" = \"nereus,exec\" }\n chroot_env { %q = \"/usr/bin/nereus\" }\n}", cluster.Binary("nereus")),
	}, func(c *cluster.Cluster) {
		files.create(t, "ca create")
		files.create(t, "cert create -server -additional-dnsname nereus.example.com -additional-ipaddress 127.0.0.2")
		for i, node := range c.Nodes {
			c.MustNomad(t, "node", "meta", "apply", "-node-id", node.ID, fmt.Sprint("nereus_coordinator=127.0.0.", i+1))
		}
		c.MustNomad(t, "var", "put", "nomad/jobs/nereus-coordinator", "token="+token, "link_secret="+cluster.LinkSecret,
			"nomad_token=unused", "cert=@"+files.cert, "key=@"+files.key)
		// As with the other tests' coordinators, no registry is asked for the local images, and claims wait for a busy machine.
		job, err := os.ReadFile(example("coordinator.nomad.hcl"))
		require.NoError(t, err)
		file := writeFile(t, filepath.Join(c.Dir, "coordinator.nomad.hcl"),
			strings.Replace(string(job), "env {", "env {\nNEREUS_PULL_ON_PUT = false\nNEREUS_CLAIM_WAIT = \"2m\"", 1))
		deploy := func(release string) {
			c.MustNomad(t, "job", "run", "-detach", "-var", "release="+release, "-var", "nomad_addr=http://"+c.Servers[0].HTTP, file)
		}
		connect := func() *client.Client { return files.connect(t, "https://127.0.0.1:7100") }
		s := scenes.Scene{Cluster: c, T: t, Ctx: t.Context(), Client: connect()}
		awaitTwo := func(except ...string) (instances []string) {
			s.Eventually(func(t *assert.CollectT) {
				status, err := s.Client.Status(s.Ctx)
				require.NoError(t, err)
				instances = nil
				for _, coordinator := range status.Coordinators {
					require.NotContains(t, except, coordinator.Instance)
					require.Len(t, coordinator.Links, 2)
					instances = append(instances, coordinator.Instance)
				}
				require.Len(t, instances, 2)
			})
			return instances
		}

		deploy("1")
		startBalancer(operate(t, c), files, "127.0.0.1:7100")
		first := awaitTwo()
		s.Put(1, scenes.Environment(3))
		prepared, err := s.Client.Execute(s.Ctx, s.Claim(1).ID, client.Command("true"))
		require.NoError(t, err)
		require.Contains(t, prepared.WebSocketURL, "wss://127.0.0.1:7100/")
		load := startLoad(t, connect)
		load.flowing()

		deploy("2")
		awaitTwo(first...)
		load.flowing()
		load.stop()
	})
}
