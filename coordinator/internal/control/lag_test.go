package control_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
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

// lag is long enough for a slot to be dispatched and its runner claimed.
const lag = 2 * time.Second

// lagBehind keeps every node's reports from the coordinator for a time. Its operations are still answered.
func (s *scene) lagBehind() {
	for _, node := range s.world.Nodes {
		node.DelayReports(s.Instance(), lag)
	}
}

// claimNow lets no time pass afterwards.
func (s *scene) claimNow(request fleet.Claim) link.Task {
	s.t.Helper()
	runner, err := s.tryClaim(s.request(), request)
	require.NoError(s.t, err)
	return runner
}

func (s *scene) claimedRunners() (ids []string) {
	s.t.Helper()
	runners, err := s.ListRunners(s.request(), func(r fleet.Entry) bool { return r.State == link.Claimed })
	require.NoError(s.t, err)
	for _, runner := range runners {
		ids = append(ids, runner.ID)
	}
	return ids
}

func TestARunnerWorksOnACoordinatorThatHasYetToHearOfItsClaim(t *testing.T) {
	uses := map[string]func(s *scene, id string){
		"open":    func(s *scene, id string) { require.NoError(s.t, operate(s.request(), s.Open, id)) },
		"release": func(s *scene, id string) { require.NoError(s.t, s.Release(s.request(), id)) },
		"list":    func(s *scene, id string) { require.Contains(s.t, s.claimedRunners(), id) },
		"own": func(s *scene, id string) {
			require.NoError(s.t, s.RequireOwner(s.request(), caller.Caller{Name: link.DefaultCaller, Role: caller.Client}, id, false))
		},
		"read": func(s *scene, id string) {
			record, err := s.Runner(s.request(), id)
			require.NoError(s.t, err)
			require.Equal(s.t, link.Claimed, record.State)
		},
	}
	for name, use := range uses {
		t.Run(name, func(t *testing.T) {
			play(t, 2, func(t *testing.T, a *scene) {
				b := a.another()
				a.put(python)
				idle := b.idleRunners()
				b.lagBehind()
				use(b, a.claimNow(plainClaim).ID)

				b.lagBehind()
				for range python.PoolSize {
					a.claimNow(plainClaim)
				}
				unheardOf := a.claimNow(plainClaim)
				require.NotContains(t, idle, unheardOf.ID)
				use(b, unheardOf.ID)
			})
		})
	}
}

func TestARequestForARunnerOnItsWayDoesNotWaitForAnotherNode(t *testing.T) {
	play(t, 2, func(t *testing.T, a *scene) {
		b := a.another()
		a.claimAndCut()
		a.pass(grace / 2)
		known := b.idleRunners()
		b.lagBehind()
		began, runner := time.Now(), a.claimNow(plainClaim)
		require.NoError(t, a.Release(a.request(), runner.ID))
		for slices.Contains(known, runner.ID) {
			runner = a.claimNow(plainClaim)
		}
		require.NoError(t, operate(b.request(), b.Open, runner.ID))
		require.Equal(t, lag, time.Since(began))
	})
}

func TestAReleaseShowsOnACoordinatorThatHasYetToHearOfIt(t *testing.T) {
	play(t, 1, func(t *testing.T, a *scene) {
		b := a.another()
		a.put(python)
		runner := a.claim()
		b.lagBehind()
		require.NoError(t, a.Release(a.request(), runner.ID))
		a.pass(lag / 4)
		require.Equal(t, verdict.Released, b.reasonOf(runner.ID))
		requireGone(t, b.Release(b.request(), runner.ID), verdict.Released)
		require.Empty(t, b.claimedRunners())
	})
}

func TestACoordinatorThatLacksALinkCallsNoRunnerGone(t *testing.T) {
	play(t, 1, func(t *testing.T, a *scene) {
		b := a.another()
		a.put(python)
		released := a.claim()
		b.unlink()
		claimed := a.claimNow(keyedClaim)
		require.NoError(t, a.Release(a.request(), released.ID))
		a.pass(0)

		for range 2 { // at first with its last records, and then past the grace
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			for _, id := range []string{claimed.ID, released.ID} {
				require.ErrorIs(t, operate(ctx, b.Open, id), fleet.ErrNodeUnreachable)
				_, err := b.Runner(ctx, id)
				require.ErrorIs(t, err, fleet.ErrNodeUnreachable)
			}
			cancel()
			_, err := b.ListRunners(b.request(), anyRunner)
			require.ErrorIs(t, err, fleet.ErrNodeUnreachable)
			_, err = b.tryClaim(b.request(), keyedClaim)
			require.ErrorIs(t, err, fleet.ErrNodeUnreachable)
			a.pass(2 * grace)
		}

		began := time.Now()
		require.ErrorIs(t, operate(b.request(), b.Open, claimed.ID), control.ErrAskAnother)
		require.ErrorIs(t, b.Release(b.request(), claimed.ID), control.ErrAskAnother)
		_, err := b.Runner(b.request(), claimed.ID)
		require.ErrorIs(t, err, control.ErrAskAnother)
		_, err = b.tryClaim(b.request(), keyedClaim)
		require.ErrorIs(t, err, control.ErrAskAnother)
		require.Zero(t, time.Since(began))

		var linking sync.WaitGroup
		linking.Go(func() { <-time.After(moment); b.link() })
		require.NoError(t, operate(t.Context(), b.Resume, claimed.ID))
		linking.Wait()
		require.Equal(t, claimed.ID, b.claimNow(keyedClaim).ID)
	})
}

