package faults_test

import (
	"net/http"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/shared/verdict"
)

func TestCoordinatorKilled(t *testing.T) {
	play(t, cluster.Options{}, func(s scene) {
		const inactivity = 12 * time.Second
		s.fill(1, 4)
		held, released, stopped := s.claim(1), s.claim(1), s.claim(1)
		s.release(released)
		s.nomad("alloc", "restart", stopped.AllocationID)
		s.ends(stopped, verdict.Restarted)
		s.exec(held, "exit 3")
		conversation := s.talk(held)
		expiring := s.claimWith(client.ClaimRequest{EnvironmentID: 1, InactivityTimeout: int(inactivity.Seconds())})

		s.must(s.Coordinator.Stop(syscall.SIGKILL))
		killed := time.Now()
		require.ErrorIs(s.t, conversation.Wait().Err, client.ErrCutOff)
		s.must(s.Coordinator.Start())

		s.works(held)
		s.awaitAllLinked()
		s.ends(released, verdict.Released)
		s.ends(stopped, verdict.Restarted)
		assert.Equal(s.t, "exited 3", s.runner(held.ID).Executions[0].Verdict.String())
		s.eventually(func(t *assert.CollectT) {
			abandoned, err := s.api.Execution(s.ctx, held.ID, conversation.ExecutionID)
			require.NoError(t, err)
			require.NotNil(t, abandoned.Verdict)
			assert.Equal(t, verdict.Cancelled, abandoned.Verdict.Reason)
		})
		assert.Equal(s.t, "exited 1", s.exec(held, "pgrep python3").Verdict.String())

		ended := s.awaitEnd(expiring, verdict.Inactive)
		assert.GreaterOrEqual(s.t, ended.Time.Sub(expiring.LastActive), inactivity)
		assert.True(s.t, s.runner(expiring.ID).LastActive.Before(killed), "the restart counted as activity")
		s.rest(held, s.claim(1), s.claim(1), s.claim(1), s.claim(1))
	})
}

// crashAt has the coordinator die at a point during provoke, and starts it again.
func (s scene) crashAt(point string, provoke func()) {
	s.t.Helper()
	s.restartCoordinator("NEREUS_CRASH_AT=" + point)
	s.awaitAllLinked()
	provoke()
	s.eventually(func(t *assert.CollectT) { assert.False(t, s.Coordinator.Running(), "it never reached %s", point) })
	s.restartCoordinator("NEREUS_CRASH_AT=")
	s.awaitAllLinked()
}

// A claim whose answer may have been lost is held for the grace, which is short here.
var crashing = cluster.Options{Crashpoints: true, CoordinatorEnv: []string{"NEREUS_NODE_GRACE=15s"}}

func TestCoordinatorCrashesInAClaim(t *testing.T) {
	play(t, crashing, func(s scene) {
		s.fill(1, 2)
		var held []client.Runner
		for _, point := range []string{"before-claim", "after-claim", "before-confirm"} {
			s.then(point+", tried again with its key", func(s scene) {
				request := client.ClaimRequest{EnvironmentID: 1, IdempotencyKey: point}
				s.crashAt(point, func() { _, _ = s.api.Claim(s.ctx, request) })
				held = append(held, s.claimWith(request))
				assert.Len(s.t, s.runners(client.Claimed), len(held))
				s.rest(held...)
			})
		}
		s.then("before-confirm, and the client goes on", func(s scene) {
			var claim client.Claim
			s.crashAt("before-confirm", func() {
				var err error
				claim, err = s.api.Claim(s.ctx, client.ClaimRequest{EnvironmentID: 1})
				s.must(err)
			})
			held = append(held, s.mark(claim.RunnerID))
			s.rest(held...)
		})
		s.then("after-claim, and nobody heard of the runner", func(s scene) {
			s.crashAt("after-claim", func() {
				_, err := s.api.Claim(s.ctx, client.ClaimRequest{EnvironmentID: 1})
				require.Error(s.t, err)
			})
			s.rest(held...)
		})
	})
}

