// Package api serves the coordinator's HTTP API: Poseidon's routes unchanged, and what Nereus adds to them.
package api

import (
	"cmp"
	"errors"
	"net/http"
	"time"

	"github.com/hashicorp/go-hclog"

	"nereus/coordinator/client"
	"nereus/coordinator/internal/budget"
	"nereus/coordinator/internal/control"
	"nereus/coordinator/internal/execution"
	"nereus/coordinator/internal/fleet"
	"nereus/coordinator/internal/snapshots"
	"nereus/coordinator/internal/store"
	"nereus/coordinator/internal/traffic"
)

const (
	defaultClientTimeout = 2 * time.Minute
	defaultMemoryBudget  = 1 << 30
)

// Options configure a Server. The zero value serves everybody.
type Options struct {
	// Tokens admit callers. Without any, everybody is caller.Default.
	Tokens []Token
	// PoolThreshold is the share of idle runners under which a pool makes GET /health fail.
	PoolThreshold float64
	// ClientTimeout is how long a client may show no life before it is dropped.
	ClientTimeout time.Duration
	// MemoryBudget is how many bytes of memory the bodies and answers under way may cost together.
	MemoryBudget int64
	// Ceilings bound the limits that an environment may set for itself.
	Ceilings  fleet.Ceilings
	Store     *store.Store
	Snapshots *snapshots.Keeper
	Traffic   *traffic.Meter
	Logger    hclog.Logger
	// MonitorRoutes are served to admins and observers, and OpenRoutes without a token. Their keys are patterns of http.ServeMux.
	MonitorRoutes, OpenRoutes map[string]http.Handler
}

// Server is the API's http.Handler.
type Server struct {
	coordinator *control.Coordinator
	options     Options
	log         hclog.Logger
	mux         *http.ServeMux
	guard       *guard
	lifetime    *lifetime
	memory      *budget.Budget
}

// handler serves a route. It returns an error only before it has begun its answer.
type handler func(*exchange, *http.Request) error

func fromHTTP(next http.Handler) handler {
	return func(w *exchange, r *http.Request) error {
		next.ServeHTTP(w, r)
		return nil
	}
}

// New returns the API of a coordinator.
func New(coordinator *control.Coordinator, options Options) *Server {
	options.ClientTimeout = cmp.Or(options.ClientTimeout, defaultClientTimeout)
	s := &Server{
		coordinator: coordinator, options: options, log: cmp.Or(options.Logger, hclog.NewNullLogger()),
		mux: http.NewServeMux(), guard: newGuard(options.Tokens),
		lifetime: newLifetime(), memory: budget.New(cmp.Or(options.MemoryBudget, defaultMemoryBudget)),
	}
	for _, route := range s.routes() {
		s.mux.Handle(route.method+" "+client.BasePath+route.path, s.answering(s.restrict(route.access, route.serve)))
	}
	for pattern, handler := range options.MonitorRoutes {
		s.mux.Handle(pattern, s.answering(s.restrict(monitors, fromHTTP(handler))))
	}
	for pattern, handler := range options.OpenRoutes {
		s.mux.Handle(pattern, s.answering(fromHTTP(handler)))
	}
	return s
}

type route struct {
	method, path string
	serve        handler
	access       access
}

func (s *Server) routes() []route {
	const (
		get, put, post, patch, del = http.MethodGet, http.MethodPut, http.MethodPost, http.MethodPatch, http.MethodDelete

		environment = "/execution-environments/{environmentId}"
		runner      = "/runners/{runnerId}"
		program     = runner + "/executions/{executionId}"
		blob        = "/blobs/{digest}"
		snapshot    = "/snapshots/{snapshotId}"
	)
	return []route{
		{get, "/health", s.health, everybody},
		{get, "/version", s.version, everybody},
		{get, "/live", s.live, everybody},
		{get, "/ready", s.ready, everybody},
		{get, "/openapi.yaml", s.openAPI, anyCaller},
		{get, "/status", s.status, anyCaller},
		{get, "/events", s.events, users},
		{get, "/lookup/{id...}", s.lookup, users},
		{get, "/jobs/{id...}", s.job, admins},

		{get, "/statistics/execution-environments", s.statistics, anyCaller},
		{get, "/execution-environments", s.listEnvironments, anyCaller},
		{get, environment, s.getEnvironment, anyCaller},
		{put, environment, s.putEnvironment, admins},
		{del, environment, s.deleteEnvironment, admins},

		{post, "/runners", s.claim, users},
		{get, "/runners", s.listRunners, users},
		{get, runner, s.getRunner, recordOwners},
		{patch, runner, s.changeRunner, users},
		{del, runner, s.release, users},

		{patch, runner + "/files", s.updateFiles, users},
		{get, runner + "/files", s.listFiles, users},
		{get, runner + "/files/raw", s.download, users},
		{put, runner + "/files/raw", s.upload, users},
		{get, runner + "/files/archive", s.getArchive, users},
		{put, runner + "/files/archive", s.putArchive, users},

		{put, blob, s.ofBlob(putBlob), users},
		{http.MethodHead, blob, s.ofBlob(headBlob), users},
		{get, blob, s.ofBlob(s.getBlob), users},
		{del, blob, s.ofBlob(deleteBlob), users},

		{post, runner + "/snapshots", s.createSnapshot, users},
		{get, "/snapshots", s.ofSnapshots(listSnapshots), users},
		{get, snapshot, s.ofSnapshots(getSnapshot), users},
		{del, snapshot, s.ofSnapshots(deleteSnapshot), users},

		{post, runner + "/execute", s.execute, users},
		{get, runner + "/websocket", s.attach, users},
		{get, program, s.getExecution, recordOwners},
		{del, program, s.cancel, users},
		{get, program + "/output", s.output, users},
		{post, program + "/signal", s.signal, users},

		{post, "/run", s.run, users},
		{post, runner + "/run", s.runSteps, users},
	}
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	if r.ContentLength != 0 {
		// Before it answers, net/http reads a body that no handler wanted, and would wait for it without end.
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(s.options.ClientTimeout))
	}
	if handler, pattern := s.mux.Handler(r); pattern == "" {
		handler.ServeHTTP(bodiless{w}, r)
		return
	}
	s.mux.ServeHTTP(w, r)
}

// bodiless drops the text of the router's own 404 and 405, which Poseidon sends without a body.
type bodiless struct{ http.ResponseWriter }

func (bodiless) Write(text []byte) (int, error) { return len(text), nil }

// answering counts a request while it is under way, and turns its handler's error into an answer.
func (s *Server) answering(serve handler) http.Handler {
	return http.HandlerFunc(func(writer http.ResponseWriter, r *http.Request) {
		w := s.newExchange(writer, r)
		s.lifetime.enter(w)
		defer s.lifetime.leave(w)
		defer w.memory.Close()
		err := serve(w, r)
		if err == nil {
			return
		}
		_, deliberate := errors.AsType[*client.Error](err)
		if !deliberate && r.Context().Err() == nil && refusalOf(err).Status >= http.StatusInternalServerError {
			s.log.Warn("request failed", "route", r.Pattern, "caller", w.caller.Name, "runner_id", hclog.Quote(r.PathValue("runnerId")), "error", hclog.Quote(err.Error()))
		}
		writeError(w, s.withFinalSnapshot(err))
	})
}

// runner returns the runner that a request's path names.
func (s *Server) runner(r *http.Request) execution.Runner {
	return execution.Runner{Coordinator: s.coordinator, ID: r.PathValue("runnerId"), Traffic: s.options.Traffic}
}
