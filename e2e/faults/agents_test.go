package faults_test

import (
	"syscall"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/e2e/internal/scenes"
	"nereus/e2e/internal/talk"
	"nereus/shared/verdict"
)

// claimOnEachNode returns a runner of environment 3 on each node, each in a talk.
func (s scene) claimOnEachNode() (held []client.Runner, talks []*talk.Talk) {
	s.Put(3, scenes.Environment(0))
	for _, node := range s.Nodes {
		s.setEligible(false, s.Nodes...)
		s.setEligible(true, node)
		r := s.Claim(3)
		require.Equal(s.T, node.ID, r.NodeID)
		held, talks = append(held, r), append(talks, s.Talk(r))
	}
	s.setEligible(true, s.Nodes...)
	return held, talks
}

func TestAllAgentsRestart(t *testing.T) {
	play(t, cluster.Options{}, func(s scene) {
		held, talks := s.claimOnEachNode()
		s.fill(1, 3)
		s.fill(2, 1)
		for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
			s.restartAgents(signal)
			s.Release(s.Claim(1))
			s.rest(held...)
		}
		for _, conversation := range talks {
			s.Intact(conversation)
		}
	})
}

const drainOnShutdown = `leave_on_terminate = true
client {
  drain_on_shutdown { deadline = "2s" }
}`

func TestAllAgentsDrainOnShutdown(t *testing.T) {
	play(t, cluster.Options{NodeHCL: drainOnShutdown}, func(s scene) {
		held, talks := s.claimOnEachNode()
		s.fill(1, 3)
		s.fill(2, 1)

		s.restartAgents(syscall.SIGTERM)
		for _, node := range s.Nodes {
			s.awaitDrained(node)
		}
		s.setEligible(true, s.Nodes...)
		for i, r := range held {
			s.CutOff(talks[i], verdict.Drained)
			s.Ends(r, verdict.Drained)
		}
		s.rest(s.Claim(1), s.Claim(2), s.Claim(3))
	})
}

func TestAgentStaysDown(t *testing.T) {
	testAgentStaysDown(t, cluster.Options{ServerHCL: quickHeartbeats}, 0)
}

// testAgentStaysDown keeps the agent down until Nomad has missed it, and at least for the outage.
func testAgentStaysDown(t *testing.T, options cluster.Options, outage time.Duration) {
	play(t, options, func(s scene) {
		node, held := s.crowd()
		conversation := s.Talk(held)

		s.Must(node.Agent.Stop(syscall.SIGTERM))
		over := time.After(outage)
		s.awaitStatus(node, nomad.NodeStatusDisconnected)
		s.claimsAvoid(node)
		<-over

		s.Must(node.Agent.Start())
		s.rest(held)
		s.Intact(conversation)
	})
}

func (s scene) drain(node *cluster.Node, deadline time.Duration) {
	s.T.Helper()
	_, err := s.API.Nodes().UpdateDrain(node.ID, &nomad.DrainSpec{Deadline: deadline}, false, nil)
	s.Must(err)
}

func (s scene) awaitDrained(node *cluster.Node) {
	s.T.Helper()
	s.Eventually(func(t *assert.CollectT) {
		info, _, err := s.API.Nodes().Info(node.ID, nil)
		require.NoError(t, err)
		require.NotNil(t, info.LastDrain)
		assert.Equal(t, nomad.DrainStatusComplete, info.LastDrain.Status)
	})
}

func TestDrainWaitsForClaimedRunnersOnly(t *testing.T) {
	play(t, cluster.Options{}, func(s scene) {
		node, held := s.crowd()
		conversation, idle := s.Talk(held), s.Runners(s.T, client.Idle)

		s.drain(node, time.Hour)
		for _, r := range idle {
			s.AwaitEnd(r, verdict.Drained)
		}
		s.claimsAvoid(node)
		s.awaitIdle(1, 3)
		s.Intact(conversation)

		s.Release(held)
		s.awaitDrained(node)
		s.Ends(held, verdict.Released)
		s.rest()
	})
}

func TestDrainEndsClaimedRunnersAtItsDeadline(t *testing.T) {
	play(t, cluster.Options{}, func(s scene) {
		s.fill(1, 3)
		for name, deadline := range map[string]time.Duration{"reached": 3 * time.Second, "forced": -1} {
			s.then(name, func(s scene) {
				held := s.Claim(1)
				conversation, node, began := s.Talk(held), s.Node(held.NodeID), time.Now()
				s.drain(node, deadline)
				s.CutOff(conversation, verdict.Drained)
				ended := s.AwaitEnd(held, verdict.Drained)
				assert.False(s.T, ended.Inferred)
				assert.GreaterOrEqual(s.T, ended.Time.Sub(began), deadline)
				s.rest()
				s.awaitDrained(node)
				s.setEligible(true, node)
			})
		}
		s.then("cancelled", func(s scene) {
			held := s.Claim(1)
			conversation, node := s.Talk(held), s.Node(held.NodeID)
			s.drain(node, time.Hour)
			s.awaitNode(node, func(t *assert.CollectT, n client.Node) { assert.Equal(t, client.SchedulingDraining, n.Scheduling) })
			s.nomad("node", "drain", "-disable", "-yes", node.ID)
			ambiguous := time.After(2 * time.Second) // Nomad 1.6 records a stop in that time like the drain's last
			s.rest(held)
			s.Intact(conversation)

			<-ambiguous
			s.nomad("alloc", "stop", "-detach", held.AllocationID)
			s.rest()
			s.Ends(held, verdict.Stopped) // the drain's record is still there, and is not the reason
		})
	})
}
