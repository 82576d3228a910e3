package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"nereus/coordinator/internal/traffic"
)

var flowLabels = map[traffic.Flow]struct{ kind, direction string }{
	traffic.FileIn: {"file", "in"}, traffic.FileOut: {"file", "out"},
	traffic.ProgramIn: {"program", "in"}, traffic.ProgramOut: {"program", "out"},
	traffic.BlobIn: {"blob", "in"}, traffic.BlobOut: {"blob", "out"},
	traffic.SnapshotIn: {"snapshot", "in"}, traffic.SnapshotOut: {"snapshot", "out"},
}

func trafficCounters(meter *traffic.Meter) (counters []prometheus.Collector) {
	for flow, labels := range flowLabels {
		counters = append(counters, prometheus.NewCounterFunc(prometheus.CounterOpts{
			Name: "nereus_moved_bytes_total", Help: "Content that this coordinator has moved into and out of runners and the store.",
			ConstLabels: prometheus.Labels{"kind": labels.kind, "direction": labels.direction},
		}, func() float64 { return float64(meter.Total(flow)) }))
	}
	return counters
}
