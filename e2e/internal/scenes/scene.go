// Package scenes has the steps and checks that fault tests share: a client that claims runners on a cluster of the
// test's own, and what that client must see.
package scenes

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/e2e/internal/census"
)

// Scene is a cluster with the test that runs on it. Its methods fail that test on any error.
type Scene struct {
	*cluster.Cluster
	T      *testing.T
	Ctx    context.Context
	Client *client.Client
}

// Play runs a test in parallel with others, on a cluster of its own. Claims there wait long enough for a busy machine.
func Play(t *testing.T, options cluster.Options, test func(Scene)) {
	t.Parallel()
	options.CoordinatorEnv = append([]string{"NEREUS_CLAIM_WAIT=1m"}, options.CoordinatorEnv...)
	cluster.Run(t, options, func(c *cluster.Cluster) {
		test(Scene{Cluster: c, T: t, Ctx: t.Context(), Client: c.Entrance()})
	})
}

// Then runs one more part of a test on the same cluster. The parts stop at the first that fails.
func (s Scene) Then(name string, part func(Scene)) {
	if !s.T.Run(name, func(t *testing.T) { s := s; s.T = t; part(s) }) {
		s.T.FailNow()
	}
}

// Must fails the test on an error.
func (s Scene) Must(err error) {
	s.T.Helper()
	require.NoError(s.T, err)
}

// Eventually repeats check until its assertions hold.
func (s Scene) Eventually(check func(*assert.CollectT)) {
	s.T.Helper()
	cluster.Eventually(s.T, check)
}

// Environment returns a small environment that has bash and Python.
func Environment(poolSize int) client.EnvironmentSpec {
	return client.EnvironmentSpec{Image: cluster.ImageDebian, PrewarmingPoolSize: poolSize, CPULimit: 20, MemoryLimit: 64}
}

// Put stores an environment, and does not wait for its pool.
func (s Scene) Put(id int, spec client.EnvironmentSpec) {
	s.T.Helper()
	_, err := s.Client.PutEnvironment(s.Ctx, id, spec)
	s.Must(err)
}

// Rest waits until every pool has exactly its size, these runners alone are claimed, and nothing is left of any other
// runner, or of a slot that is not vacant.
func (s Scene) Rest(held ...client.Runner) {
	s.T.Helper()
	var ids []string
	for _, r := range held {
		ids = append(ids, r.ID)
	}
	s.Eventually(func(t *assert.CollectT) {
		found, err := census.Take(s.Ctx, s.Cluster, ids...)
		require.NoError(t, err)
		require.NoError(t, found.Err())
	})
}
