package serve

import (
	"context"
	"net/http"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"nereus/coordinator/internal/api"
	"nereus/shared/retry"
)

const (
	// keepAliveLinger is how long an idle connection stays open for one more request, whose answer tells the client to
	// open another. Closing it under a busy client would fail a request that is already on its way.
	keepAliveLinger = 2 * time.Second
	// briefWork is how long a shutdown holds new connections back, so that the requests under way can finish.
	briefWork = 400 * time.Millisecond
	// flushTimeout is how long the answers of a finished shutdown get to reach their clients.
	flushTimeout = 250 * time.Millisecond
	pollInterval = 25 * time.Millisecond
)

// setKeepAlive says whether clients may reuse connections. Unlike the http.Server's own switch, it closes no idle one.
func (s *service) setKeepAlive(allowed bool) {
	s.closeAfterAnswer.Store(!allowed)
	s.http.SetKeepAlivesEnabled(true)
}

func (s *service) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if s.closeAfterAnswer.Load() {
		w.Header().Set("Connection", "close")
	}
	s.meters.Measure(s.api, w, r)
}

// await reports whether the condition came to hold in time. It first lets connections that were just accepted send
// their requests.
func (s *service) await(ctx context.Context, limit time.Duration, condition func(api.Activity) bool) bool {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for retry.Wait(ctx, pollInterval) == nil {
		if condition(s.api.Activity()) {
			return true
		}
	}
	return false
}

// shutDown serves on until a moment at which no request or attached program would be cut, or until the timeout.
//
// Under load such a moment never comes by itself. So whenever all work under way is young, new connections are held back
// briefly. If some of that work turns out to be long, they are let in again.
func (s *service) shutDown(ctx context.Context) {
	s.api.BeginShutdown()
	notify(s.log, daemon.SdNotifyStopping)
	s.setKeepAlive(false)
	s.coordinator.StepAside()
	s.log.Info("shutting down once executions have finished; runners stay", "timeout", s.config.ShutdownTimeout.String())
	deadline := time.Now().Add(s.config.ShutdownTimeout)
	_ = retry.Wait(ctx, min(s.config.ShutdownDelay, s.config.ShutdownTimeout))
	for {
		inTime := s.await(ctx, time.Until(deadline), func(a api.Activity) bool { return a.Longest < briefWork })
		s.apiSockets.setOpen(false)
		if s.await(ctx, briefWork, func(a api.Activity) bool { return a.Requests+a.Programs == 0 }) || !inTime {
			return
		}
		s.apiSockets.setOpen(true)
	}
}

// endRequests ends what is still under way, and closes the connections.
func (s *service) endRequests() {
	s.apiSockets.release()
	s.linkSockets.release()
	if left := s.api.Activity(); left.Requests+left.Programs > 0 {
		s.log.Warn("ending what has not finished", "requests", left.Requests, "programs", left.Programs)
	}
	s.api.End()
	closing, cancel := context.WithTimeout(context.Background(), flushTimeout)
	defer cancel()
	if s.http.Shutdown(closing) != nil {
		_ = s.http.Close()
	}
}
