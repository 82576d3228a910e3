package api_test

import (
	"fmt"
	"net/http"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
)

func (u user) awaitWaiting(environment, claims int) {
	u.t.Helper()
	cluster.Eventually(u.t, func(t *assert.CollectT) {
		stored, err := u.Environment(u.ctx, environment)
		require.NoError(t, err)
		require.Equal(t, claims, stored.Pool.Waiting)
	})
}

func TestWaitingForARunner(t *testing.T) {
	t.Parallel()
	const brief, runs = time.Second, 1000
	cluster.Run(t, cluster.Options{CoordinatorEnv: []string{
		fmt.Sprint("NEREUS_CLAIM_WAIT=", brief), fmt.Sprint("NEREUS_CLIENT_TIMEOUT=", 2*brief), fmt.Sprint("NEREUS_SHUTDOWN_TIMEOUT=", 2*brief),
		"NEREUS_MEMORY_BUDGET_MB=256",
	}}, func(c *cluster.Cluster) {
		u := connectTo(t, c)
		unplaceable := spec(cluster.ImageBusybox, 0)
		unplaceable.CPULimit = 90_000
		id, long := u.environment(unplaceable), new(patience.Seconds())
		run := client.RunRequest{EnvironmentID: id, Steps: []client.Step{step("echo served", "")}, Wait: long}
		refusedAfter := func(wait *float64) time.Duration {
			began := time.Now()
			_, err := u.Claim(u.ctx, client.ClaimRequest{EnvironmentID: id, Wait: wait})
			requireRefusal(t, err, http.StatusInternalServerError, "no runner is available")
			require.Positive(t, client.RetryAfter(err))
			return time.Since(began)
		}

		// They arrive in groups, since a request that is slow to send itself is dropped after the brief client timeout.
		var clients sync.WaitGroup
		outcomes := make(chan error, runs)
		for sent := 1; sent <= runs; sent++ {
			clients.Go(func() {
				_, err := u.Run(u.ctx, run)
				outcomes <- err
			})
			if sent%100 == 0 {
				u.awaitWaiting(id, sent)
			}
		}
		refusedAfter(new(0.0))
		require.GreaterOrEqual(t, refusedAfter(nil), brief)
		require.GreaterOrEqual(t, refusedAfter(new(3*brief.Seconds())), 3*brief)
		require.Empty(t, outcomes, "the runs have outwaited every timeout, and claims behind them")

		// At a shutdown they wait on for as long as that may take, and are then told to come back.
		claimed := make(chan error, 1)
		clients.Go(func() {
			_, err := u.Claim(u.ctx, client.ClaimRequest{EnvironmentID: id, Wait: long})
			claimed <- err
		})
		u.awaitWaiting(id, runs+1)
		signalled := time.Now()
		require.NoError(t, c.Coordinator.Signal(syscall.SIGTERM))
		requireRefusal(t, <-claimed, http.StatusServiceUnavailable, "shutting down")
		require.GreaterOrEqual(t, time.Since(signalled), 2*brief)
		for range runs {
			err := <-outcomes
			requireRefusal(t, err, http.StatusServiceUnavailable, "shutting down")
			require.Positive(t, client.RetryAfter(err))
		}
		<-c.Coordinator.Exited()

		require.NoError(t, c.Coordinator.Start())
		clients.Go(func() {
			if result, err := u.Run(u.ctx, run); assert.NoError(t, err) {
				assert.Equal(t, "served\n", result.Steps[0].Stdout)
			}
		})
		u.awaitWaiting(id, 1)
		refusedAfter(nil)
		u.put(id, spec(cluster.ImageBusybox, 0))
		clients.Wait()
	})
}
