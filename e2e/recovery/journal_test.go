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
	"nereus/e2e/internal/scenes"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

func TestJournalsDiskIsFull(t *testing.T) { testJournalsDiskIsFull(t, link.Direct) }

func testJournalsDiskIsFull(t *testing.T, sandbox link.Sandbox) {
	playIn(t, sandbox, cluster.Options{CoordinatorEnv: []string{"NEREUS_CLAIM_WAIT=3s"}}, func(s scene) {
		fill := s.giveDriverASmallDisk()
		s.Put(1, scenes.Environment(2))
		s.Rest()
		kept, released := s.Claim(1), s.Claim(1)
		s.Rest(kept, released)
		refused := func() {
			_, err := s.Client.Claim(s.Ctx, client.ClaimRequest{EnvironmentID: 1})
			assert.GreaterOrEqual(t, client.StatusOf(err), 500)
			assert.ErrorContains(t, err, "no space left on device")
		}

		s.Must(s.flushSlotDisks()) // a runner ends if the node's disk refuses what it has written
		free := fill()
		refused()
		s.awaitHealth(s.node, false, "no space left on device")
		s.Works(kept)
		s.Must(s.Client.Release(s.Ctx, released.ID))
		s.Ends(released, verdict.Released)

		s.Must(s.node.Agent.Stop(syscall.SIGTERM))
		s.Must(s.node.Agent.Launch())
		s.Works(kept)
		refused()

		free()
		s.awaitHealth(s.node, true, "")
		s.Rest(kept, s.Claim(1))
	})
}

func TestJournalIsDamaged(t *testing.T) { testJournalIsDamaged(t, link.Direct) }

func testJournalIsDamaged(t *testing.T, sandbox link.Sandbox) {
	playIn(t, sandbox, cluster.Options{}, func(s scene) {
		s.Put(1, scenes.Environment(1))
		runner := s.Claim(1)
		s.Rest(runner)
		idle := s.Runners(t, client.Idle)[0]
		container := s.run("batch", onCue("exit 3"))
		s.whileAgentIsDown(func() {
			file, err := os.OpenFile(filepath.Join(s.node.DriverDir, "journal.db"), os.O_WRONLY, 0)
			s.Must(err)
			_, err = file.Write(make([]byte, 4096))
			s.Must(err)
			s.Must(file.Close())
		})

		s.awaitHealth(s.node, true, "the journal is damaged")
		for _, r := range []client.Runner{runner, idle} {
			assert.Contains(t, s.Ends(r, verdict.Failed).Cause, "its claim cannot be proved")
		}
		require.Equal(t, container, s.awaitRunning("batch"), "a plain task has no claim to prove")
		s.docker("cp", "/etc/passwd", container+":/cue")
		assert.Equal(t, "failed 3", s.verdict("batch", verdict.Failed).String())
		s.purge("batch")
		s.Rest(s.Claim(1))
	})
}