// claimOnAll sends one claim to each coordinator at once, and checks that all get the same runner.
func claimOnAll(t *testing.T, request fleet.Claim, coordinators ...*scene) string {
	ids := make([]string, len(coordinators))
	var claims sync.WaitGroup
	for i, s := range coordinators {
		claims.Go(func() {
			runner, err := s.tryClaim(t.Context(), request)
			assert.NoError(t, err)
			ids[i] = runner.ID
		})
	}
	claims.Wait()
	for _, id := range ids {
		require.Equal(t, ids[0], id)
	}
	return ids[0]
}

func TestOneKeyGetsOneRunnerOnAllCoordinators(t *testing.T) {
	play(t, 3, func(t *testing.T, a *scene) {
		b, c := a.another(), a.another()
		a.put(python)
		var want []string
		for round := range 8 {
			c.lagBehind()
			request := keyedClaim
			request.Key = fmt.Sprintf("%x", 2*round)
			want = append(want, claimOnAll(t, request, a, b, c))
			a.pass(moment)
		}
		require.ElementsMatch(t, want, a.claimedRunners())

		b.lagBehind()
		first := a.claimNow(keyedClaim)
		require.Equal(t, first.ID, b.claimNow(keyedClaim).ID)
		reused := keyedClaim
		reused.Digest = "another request"
		_, err := c.tryClaim(t.Context(), reused)
		require.ErrorIs(t, err, fleet.ErrKeyReused)
	})
}

func TestAKeyWhoseHoldBrokeWhileItsClaimWaitedGetsOneRunner(t *testing.T) {
	play(t, 1, func(t *testing.T, a *scene) {
		b := a.another()
		a.nomad.fail(noLeader, "PUT /v1/job/")
		a.put(python)
		time.AfterFunc(time.Second, a.world.Nodes[0].Cut)
		time.AfterFunc(2*time.Second, a.world.Nodes[0].Mend)
		time.AfterFunc(2*moment, a.nomad.mend)
		patient := keyedClaim
		patient.Wait = new(time.Hour)
		id := claimOnAll(t, patient, a, b)
		a.pass(grace + moment)
		require.Equal(t, []string{id}, a.claimedRunners())
	})
}

// eventsAfter returns the events that the feed has now.
func (s *scene) eventsAfter(id string) (all []control.Event) {
	s.t.Helper()
	cursor, err := s.Events().After(caller.Default, id)
	require.NoError(s.t, err)
	ctx, cancel := context.WithTimeout(s.t.Context(), time.Millisecond)
	defer cancel()
	for {
		events, err := cursor.Read(ctx)
		if err != nil {
			return all
		}
		all = append(all, events...)
	}
}

func TestEventsResumeOnACoordinatorThatHasThemInAnotherOrder(t *testing.T) {
	resumesInAnotherOrder(t, func(a *scene) *scene { return a.another() })
}

func TestAPredecessorAnnouncesOnlyWhileItHasEveryLink(t *testing.T) {
	play(t, 2, func(t *testing.T, old *scene) {
		node := old.world.Nodes[0]
		restartDriver := func() {
			node.Cut()
			old.pass(0)
			node.Mend()
			old.pass(moment)
		}
		restartDriver()
		old.handOver()
		require.NoError(t, old.Announcing().Err())
		restartDriver()
		require.Error(t, old.Announcing().Err())
	})
}

// precede is an option of another, which makes that one this one's successor.
func (s *scene) precede(successor *scene) { successor.predecessor = s.Instance() }

// handOver returns the successor. Both go on running.
func (s *scene) handOver() *scene {
	successor := s.another(s.precede)
	drivers, _ := s.LinkedDrivers()
	s.HandOver(drivers)
	successor.TakeLead()
	s.pass(0)
	return successor
}

func TestEventsResumeOnASuccessorWithoutLocks(t *testing.T) {
	resumesInAnotherOrder(t, func(a *scene) *scene {
		a.loseLocks()
		return a.another(a.precede)
	})
	resumesInAnotherOrder(t, func(a *scene) *scene {
		a.loseLocks()
		return a.handOver()
	})
}

func TestEventsResumeExactlyOnceAPredecessorHasLeft(t *testing.T) {
	play(t, 1, func(t *testing.T, old *scene) {
		old.loseLocks()
		old.put(python)
		s := old.handOver()
		old.stop()
		s.pass(moment)
		for range 2 {
			require.NoError(t, s.Release(s.request(), s.claim().ID))
		}
		events := s.eventsAfter("0")
		require.Len(t, events, 2)
		require.Empty(t, s.eventsAfter(events[1].ID))
	})
}

func resumesInAnotherOrder(t *testing.T, startOther func(*scene) *scene) {
	play(t, 2, func(t *testing.T, a *scene) {
		b := startOther(a)
		first := a.world.Nodes[0].Task(a.world.RunPlainTask("first"))
		second := a.world.Nodes[1].Task(a.world.RunPlainTask("second"))
		a.pass(moment)
		a.nodeOf(first).DelayReports(a.Instance(), lag)
		a.nodeOf(first).EndTask(first.ID, verdict.Completed)
		a.pass(lag / 2)
		a.nodeOf(second).EndTask(second.ID, verdict.Completed)
		a.pass(0)
		last := a.eventsAfter("0")[0]
		require.Equal(t, second.ID, last.Task.ID)

		resumed := b.eventsAfter(last.ID)
		a.pass(lag)
		require.Len(t, resumed, 1)
		require.Equal(t, a.eventsAfter("0")[1].ID, resumed[0].ID)
		require.False(t, resumed[0].AfterGap)
	})
}
