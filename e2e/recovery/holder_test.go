package recovery_test

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/e2e/internal/scenes"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

// listAll reads every folder of the image, and fails if a layer is missing.
const listAll = "find / -xdev ! -path '/workspace/*' ! -path '/.nereus/*' | wc -l"

// holder waits until exactly one holder exists and runs, and returns its container's id.
func (s scene) holder() (id string) {
	s.T.Helper()
	s.Eventually(func(t *assert.CollectT) {
		ids := s.containers(t, "nereus.image-on")
		require.Len(t, ids, 1)
		running, err := s.Docker("inspect", "--format", "{{.State.Running}}", ids[0])
		require.NoError(t, err)
		require.Equal(t, "true", strings.TrimSpace(running))
		id = ids[0]
	})
	return id
}

func (s scene) endsWithoutItsImage(runners ...client.Runner) {
	s.T.Helper()
	for _, r := range runners {
		assert.Contains(s.T, s.Ends(r, verdict.KilledExternally).Cause, "held its image's files was removed")
	}
}

func TestImageHolders(t *testing.T) {
	playIn(t, link.Direct, cluster.Options{}, testImageHolders)
}

func testImageHolders(s scene) {
	// The image has what could mislead a holder: a sandbox's labels, a volume, a health check, and commands that fail.
	const image = "nereus-local/held:1"
	base := strings.TrimSpace(s.docker("run", "--detach", "--network=none", cluster.ImageBusybox, "sh", "-c", "mkdir -m 777 /data; echo kept >/data/file"))
	s.docker("wait", base)
	s.docker("commit", "--change", "LABEL nereus.task=1-x nereus.node="+s.driverID(), "--change", "VOLUME /data", "--change", "USER nobody",
		"--change", "HEALTHCHECK --interval=1s CMD touch /data/ran", "--change", `ENTRYPOINT ["/absent"]`, base, image)
	spec := scenes.Environment(4)
	spec.Image = image
	s.Put(1, spec)
	sh := func(s scene, r client.Runner, script string) string {
		result, err := s.Client.Exec(s.Ctx, r.ID, client.ExecuteRequest{Program: client.Program{Args: []string{"/bin/sh", "-c", script}, Privileged: true}, Pipes: true})
		s.Must(err)
		require.Equal(s.T, "exited 0", result.Verdict.String(), result.Stderr)
		return result.Stdout
	}
	runner := s.Claim(1)
	holder, files := s.holder(), sh(s, runner, listAll)
	whole := func(s scene) {
		s.T.Helper()
		assert.Equal(s.T, holder, s.holder())
		next := s.Claim(1)
		assert.Equal(s.T, files+files, sh(s, runner, listAll)+sh(s, next, listAll))
		s.Release(next)
	}

	s.then("one confined holder serves starts at the same time", func(s scene) {
		assert.Equal(s.T, "kept\nfile\n", sh(s, runner, "cat /data/file; ls /data; touch /data/mine; rm /data/mine"))
		assert.Equal(s.T, "/.nereus/supervisor [pause] true [ALL] none\n", s.docker("inspect", "--format",
			"{{.Path}} {{.Args}} {{.HostConfig.ReadonlyRootfs}} {{.HostConfig.CapDrop}} {{.HostConfig.NetworkMode}}", holder)+"\n")
		now := time.Now().Format(time.RFC3339Nano) // Docker would round "0s" down to a whole second
		created := s.docker("events", "--since=1h", "--until="+now, "--filter=event=create", "--filter=label=nereus.image-on", "--format={{.Actor.ID}}")
		assert.Equal(s.T, []string{holder}, strings.Fields(created))
	})
	s.then("the next driver finds it", func(s scene) {
		s.killDriver()
		whole(s)
	})
	s.then("it is started again", func(s scene) {
		s.docker("kill", holder)
		whole(s)
		s.Must(s.Engine.Restart(syscall.SIGTERM))
		whole(s)
	})
	s.then("removing it ends its runners", func(s scene) {
		s.docker("rm", "--force", "--volumes", holder)
		s.endsWithoutItsImage(runner)
		s.Eventually(func(t *assert.CollectT) { assert.Len(t, s.Runners(t, client.Idle), 4) })
		runner, holder = s.Claim(1), s.holder()
		whole(s)
	})
	s.then("so it does while no driver runs", func(s scene) {
		s.whileAgentIsDown(func() { s.docker("rm", "--force", "--volumes", holder) })
		s.endsWithoutItsImage(runner)
		runner, holder = s.Claim(1), s.holder()
		whole(s)
	})
	s.then("pruning and removing the image leave runners whole", func(s scene) {
		id := strings.TrimSpace(s.docker("inspect", "--format", "{{.Image}}", holder))
		s.docker("system", "prune", "--all", "--force", "--volumes", "--filter", "label=nereus.task")
		whole(s)
		_, err := s.Docker("rmi", "--force", id)
		require.ErrorContains(s.T, err, "running container")
		s.docker("rmi", "--force", image)
		s.docker("rm", base)
		s.docker("system", "prune", "--all", "--force")
		assert.Equal(s.T, files, sh(s, runner, listAll))
	})
	s.then("pruning a stopped one, with its image, ends its runners", func(s scene) {
		s.whileAgentIsDown(func() {
			s.docker("kill", holder)
			s.docker("system", "prune", "--all", "--force", "--volumes")
		})
		s.endsWithoutItsImage(runner)
		s.Must(s.Client.DeleteEnvironment(s.Ctx, 1))
		s.awaitNothingLeft()
	})
}

func (s scene) driverID() string {
	token, err := os.ReadFile(filepath.Join(s.node.DriverDir, "token"))
	s.Must(err)
	return link.DriverID(strings.TrimSpace(string(token)))
}

func TestImageWithNoProgramIsHeldUntilItsLastSlotEnds(t *testing.T) {
	playIn(t, link.Direct, cluster.Options{}, func(s scene) {
		spec := scenes.Environment(1)
		spec.Image = cluster.ImageNoShell
		s.Put(1, spec)
		s.Put(2, spec)
		s.Rest()
		holder := s.holder()
		s.Must(s.Client.DeleteEnvironment(s.Ctx, 1))
		r := s.Claim(2)
		s.Rest(r)
		s.RunsIn(link.Direct, r)
		assert.Equal(t, holder, s.holder())
		s.Must(s.Client.DeleteEnvironment(s.Ctx, 2))
		s.awaitNothingLeft()
		s.docker("rmi", cluster.ImageNoShell)
	})
}
