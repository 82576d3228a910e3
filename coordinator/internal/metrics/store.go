package metrics

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"nereus/coordinator/internal/caller"
	"nereus/coordinator/internal/store"
)

// storePatience is how long a scrape waits for a count of the store, whose outage must not cost it the other metrics.
const storePatience = 2 * time.Second

// fullness reads at each scrape how much of the store is taken.
type fullness struct {
	callers []caller.Caller
	store   *store.Store
}

// Describe names nothing, as state's does.
func (fullness) Describe(chan<- *prometheus.Desc) {}

func (f fullness) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), storePatience)
	defer cancel()
	usage, known := f.store.Usage(ctx)
	all := gauges{out: out}
	all.set("store_size_bytes", "The setting store_size_mb.", float64(usage.Size))
	if !known {
		return
	}
	all.set("store_used_bytes", "What blobs and snapshots take of the store.", float64(usage.Total))
	for _, c := range f.callers {
		if c.Role != caller.Observer {
			gauges{out, prometheus.Labels{callerLabel: c.Name}}.set("caller_store_bytes", "What the caller has in the store.", float64(usage.ByCaller[c.Name]))
		}
	}
}
