//go:build slow

package upgrade_test

import (
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/e2e/internal/scenes"
	"nereus/shared/verdict"
)

// keepVacantSlots leaves it to the test to end them.
var keepVacantSlots = cluster.Options{Nodes: 2, CoordinatorEnv: []string{"NEREUS_POOL_SHRINK_AFTER=1h"}}

func TestCoordinatorGoesBack(t *testing.T) {
	scenes.Play(t, keepVacantSlots, func(s scenes.Scene) {
		s.Put(1, scenes.Environment(1))
		kept, released, drained := s.Claim(1), s.Claim(1), s.Claim(1)
		ended := leaveVacantSlots(s, kept, released, drained)

		s.Then("the release clears the vacant slots away, and ends no runner", func(s scenes.Scene) {
			release().installCoordinator(s)
			s.Rest(kept, released, drained) // it counts no slot as vacant, so each job must have a runner
			s.Works(kept, released, drained)
			s.Ends(ended, verdict.Released)
		})
		s.Then("an open slot ends with its runner", func(s scenes.Scene) {
			s.Release(released)
			s.Ends(released, verdict.Released)
			servesFreshRunners(s)
			s.Rest(kept, drained)
		})
		s.Then("a drain ends open slots", func(s scenes.Scene) { drainUnder(s, drained, kept) })
		s.Then("slots stay vacant again after the next upgrade", func(s scenes.Scene) {
			checkout().installCoordinator(s)
			s.Ends(drained, verdict.Drained)
			leaveVacantSlots(s)
		})
	})
}

// The released driver does not know direct sandboxes, so a node is drained before it goes back.
func TestDriverGoesBackThroughADrain(t *testing.T) {
	scenes.Play(t, keepVacantSlots, func(s scenes.Scene) {
		s.Put(1, scenes.Environment(0))
		node := s.Nodes[0]
		ended := withEndedExecutions(s, claimOn(s, node))
		s.Release(ended)
		s.Ends(ended, verdict.Released)
		ended = s.Runner(ended.ID)
		drained := claimOn(s, node)
		allowOnly(s, node)
		leaveVacantSlots(s, drained)
		drainUnder(s, drained)

		s.Then("the release reads the journal", func(s scenes.Scene) {
			release().installDriver(s, node)
			checkout().installCoordinator(s) // a restart, so that it must ask the driver
			s.Ends(drained, verdict.Drained)
			again := s.Runner(ended.ID)
			assert.Equal(s.T, ended.Verdict, again.Verdict)
			assert.Equal(s.T, ended.Executions, again.Executions)
		})
		s.Then("its slots serve one runner each", func(s scenes.Scene) {
			first := claimOn(s, node)
			s.RunsIn(sandboxOf(s, node), first)
			s.Release(first)
			second := claimOn(s, node)
			assert.NotEqual(s.T, first.AllocationID, second.AllocationID)
			s.Rest(second)
			drainUnder(s, second)
		})
	})
}

// leaveVacantSlots returns a runner whose slot has outlived it.
func leaveVacantSlots(s scenes.Scene, held ...client.Runner) client.Runner {
	s.T.Helper()
	passing := []client.Runner{s.Claim(1), s.Claim(1), s.Claim(1)}
	for _, r := range passing {
		s.RunsIn(sandboxOf(s, s.Node(r.NodeID)), r)
		s.Release(r)
	}
	s.Rest(held...)
	environment, err := s.Client.Environment(s.Ctx, 1)
	s.Must(err)
	require.GreaterOrEqual(s.T, environment.Pool.Vacant, 2)
	return passing[0]
}

func servesFreshRunners(s scenes.Scene) {
	for range 3 {
		r := s.Claim(1)
		s.RunsIn(sandboxOf(s, s.Node(r.NodeID)), r)
		s.Works(r)
		s.Release(r)
	}
}

// drainUnder releases the other runners and drains the victim's node while a program runs in it. No allocation may stay
// on the node, which then takes slots again.
func drainUnder(s scenes.Scene, victim client.Runner, others ...client.Runner) {
	for _, r := range others {
		s.Release(r)
	}
	conversation := s.Talk(victim)
	_, err := s.API.Nodes().UpdateDrain(victim.NodeID, &nomad.DrainSpec{Deadline: 3 * time.Second}, false, nil)
	s.Must(err)
	s.CutOff(conversation, verdict.Drained)
	s.Ends(victim, verdict.Drained)
	s.Eventually(func(t *assert.CollectT) {
		node, _, err := s.API.Nodes().Info(victim.NodeID, nil)
		require.NoError(t, err)
		require.Equal(t, nomad.DrainStatusComplete, node.LastDrain.Status)
		allocations, _, err := s.API.Nodes().Allocations(victim.NodeID, nil)
		require.NoError(t, err)
		for _, allocation := range allocations {
			assert.True(t, allocation.ClientTerminalStatus(), allocation.ID)
		}
	})
	allowOnly(s, s.Nodes...)
	s.Rest()
}
