package control_test

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"nereus/coordinator/internal/control"
	"nereus/coordinator/internal/nomad"
)

const (
	rosterFolder = "nereus/coordinators/"
	// failover is how long Nomad keeps the lock of a coordinator that has fallen silent, and a moment.
	failover = 2*nomad.LockTTL + moment
)

// another starts one more coordinator in the same cluster, and lets the drivers link to it.
func (s *scene) another(adjust ...func(*scene)) *scene {
	other := newScene(s.t, s.world)
	for _, change := range adjust {
		change(other)
	}
	other.start()
	other.link()
	s.pass(moment)
	return other
}

// kill ends the coordinator without a word to Nomad.
func (s *scene) kill() {
	s.nomad.fail(noLeader, "/")
	s.stop()
	s.nomad.mend()
}

func (s *scene) leads() bool { return s.Status().Lead.Leads }

// requireLeader checks that the first leads, and that the others follow and know it.
func requireLeader(t *testing.T, leader *scene, followers ...*scene) {
	t.Helper()
	require.True(t, leader.leads())
	for _, follower := range followers {
		require.False(t, follower.leads())
		require.Equal(t, leader.Instance(), follower.Status().Lead.Leader)
	}
}

// requireManaged checks that somebody dispatches, since nothing else can replace this runner.
func (s *scene) requireManaged() {
	s.t.Helper()
	s.claim()
	require.Equal(s.t, python.PoolSize, s.counts().idle)
}

func TestCoordinatorsKnowEachOtherAndThenWriteNothing(t *testing.T) {
	play(t, 2, func(t *testing.T, a *scene) {
		b, c := a.another(), a.another()
		a.put(python)
		requireLeader(t, a, b, c)
		for _, s := range []*scene{a, b, c} {
			var instances []string
			for _, coordinator := range s.Status().Lead.Coordinators {
				instances = append(instances, coordinator.Instance)
				require.Len(t, coordinator.Drivers, 2)
			}
			require.Equal(t, []string{a.Instance(), b.Instance(), c.Instance()}, instances)
		}

		index := a.world.Index()
		a.pass(3 * listInterval)
		require.Equal(t, index, a.world.Index())
		requireLeader(t, a, b, c)
	})
}

func TestManyLinksCostFewWrites(t *testing.T) {
	play(t, 50, func(t *testing.T, s *scene) {
		require.Len(t, s.Status().Lead.Coordinators[0].Drivers, 50)
		require.LessOrEqual(t, s.nomad.count("PUT /v1/var/"+rosterFolder+"presence/"+s.Instance()), 5)
	})
}

func TestAKilledLeaderIsReplacedAndCleanedUp(t *testing.T) {
	play(t, 1, func(t *testing.T, a *scene) {
		b := a.another()
		a.put(python)
		a.kill()
		b.pass(nomad.LockTTL)
		require.False(t, b.leads(), "the lock still stands")
		b.pass(failover - nomad.LockTTL)
		requireLeader(t, b)
		b.requireManaged()
		require.Len(t, b.Status().Lead.Coordinators, 1)

		b.stop()
		require.Equal(t, []string{rosterFolder + "lead"}, b.world.Variables(rosterFolder))
	})
}

func TestAKilledCoordinatorLeadsAgainAtItsRestart(t *testing.T) {
	for _, locks := range []bool{true, false} {
		play(t, 1, func(t *testing.T, s *scene) {
			if !locks {
				s.loseLocks()
			}
			s.put(python)
			s.kill()
			s.start()
			s.pass(time.Millisecond)
			requireLeader(t, s)
			require.Len(t, s.Status().Lead.Coordinators, 1)
			s.requireManaged()
		})
	}
}

func TestALeaderWithoutNomadIsReplacedAndThenFollows(t *testing.T) {
	play(t, 1, func(t *testing.T, a *scene) {
		b := a.another()
		a.put(python)
		a.takeNomadDown()
		a.pass(nomad.LockTTL)
		require.False(t, a.leads(), "it stops counting on the lead before another can have it")
		require.False(t, b.leads())
		a.pass(failover)
		requireLeader(t, b)

		a.nomad.mend()
		a.pass(2 * failover)
		requireLeader(t, b, a)
		require.Len(t, b.Status().Lead.Coordinators, 2)
		a.requireManaged()
	})
}

func TestALoneLeaderGoesOnAfterAnOutage(t *testing.T) {
	for _, outage := range []time.Duration{nomad.LockTTL + moment, 2 * failover} {
		play(t, 1, func(t *testing.T, s *scene) {
			s.put(python)
			s.takeNomadDown()
			s.pass(outage)
			s.nomad.mend()
			s.pass(moment)
			requireLeader(t, s)
			s.requireManaged()
			require.Len(t, s.world.Variables(rosterFolder+"locks/"), 1)
		})
	}
}

func TestTheLeadGoesToMoreLinksAndStaysThere(t *testing.T) {
	play(t, 2, func(t *testing.T, a *scene) {
		b := a.another()
		a.unlink()
		a.pass(moment)
		a.link()
		a.pass(failover)
		requireLeader(t, a, b)

		a.unlink()
		a.pass(failover)
		requireLeader(t, b, a)
		a.link()
		a.pass(2 * failover)
		requireLeader(t, b, a)
	})
}

