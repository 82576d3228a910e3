package faults_test

import (
	"net/http"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
)

func TestRestartWithAWrongLinkSecret(t *testing.T) {
	// A refused request waits 5 s for the link, and so outlasts this grace.
	play(t, cluster.Options{Nodes: 1, CoordinatorEnv: []string{"NEREUS_NODE_GRACE=3s"}}, func(s scene) {
		const why = "no driver has linked since the coordinator started"
		s.fill(1, 1)
		held := s.Claim(1)
		s.Rest(held)

		s.Must(s.Coordinator.Stop(syscall.SIGKILL))
		s.Coordinator.Env = append(s.Coordinator.Env, "NEREUS_LINK_SECRET=not-the-secret-of-the-drivers-0123456789", "NEREUS_CLAIM_WAIT=1s")
		s.startBlind()
		_, err := s.Client.Execute(s.Ctx, held.ID, client.Command("true"))
		assert.Equal(s.T, http.StatusServiceUnavailable, client.StatusOf(err))
		assert.ErrorContains(s.T, err, why)
		_, err = s.Client.Claim(s.Ctx, client.ClaimRequest{EnvironmentID: 1})
		assert.ErrorContains(s.T, err, why)
		_, err = s.Client.Statistics(s.Ctx)
		assert.Equal(s.T, http.StatusServiceUnavailable, client.StatusOf(err))
		assert.ErrorContains(s.T, err, why)
		status, err := s.Client.Status(s.Ctx)
		s.Must(err)
		assert.Contains(s.T, status.LinkProblem, why)
		s.awaitProblem(1, why)
		s.Eventually(func(t *assert.CollectT) { assert.Contains(t, s.Coordinator.Log(), "[WARN]  nereus: "+why) })
		require.NotContains(s.T, s.Coordinator.Log(), "node_lost")

		s.restartCoordinator("NEREUS_LINK_SECRET="+cluster.LinkSecret, "NEREUS_NODE_GRACE=5m")
		s.Rest(held)
	})
}

func TestTheFirstStatisticsAfterARestartAreTrue(t *testing.T) {
	play(t, cluster.Options{Nodes: 1}, func(s scene) {
		s.fill(1, 2)
		s.Rest(s.Claim(1))
		s.Must(s.Coordinator.Stop(syscall.SIGKILL))
		s.Must(s.Coordinator.Launch())
		var first map[int]client.PoolStatistics
		s.Eventually(func(t *assert.CollectT) {
			var err error
			first, err = s.Client.Statistics(s.Ctx)
			require.NoError(t, err)
		})
		assert.Equal(s.T, map[int]client.PoolStatistics{1: {ID: 1, PrewarmingPoolSize: 2, IdleRunners: 2, UsedRunners: 1}}, first)
	})
}
