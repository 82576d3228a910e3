// Package metrics serves the coordinator's state and history to Prometheus.
package metrics

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"nereus/coordinator/internal/caller"
	"nereus/coordinator/internal/control"
	"nereus/coordinator/internal/fleet"
	"nereus/coordinator/internal/store"
	"nereus/coordinator/internal/traffic"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

const environmentLabel, callerLabel = "environment", "caller"

// Meters counts what happens.
type Meters struct {
	Traffic traffic.Meter

	claims, verdicts               *prometheus.CounterVec
	claimWait, executionTime       *prometheus.HistogramVec
	startTime, executionsPerRunner *prometheus.HistogramVec
	requests                       *prometheus.CounterVec
	requestTime                    *prometheus.HistogramVec
	// callers are those of the configuration.
	callers                           []caller.Caller
	callerClaims, callerExecutionTime *prometheus.CounterVec
}

// New returns meters at zero.
func New(callers []caller.Caller) *Meters {
	m := &Meters{
		callers: callers,
		callerClaims: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "nereus_caller_claims_total", Help: "Claims by the name of their token, and by result.",
		}, []string{callerLabel, "result"}),
		callerExecutionTime: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "nereus_caller_execution_seconds_total", Help: "Wall time of the executions in each caller's runners, counted by the leader alone.",
		}, []string{callerLabel}),
		claims: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "nereus_claims_total", Help: "Claims by result: granted, refused, over_quota, abandoned or failed.",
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
		startTime: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "nereus_runner_start_seconds", Help: "Time that drivers took to start a runner's container, counted by the leader alone.",
			Buckets: []float64{.01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 120},
		}, []string{environmentLabel, "sandbox"}),
		executionsPerRunner: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "nereus_runner_executions", Help: "Executions that each claimed runner had by its end, counted by the leader alone.",
			Buckets: []float64{0, 1, 2, 3, 5, 10, 25, 100, 1000},
		}, []string{environmentLabel}),
		requests: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "nereus_http_requests_total", Help: "Requests by their route's pattern and their answer's status.",
		}, []string{"route", "status"}),
		requestTime: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "nereus_http_request_seconds", Help: "Time until a request's answer began.",
			Buckets: []float64{.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 10, 60, 600},
		}, []string{"route"}),
	}
	// Prometheus sees no increase in a series that begins at 1, and an alert on these must fire at the first.
	for _, reason := range []verdict.Reason{
		verdict.OOMKilled, verdict.StartFailed, verdict.Preempted, verdict.KilledExternally, verdict.EngineRestarted,
		verdict.NodeRebooted, verdict.NodeLost,
	} {
		m.verdicts.WithLabelValues("runner", string(reason), "false")
	}
	for _, c := range callers {
		if c.MaxRunners > 0 {
			m.callerClaims.WithLabelValues(c.Name, "over_quota")
		}
	}
	return m
}

// Handler serves the meters, and the coordinator's state at each scrape.
func (m *Meters) Handler(coordinator *control.Coordinator, store *store.Store, certificates Certificates) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(m.claims, m.verdicts, m.claimWait, m.executionTime, state{coordinator.Status, time.Now()},
		m.callerClaims, m.callerExecutionTime, holdings{m.callers, coordinator},
		m.startTime, m.executionsPerRunner, m.requests, m.requestTime, fullness{m.callers, store}, certificates,
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	registry.MustRegister(trafficCounters(&m.Traffic)...)
	scrape := promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		coordinator.AwaitStart(r.Context())
		scrape.ServeHTTP(w, r)
	})
}

// ObserveClaim is control.Options.OnClaim.
func (m *Meters) ObserveClaim(claim fleet.Claim, waited time.Duration, err error) {
	id, result := strconv.Itoa(claim.Environment), "failed"
	switch {
	case err == nil:
		result = "granted"
		m.claimWait.WithLabelValues(id).Observe(waited.Seconds())
		m.claims.WithLabelValues(id, "refused") // so that the first refusal is an increase
	case errors.Is(err, fleet.ErrOverload):
		result = "refused"
	case errors.Is(err, fleet.ErrMaxRunners):
		result = "over_quota"
	case errors.Is(err, context.Canceled):
		result = "abandoned"
	}
	m.claims.WithLabelValues(id, result).Inc()
	m.callerClaims.WithLabelValues(claim.Caller, result).Inc()
}

// ObserveStart is control.Options.OnStart.
func (m *Meters) ObserveStart(runner link.Task) {
	m.startTime.WithLabelValues(strconv.Itoa(runner.Environment), string(cmp.Or(runner.Sandbox, link.Docker))).
		Observe(max(runner.Started.Sub(runner.Created).Seconds(), 0))
}

// ObserveEnd is control.Options.OnEnd.
func (m *Meters) ObserveEnd(runner link.Task, executions int) {
	m.executionsPerRunner.WithLabelValues(strconv.Itoa(runner.Environment)).Observe(float64(executions))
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
			m.callerExecutionTime.WithLabelValues(event.Task.Caller()).Add(max(event.Execution.Usage.Wall.Seconds(), 0))
		}
	case event.Task.Runner:
		kind = "runner"
	}
	m.verdicts.WithLabelValues(kind, string(ending.Reason), strconv.FormatBool(ending.Expected)).Inc()
}
