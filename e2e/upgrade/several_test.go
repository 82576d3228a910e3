//go:build slow

package upgrade_test

import (
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/e2e/internal/census"
	"nereus/e2e/internal/scenes"
	"nereus/shared/verdict"
)

// A released driver dials one coordinator, so a second one is blind to its node.
func TestUpgradeToSeveralCoordinators(t *testing.T) {
	const grace = 12 * time.Second
	options := cluster.Options{Nodes: 2, Programs: release().dir, CoordinatorEnv: []string{"NEREUS_NODE_GRACE=" + grace.String()}}
	scenes.Play(t, options, func(s scenes.Scene) {
		s.Put(1, scenes.Environment(0))
		held := []client.Runner{claimOn(s, s.Nodes[0]), claimOn(s, s.Nodes[1])}
		onReleasedDriver := held[1]
		checkout().installCoordinator(s)

		s.Then("a handover with released drivers", func(s scenes.Scene) {
			s.Must(s.Coordinator.Reload())
			s.Works(held...)
			servesFreshRunners(s)
			s.Rest(held...)
		})

		first := s.Coordinator
		second, err := s.AddCoordinator()
		s.Must(err)
		s.Must(second.Install(filepath.Join(checkout().dir, "nereus")))
		s.Must(second.Start())
		s.Must(s.Dial(s.Nodes[0], first, second))
		checkout().installDriver(s, s.Nodes[0])

		neverLost := func(s scenes.Scene) {
			conversation := s.Talk(onReleasedDriver)
			for over := time.Now().Add(2 * grace); time.Now().Before(over); { // each request waits some seconds for the link
				_, err := second.Client.ListFiles(s.Ctx, onReleasedDriver.ID, client.ListRequest{})
				require.GreaterOrEqual(s.T, client.StatusOf(err), 500, "%v", err)
			}
			s.Intact(conversation)
			s.On(second).Works(held[0])
			r := claimOn(s, s.Nodes[1])
			s.Works(append(held, r)...)
			s.Release(r)
			s.Ends(r, verdict.Released)
			s.Eventually(func(t *assert.CollectT) {
				found, err := census.TakeThrough(s.Ctx, s.Cluster, []*cluster.Coordinator{first}, held[0].ID, held[1].ID)
				require.NoError(t, err)
				require.NoError(t, found.Err())
			})
		}
		s.Then("a released driver beside two coordinators", neverLost)
		s.Then("the same after the blind one has led", func(s scenes.Scene) {
			s.Must(first.Stop(syscall.SIGTERM))
			leader, _ := s.Roles()
			require.Equal(s.T, second.Name, leader.Name)
			s.Must(first.Start())
			awaitLinks(s)
			neverLost(s)
		})
		s.Then("with every driver upgraded, the first is not needed", func(s scenes.Scene) {
			s.Must(s.Dial(s.Nodes[1], first, second))
			checkout().installDriver(s, s.Nodes[1])
			s.AwaitCoordinators()
			s.Must(first.Stop(syscall.SIGTERM))
			s = s.On(second)
			s.Works(held...)
			s.Put(1, scenes.Environment(2))
			servesFreshRunners(s)
			s.Rest(held...)
		})
	})
}