func TestACoordinatorThatShutsDownLeadsOnlyWhileItIsAlone(t *testing.T) {
	play(t, 1, func(t *testing.T, a *scene) {
		a.put(python)
		a.StepAside()
		a.pass(moment)
		a.requireManaged()

		b := a.another()
		requireLeader(t, b, a)
		a.pass(failover)
		requireLeader(t, b, a)
	})
}

// loseLocks restarts the coordinator on a Nomad that has none.
func (s *scene) loseLocks() {
	s.stop()
	s.world.WithoutLocks()
	s.start()
	s.pass(moment)
}

func (s *scene) denyVariables() { s.nomad.fail(denied, "/v1/var/", "/v1/vars") }

func TestAHandoverPassesTheLead(t *testing.T) {
	for name, prepare := range map[string]func(*scene){
		"with locks": func(*scene) {}, "without locks": func(s *scene) { s.world.WithoutLocks() }, "without rights": (*scene).denyVariables,
	} {
		t.Run(name, func(t *testing.T) {
			play(t, 1, func(t *testing.T, old *scene) {
				prepare(old)
				old.restart()
				old.put(python)
				failed := old.another(prepare, old.precede)
				failed.kill()
				successor := old.another(prepare, old.precede)
				old.pass(failover)
				require.True(t, old.leads())
				require.False(t, successor.leads())

				old.Resign()
				successor.TakeLead()
				old.pass(time.Millisecond)
				require.False(t, old.leads())
				require.True(t, successor.leads())
				old.pass(failover)
				require.False(t, old.leads())
				successor.requireManaged()
			})
		})
	}
}

func TestASuccessorWhoseTokenHidesTheOthersFailsItsCheck(t *testing.T) {
	play(t, 1, func(t *testing.T, old *scene) {
		sound, blind := old.another(old.precede), old.another(old.precede, (*scene).denyVariables)
		require.NoError(t, blind.CheckNomad(blind.request(), old.HasServingPeers()), "a lone one needs no such rights")

		old.another()
		require.ErrorContains(t, blind.CheckNomad(blind.request(), old.HasServingPeers()), "nereus/*")
		require.NoError(t, sound.CheckNomad(sound.request(), old.HasServingPeers()))
	})
}

func TestWithoutLocksASecondCoordinatorIsRefused(t *testing.T) {
	play(t, 1, func(t *testing.T, a *scene) {
		a.loseLocks()
		a.put(python)
		require.Contains(t, a.Status().Lead.Alone, "1.7")

		b := a.another()
		require.Len(t, b.refused, 1)
		err := <-b.refused
		require.ErrorIs(t, err, nomad.ErrNoLocks)
		require.ErrorContains(t, err, a.Instance())
		requireLeader(t, a)
		a.requireManaged()

		index := a.world.Index()
		a.pass(3 * listInterval)
		require.Equal(t, index, a.world.Index())
	})
}

func TestWithoutLocksASilentLeaderIsReplacedAndThenRefused(t *testing.T) {
	play(t, 1, func(t *testing.T, a *scene) {
		a.loseLocks()
		a.put(python)
		a.takeNomadDown()
		b := a.another()
		b.pass(2 * moment)
		requireLeader(t, b)

		a.nomad.mend()
		a.pass(moment)
		require.Len(t, a.refused, 1)
		require.ErrorContains(t, <-a.refused, b.Instance())
		b.requireManaged()
	})
}

func TestATokenThatMayOnlyReadIsRefusedBesideAnother(t *testing.T) {
	play(t, 1, func(t *testing.T, a *scene) {
		b := a.another(func(s *scene) { s.nomad.fail(denied, "PUT /v1/var/") })
		require.Len(t, b.refused, 1)
		require.ErrorContains(t, <-b.refused, "nereus/*")
	})
}

func TestACoordinatorThatLosesItsRightsDoesNotLeadBesideAnother(t *testing.T) {
	play(t, 1, func(t *testing.T, a *scene) {
		b := a.another()
		b.denyVariables()
		a.pass(2 * failover)
		require.False(t, b.leads())
		require.Contains(t, b.Status().Lead.Problem, "Permission denied")
	})
}

func TestEachVerdictIsCountedOnce(t *testing.T) {
	play(t, 1, func(t *testing.T, a *scene) {
		var counted atomic.Int32
		count := func(s *scene) { s.onEvent = func(control.Event) { counted.Add(1) } }
		count(a)
		a.restart()
		a.pass(moment)
		b := a.another(count)
		a.put(python)
		endOne := func(when string) {
			before := counted.Load()
			require.NoError(t, b.Release(b.request(), b.claim().ID))
			b.pass(moment)
			require.Equal(t, before+1, counted.Load(), when)
		}
		endOne("while one leads")

		a.takeNomadDown()
		b.takeNomadDown()
		a.pass(failover)
		endOne("while Nomad is away")

		b.nomad.mend()
		b.pass(moment)
		requireLeader(t, b)
		endOne("while Nomad is away from the last leader alone")
	})
}
