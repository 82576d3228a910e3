package scenes

import (
	"slices"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/e2e/cluster"
)

// On returns the scene with a client that speaks to one coordinator, past the balancer.
func (s Scene) On(co *cluster.Coordinator) Scene {
	s.Client = co.Client
	return s
}

// AwaitCoordinators waits until each coordinator is linked to every node and gets requests from the balancer.
func (s Scene) AwaitCoordinators() {
	s.T.Helper()
	s.Eventually(func(t *assert.CollectT) { assert.NoError(t, s.AllLinked()) })
	if s.Balancer != nil {
		s.Must(s.Balancer.WaitReady())
	}
}

// Roles waits until exactly one coordinator says that it leads.
func (s Scene) Roles() (leader *cluster.Coordinator, followers []*cluster.Coordinator) {
	s.T.Helper()
	s.Eventually(func(t *assert.CollectT) {
		var err error
		leader, err = s.LeadingCoordinator()
		require.NoError(t, err)
	})
	return leader, slices.DeleteFunc(slices.Clone(s.Coordinators), func(co *cluster.Coordinator) bool { return co == leader })
}
