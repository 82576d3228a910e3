package jobs

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/e2e/cluster"
)

func runExample(t *testing.T, c *cluster.Cluster, name string, groups int) []*alloc {
	t.Helper()
	c.MustNomad(t, "job", "run", "-detach", examplePath(name))
	return allocsOf(t, c, name, groups)
}

func showsInStatus(a *alloc, text string) {
	a.t.Helper()
	a.await("dead")
	cluster.Eventually(a.t, func(collect *assert.CollectT) {
		assert.Contains(collect, a.c.MustNomad(a.t, "alloc", "status", a.id), text)
	})
}

func servesPage(t *testing.T, address, want string) {
	t.Helper()
	cluster.Eventually(t, func(collect *assert.CollectT) {
		response, err := http.Get("http://" + address)
		require.NoError(collect, err)
		defer response.Body.Close()
		page, err := io.ReadAll(response.Body)
		require.NoError(collect, err)
		assert.Equal(collect, want, string(page))
	})
}

func TestHelloExample(t *testing.T) {
	t.Parallel()
	c := shared(t)
	a := runExample(t, c, "hello", 1)[0]
	showsInStatus(a, "completed")
	assert.Equal(t, "Hello from Nereus", c.MustNomad(t, "alloc", "logs", "-job", "hello"))
	a.leavesNoContainer()
}

func TestOutOfMemoryExample(t *testing.T) {
	t.Parallel()
	for _, a := range runExample(t, shared(t), "out-of-memory", 2) {
		showsInStatus(a, map[string]string{"hog": "oom_killed", "quitter": "failed 137"}[a.task])
		assert.Contains(t, a.ending(), "Exit Code: 137")
	}
}

func TestWebExample(t *testing.T) {
	t.Parallel()
	c := shared(t)
	a := runExample(t, c, "web", 1)[0].prints("ready")
	assert.Equal(t, "Served by web", c.MustNomad(t, "alloc", "exec", "-i=false", a.id, "sh", "-c", "wget -qO- http://$(hostname):8080"))
	servesPage(t, a.address(), "Served by web\n")
	a.stop()
	assert.Equal(t, "ready\nleaving", a.output())
	showsInStatus(a, "stopped")
	a.leavesNoContainer()
}

func TestAgentExampleIsAccepted(t *testing.T) {
	t.Parallel()
	c := shared(t)
	example := filepath.Join(cluster.Root(), "examples", "agent", "client.hcl")
	assert.Contains(t, c.MustNomad(t, "config", "validate", example), "valid")

	// The plugin's block is checked only by an agent that loads the plugin. With one wrong value added, that value must
	// be the agent's only complaint, and the agent stops before it dials anything.
	text, err := os.ReadFile(example)
	require.NoError(t, err)
	_, block, found := strings.Cut(string(text), "\nplugin ")
	require.True(t, found)
	said := refusalOfAgent(t, c, "plugin "+strings.Replace(block, "config {", "config {\nretention_count = 0", 1))
	assert.Regexp(t, `desc = retention_count: 0 is below the minimum of 1\s*($|\n\s*\n|\n\s+\d)`, said)
}
