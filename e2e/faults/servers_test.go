package faults_test

import (
	"net/http"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/shared/verdict"
)

func TestServerStopped(t *testing.T) { testServerStopped(t, 0) }

// testServerStopped keeps the server down until the pool is used up, and at least for the outage.
func testServerStopped(t *testing.T, outage time.Duration) {
	play(t, cluster.Options{}, func(s scene) {
		s.fill(1, 3)
		held := s.claim(1)
		conversation := s.talk(held)
		s.rest(held)

		s.must(s.Servers[0].Stop(syscall.SIGTERM))
		over := time.After(outage)
		released, kept := s.claim(1), s.claim(1)
		s.works(released)
		s.release(released)
		s.ends(released, verdict.Released)
		<-over
		late := s.claim(1)
		s.works(late)
		s.must(conversation.Flowing())

		s.must(s.Servers[0].Start())
		s.rest(held, kept, late)
		s.intact(conversation)
	})
}

func TestLeaderKilled(t *testing.T) {
	play(t, cluster.Options{Servers: 3}, func(s scene) {
		s.fill(1, 3)
		held := s.claim(1)
		conversation := s.talk(held)
		leader, err := s.Leader()
		s.must(err)

		s.must(leader.Stop(syscall.SIGKILL))
		r := s.claim(1)
		s.works(r)
		s.release(r)
		s.awaitIdle(1, 3)

		s.must(leader.Start())
		s.rest(held)
		s.intact(conversation)
	})
}

func TestSnapshotRestored(t *testing.T) {
	play(t, cluster.Options{}, func(s scene) {
		s.fill(1, 1)
		remembered := s.claim(1)
		s.rest(remembered)
		snapshot := filepath.Join(s.Dir, "snapshot")
		s.nomad("operator", "snapshot", "save", snapshot)
		s.release(s.claim(1))
		forgotten := s.claim(1)
		s.put(1, environment(3))
		s.rest(remembered, forgotten)

		s.nomad("operator", "snapshot", "restore", snapshot)
		s.awaitPool(1, func(t *assert.CollectT, pool client.Pool) { assert.Equal(t, 1, pool.Target) })
		s.fill(2, 3)                     // news after the restore counts, though its indexes may be lower
		s.restartAgents(syscall.SIGTERM) // only then is a client sure to heed the older state
		s.ends(forgotten, verdict.Stopped)
		s.rest(remembered)
	})
}

func TestServerLosesItsData(t *testing.T) {
	play(t, cluster.Options{ServerHCL: quickHeartbeats}, func(s scene) {
		s.fill(1, 2)
		forgotten := s.claim(1)
		s.rest(forgotten)

		server, idle := s.Servers[0], s.runners(client.Idle)
		s.must(server.Stop(syscall.SIGKILL))
		s.must(os.RemoveAll(filepath.Join(s.Dir, server.Name)))
		s.must(server.Start())
		s.eventually(func(t *assert.CollectT) {
			_, err := s.api.Environment(s.ctx, 1)
			require.Equal(t, http.StatusNotFound, client.StatusOf(err), "%v", err)
		})
		for _, r := range idle {
			s.awaitEnd(r, verdict.Stopped)
		}

		// Clients take no orders from a server whose indexes are behind theirs, until they restart.
		s.restartAgents(syscall.SIGTERM)
		s.ends(forgotten, verdict.Stopped)
		s.fill(1, 2)
		s.rest(s.claim(1))
	})
}
