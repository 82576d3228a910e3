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
	"nereus/e2e/internal/scenes"
	"nereus/shared/verdict"
)

func TestCoordinatorKilled(t *testing.T) {
	play(t, cluster.Options{}, func(s scene) {
		const inactivity = 12 * time.Second
		s.fill(1, 4)
		held, released, stopped := s.Claim(1), s.Claim(1), s.Claim(1)
		s.Release(released)
		s.nomad("alloc", "restart", stopped.AllocationID)
		s.Ends(stopped, verdict.Restarted)
		s.Exec(held, "exit 3")
		conversation := s.Talk(held)
		expiring := s.ClaimWith(client.ClaimRequest{EnvironmentID: 1, InactivityTimeout: int(inactivity.Seconds())})

		s.Must(s.Coordinator.Stop(syscall.SIGKILL))
		killed := time.Now()
		require.ErrorIs(s.T, conversation.Wait().Err, client.ErrCutOff)
		s.Must(s.Coordinator.Start())

		s.Works(held)
		s.awaitAllLinked()
		s.Ends(released, verdict.Released)
		s.Ends(stopped, verdict.Restarted)
		assert.Equal(s.T, "exited 3", s.Runner(held.ID).Executions[0].Verdict.String())
		s.awaitCancelled(held, conversation.ExecutionID)
		assert.Equal(s.T, "exited 1", s.Exec(held, "pgrep python3").Verdict.String())

		ended := s.AwaitEnd(expiring, verdict.Inactive)
		assert.GreaterOrEqual(s.T, ended.Time.Sub(expiring.LastActive), inactivity)
		assert.True(s.T, s.Runner(expiring.ID).LastActive.Before(killed), "the restart counted as activity")
		s.rest(held, s.Claim(1), s.Claim(1), s.Claim(1), s.Claim(1))
	})
}

func TestAReloadedCoordinatorLosesALink(t *testing.T) {
	play(t, cluster.Options{Nodes: 1}, func(s scene) {
		s.fill(1, 0)
		held := s.Claim(1)
		conversation := s.Talk(held)

		s.Must(s.Coordinator.Reload())
		require.Contains(t, s.RunnerCommands(held.ID), "python3")
		s.Nodes[0].Link.Cut()
		outcome := conversation.Wait()
		s.Must(outcome.Err)
		assert.Contains(t, outcome.Last.Verdict.String(), "cancelled (inferred)")
		assert.Zero(t, outcome.Lost, "bytes lost or repeated")
		s.Eventually(func(t *assert.CollectT) {
			assert.NotContains(t, s.RunnerCommands(held.ID), "python3", "the node needs no link to cancel it")
		})

		s.Must(s.AwaitPredecessors())
		s.Nodes[0].Link.Heal()
		s.awaitAllLinked()
		s.awaitCancelled(held, conversation.ExecutionID)
		s.rest(held)
	})
}

// awaitCancelled waits for the node's own verdict on a program whose stream is gone.
func (s scene) awaitCancelled(r client.Runner, executionID string) {
	s.T.Helper()
	s.Eventually(func(t *assert.CollectT) {
		abandoned, err := s.Client.Execution(s.Ctx, r.ID, executionID)
		require.NoError(t, err)
		require.NotNil(t, abandoned.Verdict)
		assert.Equal(t, verdict.Cancelled, abandoned.Verdict.Reason)
	})
}

// crashAt has the coordinator die at a point during provoke, and starts it again.
func (s scene) crashAt(point string, provoke func()) {
	s.T.Helper()
	s.restartCoordinator("NEREUS_CRASH_AT=" + point)
	s.awaitAllLinked()
	provoke()
	s.Eventually(func(t *assert.CollectT) { assert.False(t, s.Coordinator.Running(), "it never reached %s", point) })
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
				s.crashAt(point, func() { _, _ = s.Client.Claim(s.Ctx, request) })
				held = append(held, s.ClaimWith(request))
				assert.Len(s.T, s.Runners(s.T, client.Claimed), len(held))
				s.rest(held...)
			})
		}
		s.then("before-confirm, and the client goes on", func(s scene) {
			var claim client.Claim
			s.crashAt("before-confirm", func() {
				var err error
				claim, err = s.Client.Claim(s.Ctx, client.ClaimRequest{EnvironmentID: 1})
				s.Must(err)
			})
			held = append(held, s.Mark(claim.RunnerID))
			s.rest(held...)
		})
		s.then("after-claim, and nobody heard of the runner", func(s scene) {
			s.crashAt("after-claim", func() {
				_, err := s.Client.Claim(s.Ctx, client.ClaimRequest{EnvironmentID: 1})
				require.Error(s.T, err)
			})
			s.rest(held...)
		})
	})
}

