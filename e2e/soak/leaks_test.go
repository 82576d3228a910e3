//go:build slow

package soak

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"nereus/e2e/cluster"
	"nereus/e2e/internal/census"
	"nereus/shared/retry"
)

// holdings is what the coordinator and the drivers hold between them.
type holdings struct{ goroutines, descriptors int }

var goroutineGauge = regexp.MustCompile(`(?m)^go_goroutines (\d+)$`)

func measure(t *testing.T, c *cluster.Cluster) holdings {
	response, err := http.Get(c.Coordinator.URL + "/metrics")
	require.NoError(t, err)
	defer response.Body.Close()
	metrics, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	gauge := goroutineGauge.FindSubmatch(metrics)
	require.NotNil(t, gauge, "no goroutine count in: %s", metrics)

	var h holdings
	h.goroutines, err = strconv.Atoi(string(gauge[1]))
	require.NoError(t, err)
	pids := []int{c.Coordinator.PID()}
	for _, node := range c.Nodes {
		pid, err := node.DriverPID()
		require.NoError(t, err)
		pids = append(pids, pid)
	}
	for _, pid := range pids {
		open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
		require.NoError(t, err)
		h.descriptors += len(open)
	}
	return h
}

// steady drops the connections that are merely kept for reuse, and measures once three readings agree. Nomad stays cut
// off meanwhile, since a list leaves a varying number of them.
func steady(t *testing.T, c *cluster.Cluster) holdings {
	c.Coordinator.Client.HTTP.CloseIdleConnections()
	c.Coordinator.Nomad.Cut()
	defer c.Coordinator.Nomad.Heal()
	var last holdings
	agreeing := 0
	poll(t.Context(), 2*time.Second, time.Minute, func() bool {
		if now := measure(t, c); now == last {
			agreeing++
		} else {
			last, agreeing = now, 0
		}
		return agreeing == 2
	})
	return last
}

// growth returns what is still held beyond the baseline after two minutes, in which idle connections expire.
func growth(t *testing.T, c *cluster.Cluster, baseline holdings) holdings {
	for deadline := time.Now().Add(2 * time.Minute); ; {
		now := steady(t, c)
		grown := holdings{max(0, now.goroutines-baseline.goroutines), max(0, now.descriptors-baseline.descriptors)}
		if grown == (holdings{}) || time.Now().After(deadline) {
			return grown
		}
	}
}

// settle waits for the cluster to come to rest, and returns what keeps it from that.
func settle(ctx context.Context, c *cluster.Cluster) (found census.Census, err error) {
	poll(ctx, time.Second, stuck, func() bool {
		found, err = census.Take(ctx, c)
		return err == nil && found.Err() == nil
	})
	return found, err
}

// poll returns once the condition holds or the limit has passed. Its caller judges what the last look found.
func poll(ctx context.Context, interval, limit time.Duration, condition func() bool) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for !condition() && retry.Wait(ctx, interval) == nil {
	}
}
