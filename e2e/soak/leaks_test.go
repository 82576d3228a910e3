//go:build slow

package soak

import (
	"context"
	"fmt"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"nereus/e2e/cluster"
	"nereus/e2e/internal/census"
	"nereus/shared/retry"
)

// holdings is what the coordinators and the drivers hold between them.
type holdings struct{ goroutines, descriptors int }

func measure(t *testing.T, c *cluster.Cluster) (h holdings) {
	for _, co := range c.Coordinators {
		for series, sum := range map[string]*int{"go_goroutines": &h.goroutines, "process_open_fds": &h.descriptors} {
			value, err := co.Metric(series)
			require.NoError(t, err)
			require.Positive(t, value, series)
			*sum += int(value)
		}
	}
	for _, node := range c.Nodes {
		pid, err := node.DriverPID()
		require.NoError(t, err)
		open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
		require.NoError(t, err)
		h.descriptors += len(open)
	}
	return h
}

// steady drops the connections that are merely kept for reuse, and measures once three readings agree. Nomad stays cut
// off meanwhile, since a list leaves a varying number of them. So do the balancer's checks.
func steady(t *testing.T, c *cluster.Cluster) holdings {
	require.NoError(t, c.Balancer.Stop(syscall.SIGKILL))
	defer func() { require.NoError(t, c.Balancer.Start()) }()
	for _, co := range c.Coordinators {
		co.Client.HTTP.CloseIdleConnections()
		co.Nomad.Cut()
		defer co.Nomad.Heal()
	}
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
