package control_test

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/internal/caller"
	"nereus/coordinator/internal/fleet"
	"nereus/shared/link"
)

const neverExisted = "1-00000000-0000-4000-8000-000000000000"

var (
	owner    = caller.Caller{Name: "owner", Role: caller.Client}
	stranger = caller.Caller{Name: "stranger", Role: caller.Client}
)

func (s *scene) claimAsOwner() link.Task {
	runner, err := s.tryClaim(s.request(), fleet.Claim{Environment: python.ID, Caller: owner.Name})
	require.NoError(s.t, err)
	return runner
}

// lesson is all that a caller can learn from a question.
type lesson struct {
	refusal string
	took    time.Duration
}

func (s *scene) lessonsOfStranger(id string) (lessons []lesson) {
	for _, ask := range []func(context.Context) error{
		func(ctx context.Context) error { return s.RequireOwner(ctx, stranger, id, false) },
		func(ctx context.Context) error { return s.RequireOwner(ctx, stranger, id, true) },
		func(ctx context.Context) error {
			records, err := s.Describe(ctx, stranger, id)
			require.Empty(s.t, records)
			return err
		},
	} {
		ctx, cancel := context.WithTimeout(s.t.Context(), time.Second)
		began, refusal := time.Now(), ""
		if err := ask(ctx); err != nil {
			refusal = strings.ReplaceAll(err.Error(), id, "ID")
		}
		cancel()
		lessons = append(lessons, lesson{refusal, time.Since(began)})
	}
	return lessons
}

func TestAnothersRunnerIsLikeOneThatNeverExisted(t *testing.T) {
	play(t, 2, func(t *testing.T, s *scene) {
		s.put(python)
		live, ended := s.claimAsOwner(), s.claimAsOwner()
		require.NoError(t, s.Release(s.request(), ended.ID))
		node := s.nodeOf(live)
		for _, stage := range []struct {
			name   string
			change func()
			// refusal is the stranger's, and owned are the runners that their owner reaches.
			refusal string
			owned   []link.Task
		}{
			{"linked", func() {}, "is unknown", []link.Task{live, ended}},
			{"after a restart", s.restart, "is unknown", []link.Task{live, ended}},
			{"unlinked", node.Cut, "out of reach", []link.Task{live}},
			{"lost", func() { s.pass(grace) }, "is unknown", []link.Task{live}},
			{"lost, after a restart", s.restart, "is unknown", []link.Task{live}},
			{"returned", node.Mend, "is unknown", []link.Task{live, ended}},
		} {
			stage.change()
			s.pass(moment)
			want := s.lessonsOfStranger(neverExisted)
			require.Contains(t, want[0].refusal, stage.refusal, stage.name)
			require.Equal(t, want, s.lessonsOfStranger(live.ID), stage.name)
			require.Equal(t, want, s.lessonsOfStranger(ended.ID), stage.name)
			for _, runner := range stage.owned {
				require.NoError(t, s.RequireOwner(s.request(), owner, runner.ID, true), stage.name)
			}
		}
	})
}

func TestAskingForAnIdleRunnerDoesNotHideItLater(t *testing.T) {
	play(t, 1, func(t *testing.T, a *scene) {
		b := a.another()
		a.put(python)
		for _, id := range a.idleRunners() {
			requireUnknown(t, b.RequireOwner(b.request(), owner, id, false))
		}
		require.NoError(t, b.RequireOwner(b.request(), owner, a.claimAsOwner().ID, false))
	})
}

var limitedClaim = fleet.Claim{Environment: python.ID, Caller: owner.Name, MaxRunners: 3}

func TestAReleaseMakesRoomOnACoordinatorThatHasYetToHearOfIt(t *testing.T) {
	play(t, 2, func(t *testing.T, a *scene) {
		b := a.another()
		a.put(python)
		var last link.Task
		for range limitedClaim.MaxRunners {
			last = a.claimNow(limitedClaim)
		}
		a.pass(moment)
		_, err := b.tryClaim(b.request(), limitedClaim)
		require.ErrorIs(t, err, fleet.ErrMaxRunners)
		b.lagBehind()
		require.NoError(t, a.Release(a.request(), last.ID))
		b.claimNow(limitedClaim)
	})
}

func TestCoordinatorsWhoseReportsLagEachKeepToAQuota(t *testing.T) {
	play(t, 2, func(t *testing.T, a *scene) {
		b := a.another()
		large := python
		large.PoolSize = 30
		a.put(large)
		a.pass(time.Minute)
		a.lagBehind()
		b.lagBehind()
		var granted atomic.Int64
		var clients sync.WaitGroup
		for _, s := range slices.Repeat([]*scene{a, b}, 10) {
			clients.Go(func() {
				if _, err := s.tryClaim(t.Context(), limitedClaim); err == nil {
					granted.Add(1)
				} else {
					assert.ErrorIs(t, err, fleet.ErrMaxRunners)
				}
			})
		}
		clients.Wait()
		require.GreaterOrEqual(t, int(granted.Load()), limitedClaim.MaxRunners)
		require.LessOrEqual(t, int(granted.Load()), 2*limitedClaim.MaxRunners)
	})
}

func TestAQuotaCountsTheNodeThatLinksLast(t *testing.T) {
	play(t, 2, func(t *testing.T, s *scene) {
		large := python
		large.PoolSize = 6
		s.put(large)
		one := limitedClaim
		one.MaxRunners = 1
		late := s.nodeOf(s.claimNow(one))
		s.pass(moment)
		late.Cut()
		s.restart()
		time.AfterFunc(2*time.Second, late.Mend)
		_, err := s.tryClaim(s.request(), one)
		require.ErrorIs(t, err, fleet.ErrMaxRunners)
	})
}

func TestClaimsThatAreGivenUpNeitherPassAQuotaNorKeepItFull(t *testing.T) {
	play(t, 1, func(t *testing.T, s *scene) {
		large := python
		large.PoolSize = 10
		s.put(large)
		s.world.Nodes[0].Delay(link.KindClaim, time.Second)
		var clients sync.WaitGroup
		for i := range large.PoolSize {
			keyed := limitedClaim
			keyed.Key = strconv.Itoa(i) // so its runner is kept for a retry
			impatient, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
			clients.Go(func() {
				defer cancel()
				_, err := s.tryClaim(impatient, keyed)
				assert.Error(t, err)
			})
			s.pass(20 * time.Millisecond)
		}
		clients.Wait()
		s.pass(2 * time.Second)
		require.Len(t, s.claimedRunners(), limitedClaim.MaxRunners)

		s.pass(grace)
		require.Len(t, s.claimAtOnce(limitedClaim.MaxRunners, limitedClaim), limitedClaim.MaxRunners)
	})
}
