package jobs

import (
	"bytes"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
)

// TestReconfiguredEngine changes Docker under a driver that runs.
func TestReconfiguredEngine(t *testing.T) {
	t.Parallel()
	cluster.Run(t, cluster.Options{PluginConfig: `allowed_modes { userns = ["host"] }`}, func(c *cluster.Cluster) {
		startWorld(t)
		useResolver(t, "127.0.0.78") // where none listens
		api := client.New(c.Coordinator.URL, "")
		const offline, online = 1, 2
		putEnvironment(t, api, offline, client.EnvironmentSpec{Image: cluster.ImageBusybox})
		putEnvironment(t, api, online, client.EnvironmentSpec{Image: cluster.ImageBusybox, NetworkAccess: true})
		const lookUp = "nslookup -type=a outside.test | grep -c " + publicAddress + " || true"
		require.Equal(t, "0", claim(t, api, online).run(lookUp))

		t.Run("runners reach the resolver in daemon.json", func(t *testing.T) {
			reconfigureEngine(t, c, `"dns": ["`+privateResolver+`"]`)
			r := claim(t, api, online)
			assert.Equal(t, "1", r.run(lookUp))
			assert.Equal(t, "closed", r.run("nc -w 3 "+privateResolver+" "+servicePort+" </dev/null || echo closed"))
			require.NoError(t, c.Nodes[0].Agent.Restart(syscall.SIGTERM))
			awaitAnswer(r)
			assert.Equal(t, "1", r.run(lookUp), "the next driver keeps it open")
		})

		archive := filepath.Join(t.TempDir(), "image.tar")
		c.MustDocker(t, "save", "--output", archive, cluster.ImageBusybox)
		for _, file := range []string{"/etc/subuid", "/etc/subgid"} {
			cover(t, file, "daemon:"+firstRemappedID+":65536\n")
		}
		reconfigureEngine(t, c, `"userns-remap": "daemon", "dns": ["`+privateResolver+`"]`)
		c.MustDocker(t, "load", "--input", archive) // a remapped engine has a store of its own

		t.Run("runners under userns-remap", func(t *testing.T) {
			r := claim(t, api, offline)
			assert.Equal(t, "1000 "+firstRemappedID, r.run("echo $(id -u) $("+printHostID+")"))
			assert.Equal(t, "1 closed", r.run("echo $(cat /proc/sys/kernel/shm_rmid_forced; ls /.nereus/run 2>/dev/null || echo closed)"))
			assert.Equal(t, "1", claim(t, api, online).run(lookUp))
			r.run("echo kept >file")
			require.NoError(t, c.Nodes[0].Agent.Restart(syscall.SIGTERM))
			awaitAnswer(r)
			assert.Equal(t, "kept", r.run("cat file"))
		})
		t.Run("plain tasks under userns-remap", func(t *testing.T) {
			const script = "touch /alloc/data/file /local/file && " + printHostID
			plain := job{script: script}.runAs(t, c, "remapped")
			bridged := job{script: script, group: `network { mode = "bridge" }`}.runAs(t, c, "bridged")
			exempt := job{script: script, config: `userns_mode = "host"`}.runAs(t, c, "exempt")
			assert.Equal(t, firstRemappedID, plain.output())
			assert.Equal(t, firstRemappedID, bridged.output())
			assert.Equal(t, "0", exempt.output())
		})
	})
}

const (
	firstRemappedID = "231072"
	// printHostID prints the host's user behind the container's root.
	printHostID = `awk '{ print $2 }' /proc/self/uid_map`
)

// reconfigureEngine restarts Docker with those members in its daemon.json.
func reconfigureEngine(t *testing.T, c *cluster.Cluster, members string) {
	t.Helper()
	config := `{"features": {"containerd-snapshotter": false}, ` + members + `}`
	require.NoError(t, os.WriteFile(filepath.Join(c.Dir, "docker.json"), []byte(config), 0o644))
	require.NoError(t, c.Engine.Restart(syscall.SIGTERM))
}

func awaitAnswer(r runner) {
	r.t.Helper()
	cluster.Eventually(r.t, func(collect *assert.CollectT) {
		_, err := r.api.Exec(r.t.Context(), r.RunnerID, client.Command("true"))
		assert.NoError(collect, err)
	})
}

// newestClientAPI is the highest version that the driver asks for.
const newestClientAPI = "1.51"

var versionedPath = regexp.MustCompile(`^/v[0-9.]+`)

// TestEngineOfAnotherVersion has a proxy pose as an engine whose API is older, or newer, than any that the real one serves.
// When it stops doing so, the driver's calls get the real engine's refusal.
func TestEngineOfAnotherVersion(t *testing.T) {
	t.Parallel()
	cluster.Run(t, cluster.Options{NoCoordinator: true}, func(c *cluster.Cluster) {
		var posing atomic.Pointer[string]
		var refusals atomic.Int32
		proxy := httptest.NewServer(&httputil.ReverseProxy{
			FlushInterval: -1,
			Transport: &http.Transport{Dial: func(string, string) (net.Conn, error) {
				return net.Dial("unix", strings.TrimPrefix(c.DockerHost, "unix://"))
			}},
			Rewrite: func(request *httputil.ProxyRequest) {
				request.Out.URL.Scheme, request.Out.URL.Host = "http", "docker"
				if posing.Load() != nil {
					request.Out.URL.Path = versionedPath.ReplaceAllString(request.Out.URL.Path, "")
				}
			},
			ModifyResponse: func(answer *http.Response) error {
				if version := posing.Load(); version != nil {
					answer.Header.Set("Api-Version", *version)
				} else if answer.StatusCode == http.StatusBadRequest {
					refusals.Add(1)
				}
				return nil
			},
		})
		node := c.Nodes[0]
		config, err := os.ReadFile(node.ConfigPath)
		require.NoError(t, err)
		config = bytes.ReplaceAll(config, []byte(c.DockerHost), fmt.Append(nil, "tcp://", proxy.Listener.Addr()))
		require.NoError(t, os.WriteFile(node.ConfigPath, config, 0o644))

		poses := map[string]string{"upgrade": "1.11"}
		if c.MustDocker(t, "version", "--format", "{{.Server.APIVersion}}") < newestClientAPI { // otherwise nothing is too new for it
			poses["downgrade"] = newestClientAPI
		}
		for change, version := range poses {
			posing.Store(&version)
			refusals.Store(0)
			require.NoError(t, node.Agent.Restart(syscall.SIGTERM))
			before := job{script: "echo before; until [ -e /cue ]; do sleep 0.1; done; echo after"}.runAs(t, c, "before-"+change).prints("before")
			posing.Store(nil)
			proxy.CloseClientConnections()
			assert.Equal(t, "new", job{script: "echo new"}.runAs(t, c, "after-"+change).output())
			c.MustDocker(t, "cp", "/etc/passwd", before.containers()[0]+":/cue")
			assert.Equal(t, "before\nafter", before.output())
			assert.Positive(t, refusals.Load(), change)
		}
	})
}