func TestCoordinatorCrashesInAWrite(t *testing.T) {
	play(t, cluster.Options{Crashpoints: true}, func(s scene) {
		s.fill(1, 1)
		for _, point := range []string{"before-release", "after-release", "before-purge", "after-purge"} {
			s.then(point, func(s scene) {
				r := s.claim(1)
				s.rest(r)
				s.crashAt(point, func() { _ = s.api.Release(s.ctx, r.ID) })
				if point == "before-release" {
					s.works(r)
					s.release(r)
				}
				s.ends(r, verdict.Released)
				s.rest()
			})
		}
		for i, point := range []string{"before-dispatch", "after-dispatch"} {
			s.then(point, func(s scene) {
				size := 3 + 2*i
				s.crashAt(point, func() { _, _ = s.api.PutEnvironment(s.ctx, 1, environment(size)) })
				s.awaitIdle(1, size)
				s.rest()
			})
		}
	})
}

func TestDeletingAnEnvironmentSparesItsNamesake(t *testing.T) {
	play(t, cluster.Options{Crashpoints: true}, func(s scene) {
		s.fill(10, 2)
		spared := s.claim(10)
		for _, point := range []string{"", "after-purge"} {
			s.fill(1, 3)
			doomed := s.claim(1)
			s.rest(spared, doomed)
			if point == "" {
				s.must(s.api.DeleteEnvironment(s.ctx, 1))
			} else {
				s.crashAt(point, func() { _ = s.api.DeleteEnvironment(s.ctx, 1) })
			}
			s.ends(doomed, verdict.Released)
			s.rest(spared)
			assert.Empty(s.t, s.slots(s.t, 1))
		}
		for _, r := range s.runners(client.Ended) {
			assert.Equal(s.t, 1, r.EnvironmentID)
		}
	})
}

// notKnowing checks that an error is a 5xx. A client takes a 410 or a 404 as final.
func (s scene) notKnowing(err error) {
	s.t.Helper()
	assert.GreaterOrEqual(s.t, client.StatusOf(err), http.StatusInternalServerError, "%v", err)
}

// startBlind starts the coordinator when it cannot become ready.
func (s scene) startBlind() {
	s.t.Helper()
	s.must(s.Coordinator.Launch())
	s.eventually(func(t *assert.CollectT) { assert.NoError(t, s.api.Live(s.ctx)) })
}

func TestCoordinatorStartsWithoutKnowing(t *testing.T) {
	play(t, cluster.Options{CoordinatorEnv: []string{"NEREUS_CLAIM_WAIT=3s"}}, func(s scene) {
		s.fill(1, 2)
		held := s.claim(1)
		s.rest(held)
		link := s.Node(held.NodeID).Link

		s.then("a link is late", func(s scene) {
			link.Cut()
			s.restartCoordinator()
			_, err := s.api.Execute(s.ctx, held.ID, client.Command("true"))
			s.notKnowing(err)
			s.notKnowing(s.api.Release(s.ctx, "1-00000000-0000-0000-0000-000000000000"))
			link.Heal()
			s.awaitAllLinked()
			s.rest(held)
		})
		s.then("Nomad is out of reach", func(s scene) {
			s.must(s.Coordinator.Stop(syscall.SIGKILL))
			s.Coordinator.Nomad.Cut()
			s.startBlind()
			s.servesOnlyWhatItKnows(held)
			s.Coordinator.Nomad.Heal()
			s.rest(held)
		})
	})
}

// servesOnlyWhatItKnows checks a coordinator that has its links and has never heard from Nomad.
func (s scene) servesOnlyWhatItKnows(held client.Runner) {
	s.t.Helper()
	s.eventually(func(t *assert.CollectT) {
		_, err := s.api.Runner(s.ctx, held.ID)
		assert.NotContains(s.t, []int{http.StatusNotFound, http.StatusGone}, client.StatusOf(err))
		assert.NoError(t, err)
	})
	s.works(held)
	_, err := s.api.Environments(s.ctx)
	s.notKnowing(err)
	_, err = s.api.Environment(s.ctx, 1)
	s.notKnowing(err)
	_, err = s.api.Claim(s.ctx, client.ClaimRequest{EnvironmentID: 7})
	s.notKnowing(err)
}
