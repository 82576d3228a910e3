package faults_test

import (
	"bytes"
	"net/http"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/e2e/internal/scenes"
	"nereus/e2e/internal/talk"
	"nereus/shared/retry"
	"nereus/shared/verdict"
)

const (
	// severalGrace is shorter than the faults here, so that a false loss has the time to show.
	severalGrace = 12 * time.Second
	pastTheGrace = severalGrace + 5*time.Second
	// failover is the promise of how soon pools are managed again.
	failover = 45 * time.Second
)

// playSeveral runs a test on two nodes, with three coordinators behind HAProxy and a pool of 3 in environment 1.
func playSeveral(t *testing.T, test func(scene)) {
	require.Contains(t, t.Name(), "Several", "by that word, make test-versions knows the tests that Nomad 1.6 cannot run")
	options := cluster.Options{Nodes: 2, Coordinators: 3, Balanced: true, CoordinatorEnv: []string{"NEREUS_NODE_GRACE=" + severalGrace.String()}}
	play(t, options, func(s scene) {
		s.AwaitCoordinators()
		s.fill(1, 3)
		test(s)
	})
}

// on returns the scene with a client that speaks to one coordinator.
func (s scene) on(co *cluster.Coordinator) scene { return scene{s.On(co)} }

// talkOnEach starts a talk through each coordinator, all in one runner.
func (s scene) talkOnEach(r client.Runner) map[*cluster.Coordinator]*talk.Talk {
	s.T.Helper()
	talks := map[*cluster.Coordinator]*talk.Talk{}
	for _, co := range s.Coordinators {
		talks[co] = s.On(co).Talk(r)
	}
	return talks
}

// restOnEach is rest, and checks the held runners through every coordinator. None may know of a loss.
func (s scene) restOnEach(held ...client.Runner) {
	s.T.Helper()
	s.AwaitCoordinators()
	s.Rest(held...)
	for _, co := range s.Coordinators {
		s.On(co).Works(held...)
		for _, r := range s.On(co).Runners(s.T, client.Ended) {
			assert.NotEqual(s.T, verdict.NodeLost, r.Verdict.Reason, "%s on %s: %+v", r.ID, co.Name, *r.Verdict)
		}
	}
}

// newPoolFills shows that somebody leads, and returns when that one dispatched the pool's slot.
func (s scene) newPoolFills(id int) time.Time {
	s.T.Helper()
	s.fill(id, 1)
	return time.Unix(0, s.slots(s.T, id)[0].SubmitTime)
}

func TestOneOfSeveralIsKilled(t *testing.T) {
	playSeveral(t, func(s scene) {
		s.then("a follower", func(s scene) {
			_, followers := s.Roles()
			s.survivesTheKillOf(followers[0], followers[1], 2)
		})
		s.then("the leader", func(s scene) {
			leader, followers := s.Roles()
			s.survivesTheKillOf(leader, followers[0], 3)
		})
	})
}

func (s scene) survivesTheKillOf(victim, survivor *cluster.Coordinator, newEnvironment int) {
	held := s.Claim(1)
	talks := s.talkOnEach(held)
	detached, err := s.Client.Execute(s.Ctx, held.ID, client.ExecuteRequest{Program: client.Program{Command: talk.Counter}, Pipes: true, Detached: true})
	s.Must(err)
	stream, err := victim.Client.Attach(s.Ctx, held.ID, detached.ExecutionID, client.AttachOptions{Binary: true})
	s.Must(err)
	visitors := s.startTraffic()

	killed := time.Now()
	s.Must(victim.Stop(syscall.SIGKILL))
	var counted bytes.Buffer
	_, err = stream.Copy(s.Ctx, &counted, &counted)
	require.ErrorIs(s.T, err, client.ErrCutOff)
	require.NotEmpty(s.T, counted)
	require.ErrorIs(s.T, talks[victim].Wait().Err, client.ErrCutOff)
	assert.WithinDuration(s.T, killed, s.on(survivor).newPoolFills(newEnvironment), failover)

	stream, err = s.Client.Attach(s.Ctx, held.ID, detached.ExecutionID, client.AttachOptions{Verdict: true, Binary: true, From: stream.Offsets()})
	s.Must(err)
	s.Exec(held, "touch stop")
	last, err := stream.Copy(s.Ctx, &counted, &counted)
	s.Must(err)
	assert.Equal(s.T, "exited 5", last.Verdict.String())
	assert.Equal(s.T, talk.WholeCount(counted.String()), counted.String())

	s.Must(victim.Start())
	s.awaitCancelled(held, talks[victim].ExecutionID)
	delete(talks, victim)
	for _, conversation := range talks {
		s.Intact(conversation)
	}
	visitors.stop(victim)
	s.restOnEach(held)
	s.Release(held)
}

