package control_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/internal/caller"
	"nereus/coordinator/internal/control"
	"nereus/coordinator/internal/fleet"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

// nodeRate is how many runners a simulated node makes in a second.
const nodeRate = 60

func (s *scene) pool() fleet.Pool {
	s.t.Helper()
	pool, err := s.Environment(s.request(), python.ID, false)
	require.NoError(s.t, err)
	return pool
}

func (s *scene) putPool(size int) {
	env := python
	env.PoolSize = size
	s.put(env)
}

// run holds a runner for up to the given time.
func (s *scene) run(request fleet.Claim, length time.Duration) (link.Task, error) {
	runner, err := s.tryClaim(s.t.Context(), request)
	if err != nil {
		return runner, err
	}
	<-time.After(length/4 + rand.N(length*3/4))
	return runner, s.Release(s.t.Context(), runner.ID)
}

// keepRunning has clients make one run after another, until stop.
func (s *scene) keepRunning(clients int, length time.Duration) (runs *atomic.Int64, stop func()) {
	runs = new(atomic.Int64)
	ctx, cancel := context.WithCancel(s.t.Context())
	var group sync.WaitGroup
	for range clients {
		group.Go(func() {
			for ctx.Err() == nil {
				if _, err := s.run(plainClaim, length); assert.NoError(s.t, err) {
					runs.Add(1)
				}
			}
		})
	}
	return runs, func() { cancel(); group.Wait() }
}

// callsAboutSlots counts the requests to Nomad that name a job or an allocation: all but the periodic lists.
func (f *nomadFront) callsAboutSlots() (count int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for request, times := range f.requests {
		if strings.Contains(request, "dispatch") || strings.Contains(request, "/v1/allocation/") {
			count += times
		}
	}
	return count
}

func TestSustainedRunsCostNoCallToNomad(t *testing.T) {
	play(t, 1, func(t *testing.T, s *scene) {
		s.putPool(8)
		runs, stop := s.keepRunning(16, 60*time.Millisecond)
		defer stop()
		s.pass(moment)
		calls, before := s.nomad.callsAboutSlots(), runs.Load()
		s.pass(5 * time.Second)
		require.Equal(t, calls, s.nomad.callsAboutSlots())
		require.Greater(t, float64(runs.Load()-before), 0.9*5*nodeRate)
	})
}

func TestAThousandRunsAtOnceAreServedInOrderByFewSlots(t *testing.T) {
	play(t, 1, func(t *testing.T, s *scene) {
		const count = 1000
		s.putPool(8)
		began, granted := time.Now(), make([]time.Time, count)
		var runs sync.WaitGroup
		for i := range count {
			runs.Go(func() {
				if runner, err := s.run(fleet.Claim{Environment: python.ID, Wait: new(time.Minute)}, 60*time.Millisecond); assert.NoError(t, err) {
					granted[i] = runner.Lease.Granted
				}
			})
			s.pass(0)
		}
		runs.Wait()
		require.Greater(t, count/time.Since(began).Seconds(), 0.95*nodeRate)
		require.True(t, slices.IsSortedFunc(granted, time.Time.Compare))
		require.LessOrEqual(t, s.nomad.count("PUT /v1/job/nereus-env-1/dispatch"), 8+16)
	})
}

// vacate leaves a pool of 0 with one vacant slot, and returns the runner that it has had.
func (s *scene) vacate() link.Task {
	s.t.Helper()
	s.putPool(0)
	runner := s.claim()
	require.NoError(s.t, s.Release(s.request(), runner.ID))
	s.pass(moment)
	require.Equal(s.t, 1, s.pool().Vacant)
	return runner
}

func TestAVacantSlotServesWithoutNomadAndAfterARestart(t *testing.T) {
	play(t, 1, func(t *testing.T, s *scene) {
		first := s.vacate()
		s.restart()
		s.pass(moment)
		require.Equal(t, 1, s.Status().Nodes[0].Vacant)
		s.takeNomadDown()
		for range 3 {
			began := time.Now()
			runner, err := s.run(plainClaim, time.Millisecond)
			require.NoError(t, err)
			require.Equal(t, first.AllocID, runner.AllocID)
			require.NotEqual(t, first.ID, runner.ID)
			require.Less(t, time.Since(began), 2*time.Second/nodeRate)
		}
	})
}

