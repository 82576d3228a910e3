package control_test

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"nereus/coordinator/internal/fleet"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

// deafen leaves the coordinator without Nomad's events.
func (s *scene) deafen() {
	s.nomad.fail(noLeader, "GET /v1/event/stream")
	s.world.CutEventStreams()
	s.pass(moment)
}

// hold keeps the first request on a route from reaching Nomad until the returned function is called, as a pause of its sender
// would. It arrives even if the sender has given up.
func (s *scene) hold(route string) (deliver func()) {
	released := make(chan struct{})
	var first sync.Once
	s.nomad.fail(func(w http.ResponseWriter, r *http.Request) {
		held := false
		if first.Do(func() { held = true }); held {
			body, _ := io.ReadAll(r.Body)
			r = httptest.NewRequest(r.Method, r.URL.String(), bytes.NewReader(body))
			<-released
		}
		s.world.ServeHTTP(w, r)
	}, route)
	deliver = sync.OnceFunc(func() { close(released) })
	s.t.Cleanup(deliver)
	return deliver
}

func TestAChangeIsKnownEverywhereWhenItIsAnswered(t *testing.T) {
	for _, events := range []bool{true, false} {
		play(t, 1, func(t *testing.T, a *scene) {
			b := a.another()
			if !events {
				b.deafen()
			}
			for _, image := range []string{"python", "ruby"} {
				env := python
				env.Image = image
				_, err := a.tryPut(env)
				require.NoError(t, err)
				require.Len(t, b.Status().Pools, 1)
				require.Equal(t, env, b.Status().Pools[0].Environment)
			}
			require.NoError(t, a.DeleteEnvironment(a.request(), python.ID))
			require.Empty(t, b.Status().Pools)
		})
	}
}

func TestACoordinatorWithoutNomadDoesNotCallAnEnvironmentUnknown(t *testing.T) {
	play(t, 1, func(t *testing.T, a *scene) {
		b := a.another()
		_, err := b.tryClaim(t.Context(), plainClaim)
		require.ErrorIs(t, err, fleet.ErrUnknownEnvironment)

		b.takeNomadDown()
		a.put(python)
		_, err = b.tryClaim(t.Context(), plainClaim)
		require.ErrorIs(t, err, fleet.ErrNomadUnreachable)
		_, err = b.Environment(b.request(), python.ID, false)
		require.ErrorIs(t, err, fleet.ErrNomadUnreachable)
	})
}

func TestChangesOnTwoCoordinatorsEachSeeTheOneBefore(t *testing.T) {
	play(t, 1, func(t *testing.T, a *scene) {
		b := a.another()
		a.put(python)
		grow := func(s *scene) error {
			_, err := s.ChangeEnvironment(t.Context(), python.ID, func(stored *fleet.Environment) (fleet.Environment, error) {
				stored.PoolSize++
				return *stored, nil
			})
			return err
		}
		deliver, late := b.hold(registerJob), make(chan error)
		go func() { late <- grow(b) }()
		b.pass(moment)
		require.NoError(t, grow(a))
		deliver()
		require.NoError(t, <-late)
		a.pass(moment)
		require.Equal(t, counts{idle: python.PoolSize + 2}, a.counts())
	})
}

func TestOnlyTheLeaderRewritesJobs(t *testing.T) {
	play(t, 1, func(t *testing.T, a *scene) {
		b := a.another()
		a.put(python)
		a.nomad.fail(unknown500, registerJob)
		a.world.SetOversubscription(false)
		a.pass(2 * listInterval)
		require.Greater(t, a.nomad.count(registerJob), 1)
		require.Zero(t, b.nomad.count(registerJob))
	})
}

func TestAPutReachesEachNodeOnceThroughWhoeverIsLinked(t *testing.T) {
	play(t, 1, func(t *testing.T, a *scene) {
		const lookAndPull = 2
		b, node := a.another(), a.world.Nodes[0]
		b.put(python)
		require.Equal(t, lookAndPull, node.Asked(link.KindRefreshImage))
		b.unlink()
		b.pass(moment)
		b.put(python)
		require.Equal(t, 2*lookAndPull, node.Asked(link.KindRefreshImage))

		a.another()
		require.Equal(t, 2*lookAndPull, node.Asked(link.KindRefreshImage), "a new coordinator repeats no put")
	})
}

func TestNoNodeIsAskedForTheImageOfAnEnvironmentThatAPeerHasDeleted(t *testing.T) {
	play(t, 1, func(t *testing.T, a *scene) {
		b, node := a.another(), a.world.Nodes[0]
		node.Cut()
		a.pass(moment)
		a.put(python)
		require.NoError(t, b.DeleteEnvironment(b.request(), python.ID))
		a.pass(moment)
		node.Mend()
		a.pass(moment)
		require.True(t, a.Status().Nodes[0].Linked)
		require.Zero(t, node.Asked(link.KindRefreshImage))
	})
}

func TestAFollowerLearnsOfALossAtOnce(t *testing.T) {
	play(t, 2, func(t *testing.T, a *scene) {
		b := a.another()
		runner := a.claimAndCut()
		a.pass(grace + 2*moment)
		require.Equal(t, []string{"node_lost"}, b.announced(runner.ID))
		require.Zero(t, b.nomad.count("PUT /v1/var/"+variableOf(runner)))
	})
}

func TestANodeThatAFollowerReachesIsNotLost(t *testing.T) {
	play(t, 1, func(t *testing.T, a *scene) {
		b := a.another()
		a.put(python)
		runner := a.claim()
		b.nomad.fail(unknown500, "PUT /v1/var/"+rosterFolder+"lead")
		a.unlink()
		a.pass(2 * grace)
		requireLeader(t, a, b)
		require.ErrorIs(t, operate(a.request(), a.Open, runner.ID), fleet.ErrNodeUnreachable)
		require.NoError(t, operate(b.request(), b.Open, runner.ID))
	})
}

func TestALossThatIsWrittenAfterItsTermIsVoid(t *testing.T) {
	for _, writerLives := range []bool{true, false} {
		play(t, 2, func(t *testing.T, a *scene) {
			b := a.another()
			runner := a.claimAndCut()
			deliver := a.hold("PUT /v1/var/" + variableOf(runner))
			a.pass(grace + moment)
			require.Equal(t, 1, a.nomad.count("PUT /v1/var/"+variableOf(runner)))
			a.unlink()
			a.nodeOf(runner).Mend()
			a.pass(moment)
			if writerLives {
				a.StepAside()
			} else {
				a.stop()
			}
			a.pass(moment)
			requireLeader(t, b)

			// Two terms on, and before anybody has deleted it.
			b.nomad.fail(unknown500, "DELETE /v1/var/"+lostFolder)
			deliver()
			b.pass(moment)
			require.Equal(t, !writerLives, len(b.world.Variables(lostFolder)) == 1)
			b.restart()
			b.pass(moment)
			require.NoError(t, operate(b.request(), b.Open, runner.ID))
			require.False(t, b.world.Slots()[runner.JobID], "its slot is not stopped")

			b.nomad.mend()
			b.pass(listInterval)
			require.Empty(t, b.world.Variables(lostFolder))
			require.NotContains(t, b.announced(runner.ID), string(verdict.NodeLost))
		})
	}
}
