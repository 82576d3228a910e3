package jobs

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/e2e/cluster"
)

// retries lets Nomad start a task again, if the driver says that this can help.
const retries = "restart {\nattempts = 100\ndelay = \"1s\"\n}"

func (a *alloc) reports(text string) {
	a.t.Helper()
	cluster.Eventually(a.t, func(collect *assert.CollectT) {
		state := a.info().TaskStates[a.task]
		require.NotNil(collect, state)
		assert.Contains(collect, eventsOf(state), text)
	})
}

func TestTasksShareAPullAndShowItsProgress(t *testing.T) {
	t.Parallel()
	c := shared(t)
	r := startRegistry(t, c)
	puller := job{image: r.publish("one"), config: registryAuth, script: printVersion}
	release := r.holdLayers()
	first, second := puller.runAs(t, c, "pull-first"), puller.runAs(t, c, "pull-second")
	first.reports("0 of 1 layers")
	second.reports("0 of 1 layers")

	puller.config += `image_pull_timeout = "1s"`
	assert.Contains(t, puller.runAs(t, c, "pull-impatient").ending(), "not done within the image_pull_timeout of 1s")

	release()
	assert.Equal(t, "one", first.output())
	assert.Equal(t, "one", second.output())
	assert.EqualValues(t, 1, r.tagLookups.Load())
}

func TestPullErrorsAndMovedTags(t *testing.T) {
	t.Parallel()
	c := shared(t)
	r := startRegistry(t, c)
	name := r.publish("one")

	lasting := map[string]*alloc{
		"no basic auth credentials": job{image: name, task: retries}.runAs(t, c, "pull-anonymous"),
		"manifest unknown":          job{image: name + "-absent", task: retries, config: registryAuth}.runAs(t, c, "pull-absent"),
	}
	for cause, a := range lasting {
		assert.Contains(t, a.ending(), cause)
		assert.Zero(t, a.await("dead").Restarts, cause)
	}

	r.breakDown()
	puller := job{image: name, task: retries, config: registryAuth, script: printVersion}
	passing := puller.runAs(t, c, "pull-passing")
	passing.reports("503 Service Unavailable")
	r.intercept.Store(nil)
	assert.Equal(t, "one", passing.output())

	r.publish("two")
	assert.Equal(t, "one", puller.runAs(t, c, "pull-kept").output())
	puller.config += "force_pull = true"
	assert.Equal(t, "two", puller.runAs(t, c, "pull-forced").output())
}

func TestLoad(t *testing.T) {
	t.Parallel()
	c := shared(t)
	const name = "nereus-local/loaded:1"
	dir := t.TempDir()
	buildImage(t, c, name, "from an archive")
	c.MustDocker(t, "save", "--output", dir+"/image.tar", name)
	c.MustDocker(t, "rmi", name)
	files := httptest.NewServer(http.FileServer(http.Dir(dir)))
	defer files.Close()

	artifact := fmt.Sprintf("artifact {\nsource = %q\noptions { archive = false }\n}", files.URL+"/image.tar")
	a := job{image: name, task: artifact, config: `load = "image.tar"`, script: printVersion}.run(t, c)
	assert.Equal(t, "from an archive", a.output())
}
