package jobs

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/e2e/cluster"
)

func TestWrongTaskConfigurationIsNamed(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct{ config, want string }{
		"unsupported": {`uts_mode = "host"`, "uts_mode"},
		"namespace":   {`pid_mode = "host"`, `pid_mode: "host" is not in the plugin's allowed_modes.pid`},
		"archive":     {"force_pull = true\nload = \"../../../image.tar\"", "escapes"},
		"fraction":    {`pids_limit = 1.5`, "pids_limit: 1.5 must be a whole number"},
		"port":        {`ports = ["http"]`, "ports: the group's network block has no port"},
		"privileged":  {`privileged = true`, "privileged: needs allow_privileged"},
		"capability":  {`cap_add = ["sys_admin"]`, "cap_add: SYS_ADMIN is not in"},
		"volume":      {`volumes = ["/etc:/host"]`, "needs volumes { enabled = true }"},
		"command":     {`command = "absent"`, "executable file not found"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a := job{config: tc.config}.run(t, shared(t))
			assert.Contains(t, a.ending(), tc.want)
			assert.True(t, a.await("dead").Failed)
			a.leavesNoContainer()
		})
	}
}

const lonelyAgent = `data_dir = %q
plugin_dir = %q
bind_addr = "127.0.0.1"
disable_update_check = true
advertise {
  http = "127.0.0.1"
  rpc  = "127.0.0.1"
  serf = "127.0.0.1"
}
consul {
  auto_advertise   = false
  client_auto_join = false
}
client {
  enabled = true
  options { "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault" }
}
%s
`

// refusalOfAgent returns what an agent says when it fails to start with that plugin block.
func refusalOfAgent(t *testing.T, c *cluster.Cluster, pluginBlock string) string {
	t.Helper()
	dir := t.TempDir()
	path := filepath.Join(dir, "agent.hcl")
	plugins := filepath.Join(c.Dir, "plugins", c.Nodes[0].Name)
	require.NoError(t, os.WriteFile(path, fmt.Appendf(nil, lonelyAgent, dir, plugins, pluginBlock), 0o600))
	var said strings.Builder
	agent := c.Command(cluster.NomadProgram(), "agent", "-log-level=error", "-config", path)
	agent.Env = append(agent.Env, "TMPDIR="+filepath.Dir(plugins)) // for the socket that its plugin leaves
	agent.Stdout, agent.Stderr = &said, &said
	require.NoError(t, agent.Start())
	defer time.AfterFunc(time.Minute, func() { _ = agent.Process.Kill() }).Stop()
	require.EqualError(t, agent.Wait(), "exit status 1", said.String())
	return said.String()
}

func TestMisspeltPluginSettingIsNamed(t *testing.T) {
	t.Parallel()
	assert.Contains(t, refusalOfAgent(t, shared(t), `plugin "nomad-driver-nereus" { config { data_folder = "/x" } }`), "data_folder")
}

func TestFingerprint(t *testing.T) {
	t.Parallel()
	c := shared(t)
	node, _, err := c.API.Nodes().Info(c.Nodes[0].ID, nil)
	require.NoError(t, err)
	attributes := node.Drivers["nereus"].Attributes
	assert.Equal(t, c.MustDocker(t, "version", "--format", "{{.Server.Version}}"), attributes["driver.nereus.docker_version"])
	assert.Equal(t, "true", attributes["driver.nereus.unlinked"], "this node has no coordinator")
	assert.Regexp(t, `^[0-9a-f]{32}$`, attributes["unique.nereus.id"])
}
