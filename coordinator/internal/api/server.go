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
	"nereus/coordinator/internal/store"
)

const (
	defaultClientTimeout = 2 * time.Minute
	defaultMemoryBudget  = 1 << 30
)

// Options configure a Server. The zero value serves everybody.
type Options struct {
	Token string
	// PoolThreshold is the share of idle runners under which a pool makes GET /health fail.
	PoolThreshold float64
	// ClientTimeout is how long a client may show no life before it is dropped.
	ClientTimeout time.Duration
	// MemoryBudget is how many bytes of memory the bodies and answers under way may cost together.
	MemoryBudget int64
	// Ceilings bound the limits that an environment may set for itself.
	Ceilings fleet.Ceilings
	Store    *store.Store
	Logger   hclog.Logger
	// Routes are served behind the token and OpenRoutes without it. Their keys are patterns of http.ServeMux.
	Routes, OpenRoutes map[string]http.Handler
}

// Server is the API's http.Handler.
type Server struct {
	coordinator *control.Coordinator
	options     Options
	log         hclog.Logger
	mux         *http.ServeMux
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
		mux: http.NewServeMux(), lifetime: newLifetime(), memory: budget.New(cmp.Or(options.MemoryBudget, defaultMemoryBudget)),
	}
	guard := newGuard(options.Token)
	for _, route := range s.routes() {
		handler := s.answering(route.serve)
		if !route.open {
			handler = guard.protect(handler)
		}
		s.mux.Handle(route.method+" "+client.BasePath+route.path, handler)
	}
	for pattern, handler := range options.Routes {
		s.mux.Handle(pattern, guard.protect(s.answering(fromHTTP(handler))))
	}
	for pattern, handler := range options.OpenRoutes {
		s.mux.Handle(pattern, s.answering(fromHTTP(handler)))
	}
	return s
}

type route struct {
	method, path string
	serve        handler
	open         bool
}

func (s *Server) routes() []route {
	const (
		get, put, post, patch, del = http.MethodGet, http.MethodPut, http.MethodPost, http.MethodPatch, http.MethodDelete

		environment = "/execution-environments/{environmentId}"
		runner      = "/runners/{runnerId}"
		program     = runner + "/executions/{executionId}"
		blob        = "/blobs/{digest}"
	)
	return []route{
		{get, "/health", s.health, true},
		{get, "/version", s.version, true},
		{get, "/live", s.live, true},
		{get, "/ready", s.ready, true},
		{get, "/openapi.yaml", s.openAPI, false},
		{get, "/status", s.status, false},
		{get, "/events", s.events, false},
		{get, "/lookup/{id...}", s.lookup, false},
		{get, "/jobs/{id...}", s.job, false},

		{get, "/statistics/execution-environments", s.statistics, false},
		{get, "/execution-environments", s.listEnvironments, false},
		{get, environment, s.getEnvironment, false},
		{put, environment, s.putEnvironment, false},
		{del, environment, s.deleteEnvironment, false},

		{post, "/runners", s.claim, false},
		{get, "/runners", s.listRunners, false},
		{get, runner, s.getRunner, false},
		{patch, runner, s.changeRunner, false},
		{del, runner, s.release, false},

		{patch, runner + "/files", s.updateFiles, false},
		{get, runner + "/files", s.listFiles, false},
		{get, runner + "/files/raw", s.download, false},
		{put, runner + "/files/raw", s.upload, false},
		{get, runner + "/files/archive", s.getArchive, false},
		{put, runner + "/files/archive", s.putArchive, false},

		{put, blob, ofBlob(s.putBlob), false},
		{http.MethodHead, blob, ofBlob(s.headBlob), false},
		{get, blob, ofBlob(s.getBlob), false},
		{del, blob, ofBlob(s.deleteBlob), false},

		{post, runner + "/execute", s.execute, false},
		{get, runner + "/websocket", s.attach, false},
		{get, program, s.getExecution, false},
		{del, program, s.cancel, false},
		{get, program + "/output", s.output, false},
		{post, program + "/signal", s.signal, false},

		{post, "/run", s.run, false},
		{post, runner + "/run", s.runSteps, false},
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
			s.log.Warn("request failed", "route", r.Pattern, "runner_id", hclog.Quote(r.PathValue("runnerId")), "error", hclog.Quote(err.Error()))
		}
		writeError(w, err)
	})
}

// runner returns the runner that a request's path names.
func (s *Server) runner(r *http.Request) execution.Runner {
	return execution.Runner{Coordinator: s.coordinator, ID: r.PathValue("runnerId"), Blobs: s.options.Store}
}
