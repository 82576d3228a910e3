//go:build slow

package faults_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/e2e/internal/callers"
	"nereus/shared/verdict"
)

// Invariant 7 forbids a 410 while a node may have the runner, and invariant 14 that another's runner is told from an unknown one.
func TestCallersAreKeptApartWhileANodeIsAway(t *testing.T) {
	options := cluster.Options{Nodes: 2, Token: adminToken, Settings: callers.Settings, CoordinatorEnv: []string{"NEREUS_CLAIM_WAIT=5s"}}
	play(t, options, func(s scene) {
		node, owner := s.Nodes[0], s.as(callers.Owner)
		s.setEligible(false, s.Nodes[1])
		s.fill(1, 2)
		s.awaitOpenSlots()
		strangers := s.as(callers.Stranger).Claim(1)
		owners := callers.Acquire(t, owner.Client)
		walk := func(s scene, unlinked bool) {
			callers.Walk{T: s.T, Via: s.Client, StrangersRunner: strangers.ID, Unlinked: unlinked}.AsOthers(owners)
		}
		s.then("unlinked", func(s scene) {
			node.Link.Cut()
			s.awaitLinked(node, false)
			walk(s, true)
			node.Link.Heal()
			s.awaitLinked(node, true)
			owners.RequireIntact(s.T, owner.Client)
		})

		s.restartCoordinator("NEREUS_NODE_GRACE=10s")
		s.awaitAllLinked()
		s.setEligible(true, s.Nodes[1])
		s.setEligible(false, node)
		node.Link.Cut()
		lost := func(s scene) {
			owner := s.as(callers.Owner)
			owner.Ends(client.Runner{Task: owners.Runner}, verdict.NodeLost)
			s.Eventually(func(t *assert.CollectT) {
				_, err := owner.Client.Runner(s.Ctx, "1-00000000-0000-4000-8000-000000000000")
				require.Equal(t, http.StatusGone, client.StatusOf(err), "%v", err)
			})
			walk(s, false)
		}
		s.then("lost", func(s scene) {
			s.as(callers.Stranger).AwaitEnd(strangers, verdict.NodeLost)
			strangers = s.as(callers.Stranger).ClaimWith(client.ClaimRequest{EnvironmentID: 1, Wait: new(120.0)})
			lost(s)
		})
		s.then("lost, after a restart", func(s scene) {
			s.restartCoordinator()
			lost(s)
		})
		s.then("returned", func(s scene) {
			node.Link.Heal()
			s.awaitLinked(node, true)
			lost(s)
		})
	})
}
