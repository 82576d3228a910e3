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
	"nereus/e2e/internal/scenes"
	"nereus/shared/verdict"
)

func TestServerStopped(t *testing.T) { testServerStopped(t, 0) }

// testServerStopped keeps the server down until as many runners were claimed as the pool had, and at least for the outage.
func testServerStopped(t *testing.T, outage time.Duration) {
	play(t, cluster.Options{}, func(s scene) {
		s.fill(1, 3)
		held := s.Claim(1)
		conversation := s.Talk(held)
		s.rest(held)

		s.Must(s.Servers[0].Stop(syscall.SIGTERM))
		over := time.After(outage)
		released, kept := s.Claim(1), s.Claim(1)
		s.Works(released)
		s.Release(released)
		s.Ends(released, verdict.Released)
		<-over
		late := s.Claim(1)
		s.Works(late)
		s.Must(conversation.Flowing())

		s.Must(s.Servers[0].Start())
		s.rest(held, kept, late)
		s.Intact(conversation)
	})
}

func TestLeaderKilled(t *testing.T) {
	play(t, cluster.Options{Servers: 3}, func(s scene) {
		s.fill(1, 3)
		held := s.Claim(1)
		conversation := s.Talk(held)
		leader, err := s.Leader()
		s.Must(err)

		s.Must(leader.Stop(syscall.SIGKILL))
		r := s.Claim(1)
		s.Works(r)
		s.Release(r)
		s.awaitIdle(1, 3)

		s.Must(leader.Start())
		s.rest(held)
		s.Intact(conversation)
	})
}

func TestSnapshotRestored(t *testing.T) {
	play(t, cluster.Options{}, func(s scene) {
		s.fill(1, 1)
		remembered := s.Claim(1)
		s.rest(remembered)
		snapshot := filepath.Join(s.Dir, "snapshot")
		s.nomad("operator", "snapshot", "save", snapshot)
		inRememberedSlot, forgotten := s.Claim(1), s.Claim(1)
		s.Release(inRememberedSlot)
		s.Put(1, scenes.Environment(3))
		s.rest(remembered, forgotten)

		s.nomad("operator", "snapshot", "restore", snapshot)
		s.awaitPool(1, func(t *assert.CollectT, pool client.Pool) { assert.Equal(t, 1, pool.Target) })
		s.fill(2, 3)                     // news after the restore counts, though its indexes may be lower
		s.restartAgents(syscall.SIGTERM) // only then is a client sure to heed the older state
		s.Ends(forgotten, verdict.Stopped)
		s.rest(remembered)
	})
}

func TestServerLosesItsData(t *testing.T) {
	play(t, cluster.Options{ServerHCL: quickHeartbeats}, func(s scene) {
		s.fill(1, 2)
		forgotten := s.Claim(1)
		s.rest(forgotten)

		server, idle := s.Servers[0], s.Runners(s.T, client.Idle)
		s.Must(server.Stop(syscall.SIGKILL))
		s.Must(os.RemoveAll(filepath.Join(s.Dir, server.Name)))
		s.Must(server.Start())
		s.Eventually(func(t *assert.CollectT) {
			_, err := s.Client.Environment(s.Ctx, 1)
			require.Equal(t, http.StatusNotFound, client.StatusOf(err), "%v", err)
		})
		for _, r := range idle {
			s.AwaitEnd(r, verdict.Stopped)
		}

		// Clients take no orders from a server whose indexes are behind theirs, until they restart.
		s.restartAgents(syscall.SIGTERM)
		s.Ends(forgotten, verdict.Stopped)
		s.fill(1, 2)
		s.rest(s.Claim(1))
	})
}
