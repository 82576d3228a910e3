package jobs

import (
	"crypto/rand"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/e2e/cluster"
)

const (
	registryUser     = "reader"
	registryPassword = "open-sesame"
	registryAccounts = registryUser + ":$2y$04$abcdefghijklmnopqrstuuXcjcm5avyCiJoD2uS24xa2lb6fjMB3G\n"
	registryAuth     = "auth {\nusername = \"" + registryUser + "\"\npassword = \"" + registryPassword + "\"\n}\n"
	registryConfig   = `{version: 0.1, storage: {filesystem: {rootdirectory: %q}}, http: {addr: %q},
		auth: {htpasswd: {realm: test, path: %q}}}`
)

// registry is a real one that wants a password. A proxy in front lets a test count, delay and fail requests.
type registry struct {
	t          *testing.T
	c          *cluster.Cluster
	host       string
	clientDir  string // the configuration folder of a Docker client that is logged in
	intercept  atomic.Pointer[func(http.ResponseWriter, *http.Request) (answered bool)]
	tagLookups atomic.Int32 // one for each pull
}

func startRegistry(t *testing.T, c *cluster.Cluster) *registry {
	t.Helper()
	dir := t.TempDir()
	free, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	address := free.Addr().String()
	require.NoError(t, free.Close())
	accounts, config := filepath.Join(dir, "accounts"), filepath.Join(dir, "registry.yml")
	require.NoError(t, os.WriteFile(accounts, []byte(registryAccounts), 0o600))
	require.NoError(t, os.WriteFile(config, fmt.Appendf(nil, registryConfig, dir, address, accounts), 0o600))
	server := exec.CommandContext(t.Context(), "docker-registry", "serve", config)
	require.NoError(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() })

	r := &registry{t: t, c: c, clientDir: dir}
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: address})
	proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if request.Method == http.MethodHead && strings.HasSuffix(request.URL.Path, "/manifests/1") {
			r.tagLookups.Add(1)
		}
		if intercept := r.intercept.Load(); intercept == nil || !(*intercept)(w, request) {
			proxy.ServeHTTP(w, request)
		}
	}))
	t.Cleanup(front.Close)
	r.host = front.Listener.Addr().String()
	for _, host := range []string{r.host, r.otherHost()} {
		cluster.Eventually(t, func(collect *assert.CollectT) {
			_, err := c.Docker("--config", dir, "login", "--username", registryUser, "--password", registryPassword, host)
			assert.NoError(collect, err)
		})
	}
	return r
}

// buildImage makes an image that holds only busybox, as /sh, and the text, as /version.
func buildImage(t *testing.T, c *cluster.Cluster, name, version string) {
	t.Helper()
	root := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(root, "version"), []byte(version+"\n"+rand.Text()), 0o644))
	const script = `docker run --rm "$3" cat /bin/busybox >"$1/sh" && chmod +x "$1/sh" &&
		tar -C "$1" -c . | docker import --change 'ENV PATH=/' - "$2"`
	output, err := c.Command("sh", "-c", script, "sh", root, name, cluster.ImageBusybox).CombinedOutput()
	require.NoError(t, err, string(output))
}

const printVersion = `read version </version; echo $version`

// publish puts an image into the registry. It pushes under another name of the same host, since a driver would notice if
// the returned name moved on the node even for a moment.
func (r *registry) publish(version string) string {
	r.t.Helper()
	return r.publishAs("app:1", version)
}

func (r *registry) publishAs(name, version string) string {
	r.t.Helper()
	path := "/" + name
	pushed := r.otherHost() + path
	buildImage(r.t, r.c, pushed, version)
	r.c.MustDocker(r.t, "--config", r.clientDir, "push", pushed)
	r.c.MustDocker(r.t, "rmi", pushed)
	r.tagLookups.Store(0)
	return r.host + path
}

func (r *registry) otherHost() string { return strings.Replace(r.host, "127.0.0.1", "localhost", 1) }

// holdLayers stalls downloads until the returned function is called.
func (r *registry) holdLayers() (release func()) {
	released := make(chan struct{})
	r.intercept.Store(new(func(_ http.ResponseWriter, request *http.Request) bool {
		if strings.Contains(request.URL.Path, "/blobs/") {
			<-released
		}
		return false
	}))
	release = sync.OnceFunc(func() { close(released) })
	r.t.Cleanup(release)
	return release
}

func (r *registry) breakDown() {
	r.intercept.Store(new(func(w http.ResponseWriter, _ *http.Request) bool {
		w.WriteHeader(http.StatusServiceUnavailable)
		return true
	}))
}
