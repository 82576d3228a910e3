package metrics

import (
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/internal/control"
	"nereus/coordinator/internal/fleet"
)

func TestRunnersAreLeftOutWhileSomeAreUncounted(t *testing.T) {
	for uncounted, want := range []int{3, 0} {
		registry := prometheus.NewRegistry()
		registry.MustRegister(state{status: func() control.Status { return control.Status{Pools: []fleet.Pool{{Uncounted: uncounted}}} }})
		families, err := registry.Gather()
		require.NoError(t, err)
		series := map[string]int{}
		for _, family := range families {
			series[family.GetName()] = len(family.GetMetric())
		}
		require.Equal(t, 1, series["nereus_pool_size"])
		require.Equal(t, want, series["nereus_pool_runners"])
	}
}