func TestCoordinatorCrashesInAWrite(t *testing.T) {
	// A released runner's slot is purged once it has been vacant for that long.
	play(t, cluster.Options{Crashpoints: true, CoordinatorEnv: []string{"NEREUS_POOL_SHRINK_AFTER=1s"}}, func(s scene) {
		s.fill(1, 1)
		for _, point := range []string{"before-release", "after-release", "before-purge", "after-purge"} {
			s.then(point, func(s scene) {
				r := s.Claim(1)
				s.rest(r)
				s.crashAt(point, func() { _ = s.Client.Release(s.Ctx, r.ID) })
				if point == "before-release" {
					s.Works(r)
					s.Release(r)
				}
				s.Ends(r, verdict.Released)
				s.awaitVacant(1, 0)
				s.rest()
			})
		}
		for i, point := range []string{"before-dispatch", "after-dispatch"} {
			s.then(point, func(s scene) {
				size := 3 + 2*i
				s.crashAt(point, func() { _, _ = s.Client.PutEnvironment(s.Ctx, 1, scenes.Environment(size)) })
				s.awaitIdle(1, size)
				s.rest()
			})
		}
	})
}

func TestDeletingAnEnvironmentSparesItsNamesake(t *testing.T) {
	play(t, cluster.Options{Crashpoints: true}, func(s scene) {
		s.fill(10, 2)
		spared := s.Claim(10)
		for _, point := range []string{"", "after-purge"} {
			s.fill(1, 3)
			doomed := s.Claim(1)
			s.rest(spared, doomed)
			if point == "" {
				s.Must(s.Client.DeleteEnvironment(s.Ctx, 1))
			} else {
				s.crashAt(point, func() { _ = s.Client.DeleteEnvironment(s.Ctx, 1) })
			}
			s.Ends(doomed, verdict.Released)
			s.rest(spared)
			assert.Empty(s.T, s.slots(s.T, 1))
		}
		for _, r := range s.Runners(s.T, client.Ended) {
			assert.Equal(s.T, 1, r.EnvironmentID)
		}
	})
}

// notKnowing checks that an error is a 5xx. A client takes a 410 or a 404 as final.
func (s scene) notKnowing(err error) {
	s.T.Helper()
	assert.GreaterOrEqual(s.T, client.StatusOf(err), http.StatusInternalServerError, "%v", err)
}

// startBlind starts the coordinator when it cannot become ready.
func (s scene) startBlind() {
	s.T.Helper()
	s.Must(s.Coordinator.Launch())
	s.Eventually(func(t *assert.CollectT) { assert.NoError(t, s.Client.Live(s.Ctx)) })
}

func TestCoordinatorStartsWithoutKnowing(t *testing.T) {
	play(t, cluster.Options{CoordinatorEnv: []string{"NEREUS_CLAIM_WAIT=3s"}}, func(s scene) {
		s.fill(1, 2)
		held := s.Claim(1)
		s.rest(held)
		link := s.Node(held.NodeID).Link

		s.then("a link is late", func(s scene) {
			link.Cut()
			s.restartCoordinator()
			_, err := s.Client.Execute(s.Ctx, held.ID, client.Command("true"))
			s.notKnowing(err)
			s.notKnowing(s.Client.Release(s.Ctx, "1-00000000-0000-0000-0000-000000000000"))
			link.Heal()
			s.awaitAllLinked()
			s.rest(held)
		})
		s.then("Nomad is out of reach", func(s scene) {
			s.Must(s.Coordinator.Stop(syscall.SIGKILL))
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
	s.T.Helper()
	s.Eventually(func(t *assert.CollectT) {
		_, err := s.Client.Runner(s.Ctx, held.ID)
		assert.NotContains(s.T, []int{http.StatusNotFound, http.StatusGone}, client.StatusOf(err))
		assert.NoError(t, err)
	})
	s.Works(held)
	_, err := s.Client.Environments(s.Ctx)
	s.notKnowing(err)
	_, err = s.Client.Environment(s.Ctx, 1)
	s.notKnowing(err)
	_, err = s.Client.Claim(s.Ctx, client.ClaimRequest{EnvironmentID: 7})
	s.notKnowing(err)
}