func TestOneOfSeveralIsCutOff(t *testing.T) {
	playSeveral(t, func(s scene) {
		s.Put(2, scenes.Environment(0))
		held := []client.Runner{s.claimOn(s.Nodes[0], 2), s.claimOn(s.Nodes[1], 2)}

		s.then("from a node: the leader from one, a follower from the other", func(s scene) {
			leader, followers := s.Roles()
			whole, cut := s.on(followers[1]), []*cluster.Coordinator{leader, followers[0]}
			talks := []*talk.Talk{whole.Talk(held[0]), whole.Talk(held[1])}
			visitors := s.startTraffic()
			leader.Link(s.Nodes[0]).Cut()
			followers[0].Link(s.Nodes[1]).Stall()

			held = append(held, whole.claimOn(s.Nodes[0], 2)) // which the leader has never heard of
			s.neverDenied(cut, held)
			whole.Works(held...)

			leader.Link(s.Nodes[0]).Heal()
			followers[0].Link(s.Nodes[1]).Heal()
			visitors.stop(cut...)
			s.Intact(talks[0])
			s.Intact(talks[1])
			s.restOnEach(held...)
		})
		s.then("from Nomad: the leader and a follower", func(s scene) {
			leader, followers := s.Roles()
			whole, cut := s.on(followers[1]), []*cluster.Coordinator{leader, followers[0]}
			talks := s.talkOnEach(held[0])
			visitors := s.startTraffic()
			began := time.Now()
			leader.Nomad.Cut()
			followers[0].Nomad.Cut()

			s.neverDenied(cut, held)
			assert.WithinDuration(s.T, began, whole.newPoolFills(3), failover)
			held = append(held, whole.Claim(3))
			for _, co := range cut {
				s.On(co).Works(held...)
				_, err := co.Client.Environment(s.Ctx, 3)
				s.notKnowing(err)
				_, err = co.Client.Claim(s.Ctx, client.ClaimRequest{EnvironmentID: 3, Wait: new(1.0)})
				s.notKnowing(err)
			}

			leader.Nomad.Heal()
			followers[0].Nomad.Heal()
			visitors.stop(cut...)
			for _, conversation := range talks {
				s.Intact(conversation)
			}
			s.restOnEach(held...)
		})
	})
}

// claimOn claims from an empty pool without vacant slots, while Nomad can place only on this node.
func (s scene) claimOn(node *cluster.Node, environment int) client.Runner {
	s.T.Helper()
	other := s.Nodes[0]
	if other == node {
		other = s.Nodes[1]
	}
	s.setEligible(false, other)
	defer s.setEligible(true, other)
	r := s.Claim(environment)
	require.Equal(s.T, node.ID, r.NodeID)
	return r
}

// neverDenied asks the coordinators about the runners until past the grace. Each answer is the truth or a 5xx.
func (s scene) neverDenied(coordinators []*cluster.Coordinator, runners []client.Runner) {
	s.T.Helper()
	var askers sync.WaitGroup
	defer askers.Wait()
	over := time.Now().Add(pastTheGrace)
	for _, co := range coordinators {
		for _, r := range runners {
			askers.Go(func() {
				for last := false; !last && retry.Wait(s.Ctx, 500*time.Millisecond) == nil; {
					last = time.Now().After(over)
					record, err := co.Client.Runner(s.Ctx, r.ID)
					assert.Nil(s.T, record.Verdict, "%s on %s", r.ID, co.Name)
					_, filesErr := co.Client.ListFiles(s.Ctx, r.ID, client.ListRequest{})
					for _, err := range []error{err, filesErr} {
						if err != nil {
							s.notKnowing(err)
						}
					}
				}
			})
		}
	}
}

func TestServersAreAwayAndTheLeaderOfSeveralDies(t *testing.T) {
	playSeveral(t, func(s scene) {
		s.vacate(1, 3) // a run that dies with the leader keeps its slot for a while
		held := s.Claim(1)
		s.rest(held)
		leader, followers := s.Roles()
		talks := []*talk.Talk{s.On(followers[0]).Talk(held), s.On(followers[1]).Talk(held)}
		visitors := s.startTraffic()

		s.Must(s.Servers[0].Stop(syscall.SIGKILL))
		s.Must(leader.Stop(syscall.SIGKILL))
		<-time.After(pastTheGrace)
		visitors.stop(leader)
		for i, co := range followers {
			r := s.On(co).Claim(1)
			other := s.On(followers[1-i])
			other.Works(r, held)
			other.Release(r)
			s.On(co).Ends(r, verdict.Released)
			s.Intact(talks[i])
		}

		s.Must(cluster.StartAll(s.Servers[0].Process, leader.Process))
		s.restOnEach(held)
	})
}

func TestSeveralAreReplacedInTurn(t *testing.T) {
	playSeveral(t, func(s scene) {
		held := s.Claim(1)
		visitors := s.startTraffic()
		inTurn := func(name string, replace func(scene, *cluster.Coordinator)) {
			s.then(name, func(s scene) {
				for _, co := range s.Coordinators {
					replace(s, co)
					s.AwaitCoordinators()
				}
			})
		}
		inTurn("by a reload", func(s scene, co *cluster.Coordinator) {
			conversation := s.On(co).Talk(held)
			s.Must(co.Reload())
			s.Intact(s.On(co).Talk(held))
			s.Intact(conversation)
			s.Must(s.AwaitPredecessors())
		})
		inTurn("by a restart, with a program attached", func(s scene, co *cluster.Coordinator) {
			conversation := s.On(co).Talk(held)
			s.Must(co.Signal(syscall.SIGTERM))
			s.Eventually(func(t *assert.CollectT) {
				assert.Equal(t, http.StatusServiceUnavailable, client.StatusOf(co.Client.Ready(s.Ctx)))
			})
			s.Eventually(func(t *assert.CollectT) {
				leader, err := s.LeadingCoordinator()
				require.NoError(t, err)
				assert.NotEqual(t, co.Name, leader.Name)
			})
			s.On(co).Works(held)
			s.Intact(conversation)
			s.Eventually(func(t *assert.CollectT) { assert.False(t, co.Running()) })
			s.Must(co.Start())
		})
		inTurn("by a restart, with none", func(s scene, co *cluster.Coordinator) { s.Must(co.Restart(syscall.SIGTERM)) })
		s.newPoolFills(2)
		visitors.stop()
		s.restOnEach(held)
	})
}
