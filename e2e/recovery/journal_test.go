package recovery_test

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/shared/verdict"
)

func TestJournalsDiskIsFull(t *testing.T) {
	play(t, cluster.Options{CoordinatorEnv: []string{"NEREUS_CLAIM_WAIT=3s"}}, func(s scene) {
		var fill func() func()
		s.whileAgentIsDown(func() {
			token, err := os.ReadFile(filepath.Join(s.node.DriverDir, "token"))
			s.must(err)
			fill = s.mountSmallDisk(s.node.DriverDir)
			s.must(os.WriteFile(filepath.Join(s.node.DriverDir, "token"), token, 0o600))
		})
		s.put(environment(2))
		s.rest()
		kept, released := s.claim(), s.claim()
		s.rest(kept, released)
		refused := func() {
			_, err := s.api.Claim(s.ctx, client.ClaimRequest{EnvironmentID: 1})
			assert.GreaterOrEqual(t, client.StatusOf(err), 500)
			assert.ErrorContains(t, err, "no space left on device")
		}

		free := fill()
		refused()
		s.awaitHealth(s.node, false, "no space left on device")
		s.works(kept)
		s.must(s.api.Release(s.ctx, released))
		s.ends(released, verdict.Released)

		s.must(s.node.Agent.Stop(syscall.SIGTERM))
		s.must(s.node.Agent.Launch())
		s.works(kept)
		refused()

		free()
		s.awaitHealth(s.node, true, "")
		s.rest(kept, s.claim())
	})
}

func TestJournalIsDamaged(t *testing.T) {
	play(t, cluster.Options{}, func(s scene) {
		s.put(environment(1))
		runner := s.claim()
		s.rest(runner)
		idle := s.runners(t, client.Idle)[0].ID
		container := s.run("batch", onCue("exit 3"))
		s.whileAgentIsDown(func() {
			file, err := os.OpenFile(filepath.Join(s.node.DriverDir, "journal.db"), os.O_WRONLY, 0)
			s.must(err)
			_, err = file.Write(make([]byte, 4096))
			s.must(err)
			s.must(file.Close())
		})

		s.awaitHealth(s.node, true, "the journal is damaged")
		for _, id := range []string{runner, idle} {
			assert.Contains(t, s.ends(id, verdict.Failed).Cause, "its claim cannot be proved")
		}
		require.Equal(t, container, s.awaitRunning("batch"), "a plain task has no claim to prove")
		s.docker("cp", "/etc/passwd", container+":/cue")
		assert.Equal(t, "failed 3", s.verdict("batch", verdict.Failed).String())
		s.purge("batch")
		s.rest(s.claim())
	})
}
