package faults_test

import (
	"net/http"
	"testing"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/shared/verdict"
)

func TestLinkCut(t *testing.T) {
	// A stalled link is the harder case: nobody is told, and the coordinator must notice by itself.
	for name, cut := range map[string]func(*cluster.Gate){"closed": (*cluster.Gate).Cut, "stalled": (*cluster.Gate).Stall} {
		t.Run(name, func(t *testing.T) {
			play(t, cluster.Options{}, func(s scene) {
				node, held := s.crowd()
				conversation := s.Talk(held)

				cut(node.Link)
				s.claimsAvoid(node)
				s.awaitLinked(node, false)
				assert.Equal(s.T, client.Claimed, s.Runner(held.ID).State)

				node.Link.Heal()
				s.Intact(conversation)
				s.rest(held)
			})
		})
	}
}

func TestNodeCutFromNomad(t *testing.T) {
	play(t, cluster.Options{ServerHCL: quickHeartbeats}, func(s scene) {
		node, held := s.crowd()
		conversation := s.Talk(held)

		node.RPC.Cut()
		s.awaitStatus(node, nomad.NodeStatusDisconnected)
		s.Works(held)
		s.Must(conversation.Flowing())
		r := s.Claim(1)
		s.Works(r)
		s.Release(r)

		s.then("and from the coordinator, then healed", func(s scene) {
			node.Link.Cut()
			s.claimsAvoid(node)
			node.RPC.Heal()
			node.Link.Heal()
			s.Intact(conversation)
			s.rest(held)
		})
	})
}

var shortGrace = cluster.Options{ServerHCL: quickHeartbeats, CoordinatorEnv: []string{"NEREUS_NODE_GRACE=12s"}}

func TestNodeLost(t *testing.T) {
	for name, fromNomad := range map[string]bool{"its link alone": false, "Nomad's connection too": true} {
		t.Run(name, func(t *testing.T) {
			play(t, shortGrace, func(s scene) {
				node, held := s.crowd()
				conversation := s.Talk(held)
				expiring := s.ClaimWith(client.ClaimRequest{EnvironmentID: 1, InactivityTimeout: 6})

				node.Link.Cut()
				if fromNomad {
					node.RPC.Cut()
				}
				s.CutOff(conversation, verdict.NodeLost)
				lost := s.AwaitEnd(held, verdict.NodeLost)
				assert.False(s.T, lost.Expected)
				s.Ends(expiring, verdict.NodeLost)
				s.claimsAvoid(node)

				s.restartCoordinator()
				s.Ends(held, verdict.NodeLost)

				// The driver has meanwhile ended one of them as inactive, and clients have heard otherwise.
				node.RPC.Heal()
				node.Link.Heal()
				s.awaitAllLinked()
				s.rest()
				s.restartCoordinator()
				s.awaitAllLinked()
				s.Ends(held, verdict.NodeLost)
				s.Ends(expiring, verdict.NodeLost)
			})
		})
	}
}

// Nomad does not hear of each runner in an open slot, so the new coordinator has nobody to learn the runner's id from.
func TestNodeLostWhileTheCoordinatorRestarts(t *testing.T) {
	options := shortGrace
	options.Nodes = 2
	play(t, options, func(s scene) {
		s.fill(1, 0)
		released := s.vacate(1, 1)[0]
		held := s.Claim(1)
		require.Equal(s.T, released.AllocationID, held.AllocationID)
		s.awaitOpenSlots()
		link := s.Node(held.NodeID).Link
		link.Cut()
		s.restartCoordinator()
		s.Eventually(func(t *assert.CollectT) {
			_, err := s.Client.Execute(s.Ctx, held.ID, client.Command("true"))
			assert.Equal(t, http.StatusGone, client.StatusOf(err))
			assert.ErrorContains(t, err, "node_lost (inferred)")
		})

		link.Heal()
		s.awaitAllLinked()
		s.rest()
		assert.False(s.T, s.Ends(held, verdict.NodeLost).Inferred)
		s.Ends(released, verdict.Released)
		s.awaitVariables(false)
	})
}
