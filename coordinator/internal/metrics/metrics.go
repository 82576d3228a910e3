// Package metrics serves the coordinator's state and history to Prometheus.
package metrics

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"nereus/coordinator/internal/control"
	"nereus/coordinator/internal/fleet"
	"nereus/shared/verdict"
)

const environmentLabel = "environment"

// Meters counts what happens.
type Meters struct {
	claims, verdicts         *prometheus.CounterVec
	claimWait, executionTime *prometheus.HistogramVec
}

// New returns meters at zero.
func New() *Meters {
	m := &Meters{
		claims: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "nereus_claims_total", Help: "Claims by result: granted, refused, abandoned or failed.",
		}, []string{environmentLabel, "result"}),
		verdicts: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "nereus_verdicts_total", Help: "Verdicts, counted by the leader alone. A stop that Nomad explains later counts again under that reason.",
		}, []string{"kind", "reason", "expected"}),
		claimWait: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "nereus_claim_wait_seconds", Help: "Time until a claim was granted.",
			Buckets: []float64{.001, .005, .025, .1, .5, 1, 2.5, 5, 10, 30, 120, 600},
		}, []string{environmentLabel}),
		executionTime: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "nereus_execution_seconds", Help: "Wall time of executions.",
			Buckets: []float64{.01, .05, .25, 1, 2.5, 5, 10, 30, 60, 300, 1800},
		}, []string{environmentLabel}),
	}
	// Prometheus sees no increase in a series that begins at 1, and an alert on these must fire at the first.
	for _, reason := range []verdict.Reason{
		verdict.OOMKilled, verdict.StartFailed, verdict.Preempted, verdict.KilledExternally, verdict.EngineRestarted,
		verdict.NodeRebooted, verdict.NodeLost,
	} {
		m.verdicts.WithLabelValues("runner", string(reason), "false")
	}
	return m
}

// Handler serves the meters, and the coordinator's state at each scrape.
func (m *Meters) Handler(coordinator *control.Coordinator) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(m.claims, m.verdicts, m.claimWait, m.executionTime, state{coordinator.Status, time.Now()},
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	scrape := promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		coordinator.AwaitStart(r.Context())
		scrape.ServeHTTP(w, r)
	})
}

// ObserveClaim is control.Options.OnClaim.
func (m *Meters) ObserveClaim(environment int, waited time.Duration, err error) {
	id, result := strconv.Itoa(environment), "failed"
	switch {
	case errors.Is(err, fleet.ErrUnknownEnvironment):
		return // else any client could add series without end
	case err == nil:
		result = "granted"
		m.claimWait.WithLabelValues(id).Observe(waited.Seconds())
		m.claims.WithLabelValues(id, "refused") // so that the first refusal is an increase
	case errors.Is(err, fleet.ErrOverload):
		result = "refused"
	case errors.Is(err, context.Canceled):
		result = "abandoned"
	}
	m.claims.WithLabelValues(id, result).Inc()
}

// ObserveEvent is control.Options.OnEvent.
func (m *Meters) ObserveEvent(event control.Event) {
	kind, ending := "task", event.Verdict()
	switch {
	case event.Past:
		return
	case event.Execution != nil:
		kind = "execution"
		if !event.Execution.Started.IsZero() {
			m.executionTime.WithLabelValues(strconv.Itoa(event.Task.Environment)).Observe(event.Execution.Usage.Wall.Seconds())
		}
	case event.Task.Runner:
		kind = "runner"
	}
	m.verdicts.WithLabelValues(kind, string(ending.Reason), strconv.FormatBool(ending.Expected)).Inc()
}
