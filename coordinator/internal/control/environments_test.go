package control_test

import (
	"errors"
	"net/http"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/internal/fleet"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

const registerJob = "PUT /v1/jobs"

func TestAPoolFillsAndTheSamePutChangesNothing(t *testing.T) {
	play(t, 2, func(t *testing.T, s *scene) {
		created, err := s.tryPut(python)
		require.NoError(t, err)
		require.True(t, created)
		s.pass(moment)
		require.Equal(t, counts{idle: 2}, s.counts())
		before := s.idleRunners()

		created, err = s.tryPut(python)
		require.NoError(t, err)
		require.False(t, created)
		s.pass(3 * listInterval)
		require.Equal(t, before, s.idleRunners())
		require.Equal(t, 1, s.nomad.count(registerJob))
		require.Len(t, s.world.Slots(), 2)
	})
}

func TestAChangeReplacesIdleRunnersAndSparesClaimedOnes(t *testing.T) {
	play(t, 1, func(t *testing.T, s *scene) {
		s.put(python)
		claimed := s.claim()
		old := s.idleRunners()

		changed := python
		changed.Image = "ruby"
		s.put(changed)
		require.Equal(t, counts{idle: 2, used: 1}, s.counts())
		require.Equal(t, verdict.Outdated, s.reasonOf(old[0]))
		require.Equal(t, verdict.Outdated, s.reasonOf(old[1]))

		changed.PoolSize = 0
		s.put(changed)
		require.Equal(t, counts{used: 1}, s.counts())
		require.Equal(t, map[string]bool{claimed.JobID: false}, s.world.Slots())
	})
}

func TestChangesAtOnceEachSeeTheOneBefore(t *testing.T) {
	play(t, 1, func(t *testing.T, s *scene) {
		s.put(python)
		var changes sync.WaitGroup
		for range 8 {
			changes.Go(func() {
				_, err := s.ChangeEnvironment(t.Context(), python.ID, func(stored *fleet.Environment) (fleet.Environment, error) {
					stored.PoolSize++
					return *stored, nil
				})
				assert.NoError(t, err)
			})
		}
		changes.Wait()
		s.pass(moment)
		require.Equal(t, counts{idle: 10}, s.counts())
	})
}

func TestAPutThatFailsStoresNothing(t *testing.T) {
	play(t, 1, func(t *testing.T, s *scene) {
		invalid := errors.New("invalid")
		_, err := s.ChangeEnvironment(s.request(), python.ID, func(*fleet.Environment) (fleet.Environment, error) { return python, invalid })
		require.ErrorIs(t, err, invalid)
		for _, route := range []string{"PUT /v1/jobs/parse", "GET /v1/job/", registerJob} {
			s.nomad.fail(noLeader, route)
			_, err = s.tryPut(python)
			require.ErrorIs(t, err, fleet.ErrNomadUnreachable, route)
			s.nomad.mend()
		}
		pools, err := s.Environments(s.request(), true)
		require.NoError(t, err)
		require.Empty(t, pools)
	})
}

func TestDeletingAnEnvironmentEndsItsRunnersAndNoOthers(t *testing.T) {
	play(t, 2, func(t *testing.T, s *scene) {
		other := python
		other.ID = 11
		s.put(python)
		s.put(other)
		claimed := s.claim()

		require.NoError(t, s.DeleteEnvironment(s.request(), python.ID))
		require.Equal(t, link.Ended, s.nodeOf(claimed).Task(claimed.ID).State, "on return")
		s.pass(moment)
		require.Equal(t, verdict.Released, s.reasonOf(claimed.ID))
		require.Len(t, s.world.Slots(), other.PoolSize)
		require.Len(t, s.idleRunners(), other.PoolSize)

		_, err := s.Environment(s.request(), python.ID, true)
		require.ErrorIs(t, err, fleet.ErrUnknownEnvironment)
		require.ErrorIs(t, s.DeleteEnvironment(s.request(), python.ID), fleet.ErrUnknownEnvironment)
	})
}

func TestJobsFollowTheSchedulersConfiguration(t *testing.T) {
	play(t, 1, func(t *testing.T, s *scene) {
		s.put(python)
		old := s.idleRunners()
		s.world.SetOversubscription(false)
		s.pass(3 * listInterval)

		status := s.Status()
		require.False(t, status.Nomad.Oversubscription)
		require.Contains(t, status.Pools[0].Notice, "reserves its whole limit")
		require.Equal(t, verdict.Outdated, s.reasonOf(old[0]))
		require.Equal(t, counts{idle: 2}, s.counts())
		require.Equal(t, 2, s.nomad.count(registerJob))
	})
}

func TestAnUnclearAnswerRollsNoPool(t *testing.T) {
	for _, tc := range []struct {
		name, request string
		answer        http.HandlerFunc
	}{
		{"a 500 on the parse probe", "PUT /v1/jobs/parse", unknown500},
		{"a 404 on the scheduler's configuration", "GET /v1/operator/scheduler/configuration", proxy404},
		{"a 404 on the list of jobs", "GET /v1/jobs", proxy404},
	} {
		t.Run(tc.name, func(t *testing.T) {
			play(t, 1, func(t *testing.T, s *scene) {
				s.put(python)
				before, asked := s.idleRunners(), s.nomad.count(tc.request)
				s.nomad.fail(tc.answer, tc.request)
				s.pass(2 * listInterval)
				require.Greater(t, s.nomad.count(tc.request), asked)
				s.nomad.mend()
				s.pass(2 * listInterval)
				require.Equal(t, before, s.idleRunners())
				require.Equal(t, 1, s.nomad.count(registerJob))
			})
		})
	}
}

func TestAProxys404DeletesNoEnvironment(t *testing.T) {
	play(t, 1, func(t *testing.T, s *scene) {
		s.put(python)
		s.claim()
		s.nomad.fail(proxy404, "GET /v1/job/")
		_, err := s.Environment(s.request(), python.ID, true)
		require.ErrorIs(t, err, fleet.ErrNomadRefused)
		s.pass(moment)
		require.Equal(t, counts{idle: 2, used: 1}, s.counts())
	})
}

func TestEveryNodeHearsOfAPutImageEvenIfItWasAway(t *testing.T) {
	play(t, 2, func(t *testing.T, s *scene) {
		const lookAndPull = 2
		linked, away := s.world.Nodes[0], s.world.Nodes[1]
		away.Cut()
		s.pass(moment)
		s.put(python)
		require.Equal(t, lookAndPull, linked.Asked(link.KindRefreshImage))
		s.put(python)

		away.Mend()
		s.pass(moment)
		require.Equal(t, lookAndPull, away.Asked(link.KindRefreshImage), "once for both puts")
	})
}

func TestADispatchWhoseAnswerIsLostMakesOneSlot(t *testing.T) {
	play(t, 1, func(t *testing.T, s *scene) {
		s.nomad.fail(noLeader, "GET /v1/event/stream")
		s.world.CutEventStreams()
		s.pass(moment)
		s.nomad.fail(func(w http.ResponseWriter, r *http.Request) {
			w.WriteHeader(http.StatusBadGateway)
			s.world.ServeHTTP(w, r)
		}, "PUT /v1/job/nereus-env-1/dispatch")
		s.put(python)
		s.nomad.mend()
		s.pass(listInterval)
		require.Equal(t, counts{idle: 2}, s.counts())
		require.Len(t, s.world.Slots(), 2)
	})
}
