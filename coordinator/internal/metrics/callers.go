package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"nereus/coordinator/internal/caller"
	"nereus/coordinator/internal/control"
)

// holdings reads what each caller has at each scrape.
type holdings struct {
	callers     []caller.Caller
	coordinator *control.Coordinator
}

// Describe names nothing, as state's does.
func (holdings) Describe(chan<- *prometheus.Desc) {}

func (h holdings) Collect(out chan<- prometheus.Metric) {
	complete := h.coordinator.Status().Incomplete == ""
	for _, c := range h.callers {
		g := gauges{out, prometheus.Labels{callerLabel: c.Name}}
		if c.MaxRunners > 0 {
			g.set("caller_max_runners", "The token's max_runners.", float64(c.MaxRunners))
		}
		if complete && c.Role != caller.Observer {
			g.set("caller_runners", "Claimed runners that live, by the name of their token.", float64(h.coordinator.HoldingsOf(c.Name).AllRunners()))
		}
	}
}