func TestAVacantSlotIsGivenUp(t *testing.T) {
	for name, provoke := range map[string]func(*scene){
		"after a while": func(s *scene) {
			s.pass(shrinkAfter - 2*moment)
			require.Len(s.t, s.world.Slots(), 1)
		},
		"when it is outdated":  func(s *scene) { s.put(fleet.Environment{ID: python.ID, Image: "another", CPUMHz: 20, MemoryMB: 256}) },
		"with its environment": func(s *scene) { require.NoError(s.t, s.DeleteEnvironment(s.request(), python.ID)) },
	} {
		t.Run(name, func(t *testing.T) {
			play(t, 1, func(t *testing.T, s *scene) {
				runner := s.vacate()
				provoke(s)
				s.pass(moment + time.Second)
				require.Empty(t, s.world.Slots())
				require.Equal(t, 1, s.nodeOf(runner).Asked(link.KindCloseSlot))
				require.Equal(t, []string{"released"}, s.announced(runner.ID))
			})
		})
	}
}

func TestASlotIsNotPurgedBeforeItHasClosed(t *testing.T) {
	play(t, 1, func(t *testing.T, s *scene) {
		runner := s.vacate()
		s.nodeOf(runner).Refuse(link.KindCloseSlot)
		s.pass(3 * shrinkAfter)
		require.Equal(t, map[string]bool{runner.JobID: false}, s.world.Slots())
		require.Less(t, s.nodeOf(runner).Asked(link.KindCloseSlot), 10)

		s.nodeOf(runner).Mend()
		s.pass(time.Minute)
		require.Empty(t, s.world.Slots())
	})
}

func TestAClaimGetsANewSlotIfTheVacantOneRefusesToBeFilled(t *testing.T) {
	play(t, 1, func(t *testing.T, s *scene) {
		first := s.vacate()
		s.nodeOf(first).Refuse(link.KindFill)
		require.NotEqual(t, first.AllocID, s.claim().AllocID)
		require.Equal(t, 1, s.nodeOf(first).Asked(link.KindFill))
	})
}

func TestADrainIsTheReasonOfASlotsLastRunnerOnly(t *testing.T) {
	play(t, 1, func(t *testing.T, s *scene) {
		first, last := s.vacate(), s.claim()
		require.Equal(t, first.AllocID, last.AllocID)
		s.world.Drain(s.nodeOf(last))
		s.pass(moment)
		require.Equal(t, []string{"released"}, s.announced(first.ID))
		require.Equal(t, verdict.Drained, s.finalVerdict(last).Reason)
		records, err := s.Describe(s.request(), caller.Default, last.AllocID)
		require.NoError(t, err)
		require.Len(t, records, 1)
		require.Equal(t, last.ID, records[0].ID)
	})
}

func TestTheSlotsOfAReleasedDriverEndWithTheirRunners(t *testing.T) {
	play(t, 2, func(t *testing.T, s *scene) {
		released := s.world.Nodes[0]
		s.world.UseReleasedDriver(released)
		s.put(python)
		for range 6 {
			runner := s.claim()
			require.NoError(t, s.Release(s.request(), runner.ID))
			s.pass(moment)
			_, stays := s.world.Slots()[runner.JobID]
			require.Equal(t, s.nodeOf(runner) != released, stays)
		}
		require.Positive(t, released.Asked(link.KindClaim))
		require.Zero(t, released.Asked(link.KindFill)+released.Asked(link.KindCloseSlot))
		require.Equal(t, counts{idle: 2}, s.counts())
	})
}

func TestARunnerThatNobodyCanNameIsLostWithItsNode(t *testing.T) {
	play(t, 2, func(t *testing.T, s *scene) {
		first, held := s.vacate(), s.claim()
		s.nodeOf(held).Cut()
		s.restart()
		s.pass(grace + moment)
		require.True(t, s.world.Slots()[held.JobID], "its slot is stopped and kept")
		s.restart()
		s.pass(grace + moment)
		var gone *control.GoneError
		require.ErrorAs(t, operate(s.request(), s.Open, held.ID), &gone)
		require.Equal(t, "node_lost (inferred)", gone.Verdict.String())
		runners, err := s.ListRunners(s.request(), anyRunner)
		require.NoError(t, err)
		require.Empty(t, runners, "no runner is made up")

		s.nodeOf(held).Mend()
		s.pass(moment)
		require.Equal(t, "node_lost", s.finalVerdict(held).String())
		require.Equal(t, verdict.Released, s.reasonOf(first.ID))
		require.Empty(t, s.world.Variables(lostFolder))
		require.Empty(t, s.world.Slots())
	})
}
