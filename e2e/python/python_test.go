// Package python_test installs coordinator/client/python as its users do, and runs its tests on a real cluster.
// NEREUS_PYTEST_ARGS, such as "-k snapshot", is passed to pytest.
package python_test

import (
	"crypto/x509"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/shared/version"
)

const packageDir = "coordinator/client/python"

func TestMain(m *testing.M) { cluster.Main(m, "python", "oldest-python") }

func TestFromAWheel(t *testing.T) {
	t.Parallel()
	cluster.Run(t, options(), func(c *cluster.Cluster) {
		python, wheels := interpreter("python"), t.TempDir()
		run(t, exec.Command(python, "-m", "pip", "wheel", "--no-index", "--no-deps", "--no-build-isolation", "--wheel-dir", wheels,
			filepath.Join(cluster.Root(), packageDir)))
		pytest(t, c, python, filepath.Join(wheels, "nereus-"+version.Number+"-py3-none-any.whl"))
	})
}

func TestFromGitWithTheOldestVersions(t *testing.T) {
	t.Parallel()
	cluster.Run(t, options(), func(c *cluster.Cluster) {
		// A repository of its own has the edits that are not committed yet, and lacks what is ignored.
		repository := t.TempDir()
		git := func(args ...string) {
			common := []string{"-C", cluster.Root(), "--git-dir", repository, "--work-tree", ".", "-c", "user.name=test", "-c", "user.email=test@localhost"}
			run(t, exec.Command("git", append(common, args...)...))
		}
		run(t, exec.Command("git", "init", "--bare", repository))
		git("add", packageDir)
		git("commit", "--no-verify", "--no-gpg-sign", "--message", "The package")
		pytest(t, c, interpreter("oldest-python"), "git+file://"+repository+"#subdirectory="+packageDir)
	})
}

func options() cluster.Options {
	config := filepath.Join(cluster.Root(), "e2e/python/testdata/nereus.yaml")
	return cluster.Options{Token: "admin-token", CoordinatorEnv: []string{"NEREUS_CONFIG=" + config, "NEREUS_CLAIM_WAIT=2m"}}
}

func interpreter(name string) string {
	return filepath.Join(cluster.Root(), ".cache", name, "bin/python")
}

func run(t *testing.T, command *exec.Cmd) string {
	t.Helper()
	output, err := command.CombinedOutput()
	require.NoError(t, err, "%s\n%s", command, output)
	return string(output)
}

// pytest installs the package from source into a folder outside the checkout, and runs its tests with what conftest.py describes.
func pytest(t *testing.T, c *cluster.Cluster, python, source string) {
	_, err := c.Coordinator.Client.PutEnvironment(t.Context(), 1,
		client.EnvironmentSpec{Image: cluster.ImageDebian, PrewarmingPoolSize: 4, CPULimit: 20, MemoryLimit: 128})
	require.NoError(t, err)

	prefix := t.TempDir()
	run(t, exec.Command(python, "-m", "pip", "install", "--no-index", "--no-build-isolation", "--prefix", prefix, source))
	installed, err := filepath.Glob(filepath.Join(prefix, "lib/python*/site-packages"))
	require.NoError(t, err)
	require.Len(t, installed, 1)
	require.FileExists(t, filepath.Join(installed[0], "nereus/py.typed"))

	secure, authority, key := serveTLS(t, c)
	command := c.Command(python, "-B", "-m", "pytest", "-p", "no:cacheprovider", "--durations=5", filepath.Join(cluster.Root(), packageDir, "tests"))
	command.Dir = t.TempDir()
	command.Env = append(command.Env, "PYTHONPATH="+installed[0], "PYTEST_ADDOPTS="+os.Getenv("NEREUS_PYTEST_ARGS"), "NEREUS_TOKEN=course-token",
		"TEST_RESTART_URL="+serveRestarts(t, c), "TEST_TLS_ADDR="+secure, "TEST_TLS_CACERT="+authority, "TEST_OTHER_IMAGE="+cluster.ImageBusybox,
		"TEST_TLS_KEY="+key, "TEST_IMAGE="+cluster.ImageDebian)
	t.Log(run(t, command))
}

// serveRestarts restarts the coordinator at each request for /SIGNAL.
func serveRestarts(t *testing.T, c *cluster.Cluster) (address string) {
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		signal, err := strconv.Atoi(r.URL.Path[1:])
		assert.NoError(t, err)
		assert.NoError(t, c.Coordinator.Restart(syscall.Signal(signal)))
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func serveTLS(t *testing.T, c *cluster.Cluster) (address, authorityFile, keyFile string) {
	coordinator, err := url.Parse(c.Coordinator.URL)
	require.NoError(t, err)
	server := httptest.NewTLSServer(httputil.NewSingleHostReverseProxy(coordinator))
	t.Cleanup(server.Close)
	authorityFile = filepath.Join(t.TempDir(), "ca.pem")
	require.NoError(t, os.WriteFile(authorityFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o644))
	key, err := x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)
	require.NoError(t, err)
	keyFile = filepath.Join(t.TempDir(), "key.pem")
	require.NoError(t, os.WriteFile(keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600))
	return server.URL, authorityFile, keyFile
}
