package jobs

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
)

func TestUnusedImagesAreRemoved(t *testing.T) {
	t.Parallel()
	const credentials = "/run/docker/credentials.json" // in a folder of the sandbox's own
	options := cluster.Options{PluginConfig: `auth { config = "` + credentials + `" }
		gc { image_delay = "1s" }`}
	cluster.Run(t, options, func(c *cluster.Cluster) {
		registry := startRegistry(t, c)
		require.NoError(t, os.Symlink(registry.clientDir+"/config.json", credentials))
		api := client.New(c.Coordinator.URL, "")
		has := func(name string) bool {
			_, err := c.Docker("image", "inspect", name)
			return err == nil
		}
		awaitRemoval := func(name string) {
			t.Helper()
			cluster.Eventually(t, func(collect *assert.CollectT) { assert.False(collect, has(name), name) })
		}
		names, users := map[string]string{}, map[string]*alloc{}
		for _, kind := range []string{"tagged", "tagged-unseen", "loaded", "pulled-by-hand", "environment", "running", "unused"} {
			names[kind] = registry.publishAs(kind, kind)
			if kind == "pulled-by-hand" {
				c.MustDocker(t, "--config", registry.clientDir, "pull", names[kind])
			}
			// The name has no tag, so each start pulls. The script waits on an input that never comes.
			users[kind] = job{image: names[kind], script: printVersion + "; read never", config: "interactive = true", task: `kill_signal = "SIGKILL"`}.runAs(t, c, kind)
		}
		for kind, user := range users {
			user.prints(kind)
		}

		putEnvironment(t, api, 1, client.EnvironmentSpec{Image: names["environment"] + ":latest"}) // with a pool of 0
		archive := filepath.Join(t.TempDir(), "image.tar")
		c.MustDocker(t, "save", "--output", archive, names["loaded"])
		c.MustDocker(t, "load", "--input", archive)
		c.MustDocker(t, "tag", names["tagged"], "mine:1")
		require.NoError(t, c.Nodes[0].Agent.Stop(syscall.SIGTERM))
		c.MustDocker(t, "tag", names["tagged-unseen"], "mine:2")
		require.NoError(t, c.Nodes[0].Agent.Start())

		kept := []string{"tagged", "tagged-unseen", "loaded", "pulled-by-hand", "environment"}
		for _, kind := range kept {
			users[kind].stop()
		}
		for _, kind := range kept {
			users[kind].leavesNoContainer()
		}
		users["unused"].stop() // last, so that its removal shows that the delay of the others is over too
		awaitRemoval(names["unused"])
		for _, kind := range append(kept, "running") {
			assert.True(t, has(names[kind]), kind)
		}

		require.NoError(t, api.DeleteEnvironment(t.Context(), 1))
		awaitRemoval(names["environment"])
		assert.True(t, has(cluster.ImageBusybox))
		assert.Equal(t, "unused", job{image: names["unused"], script: printVersion}.runAs(t, c, "again").output())
	})
}
