package api

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"

	"nereus/coordinator/client"
	"nereus/coordinator/internal/control"
	"nereus/coordinator/internal/fleet"
	"nereus/coordinator/internal/store"
	"nereus/shared/link"
)

// claimRequest tells a missing environment from environment 0, and a missing snapshot from an empty id.
type claimRequest struct {
	client.ClaimRequest
	Environment *int    `json:"executionEnvironmentId"`
	SnapshotID  *string `json:"snapshotId,omitempty"`
}

// claim leaves out what the origin decides.
func (c claimRequest) claim(key string) (fleet.Claim, error) {
	if c.KeepAlive != "" && c.KeepAlive != client.KeepAliveExecution {
		return fleet.Claim{}, badRequest("keepAlive: want execution, got %.40q", c.KeepAlive)
	}
	inactivity, inactivityErr := inactivityOf(&c.InactivityTimeout)
	wait, waitErr := waitOf(c.Wait)
	claim := fleet.Claim{
		Inactivity: inactivity, Labels: link.Labels(c.Labels), Wait: wait, SnapshotOnEnd: c.SnapshotOnEnd, KeepAlive: link.KeepAlive(c.KeepAlive),
	}
	if key != "" {
		c.Wait = nil // a retry may have more or less time left
		claim.Key, claim.Digest = digest(key), digest(c)
	}
	return claim, cmp.Or(inactivityErr, waitErr, checkLabels(c.Labels))
}

// waitOf returns nil for a request that leaves its wait to the coordinator.
func waitOf(seconds *float64) (*time.Duration, error) {
	if seconds == nil {
		return nil, nil
	}
	wait, err := duration("wait", *seconds, maxWait)
	return &wait, err
}

func inactivityOf(seconds *int) (time.Duration, error) {
	const field = "inactivityTimeout"
	if err := required(field, seconds); err != nil {
		return 0, err
	}
	return time.Duration(*seconds) * time.Second, checkRange(field, *seconds, 0, maxSeconds)
}

func (s *Server) claim(w *exchange, r *http.Request) error {
	var request claimRequest
	if err := w.readBody(maxRequestSize, &request); err != nil {
		return err
	}
	key, keyErr := w.idempotencyKey()
	claim, err := request.claim(key)
	if err := cmp.Or(keyErr, err); err != nil {
		return err
	}
	from, err := s.originOf(w, request.Environment, request.SnapshotID)
	if errors.Is(err, store.ErrNoSnapshot) && key != "" {
		return s.repeatClaim(w, claim, err)
	} else if err != nil {
		return err
	}
	if claim.Environment = from.environment; claim.SnapshotOnEnd {
		claim.SnapshotLimit = s.options.Snapshots.Limit
	}
	if claim, err = w.claimAs(claim); err != nil {
		return err
	}
	ctx, cancel := until(r.Context(), s.lifetime.working)
	defer cancel()
	answered := false
	err = from.claim(ctx, claim, func(runner link.Task) error {
		answered = true
		return cmp.Or(writeJSON(w, http.StatusOK, encoded(claimOf(runner))), w.connection.Flush())
	})
	if answered {
		return nil
	}
	return s.lifetime.blameShutdown(err)
}

func claimOf(runner link.Task) client.Claim {
	return client.Claim{RunnerID: runner.ID, MappedPorts: each(runner.Ports, portOf)}
}

// repeatClaim answers a retry whose snapshot has been removed since its first attempt got a runner. If that got none, it refuses.
func (s *Server) repeatClaim(w *exchange, claim fleet.Claim, refusal error) error {
	first, err := s.coordinator.ListRunners(w.request.Context(), func(runner fleet.Entry) bool {
		lease := runner.Lease
		return lease != nil && lease.Confirmed && lease.Key == claim.Key && lease.Digest == claim.Digest
	})
	if err != nil {
		return notKnownYet(err)
	} else if len(first) == 0 {
		return refusal
	}
	return w.answer(claimOf(first[0].Task))
}

func (s *Server) release(w *exchange, r *http.Request) error {
	ctx, cancel := s.withNodeDeadline(r)
	defer cancel()
	if err := s.coordinator.Release(ctx, r.PathValue("runnerId")); err != nil {
		return err
	}
	return noContent(w)
}

func (s *Server) changeRunner(w *exchange, r *http.Request) error {
	var change struct {
		InactivityTimeout *int `json:"inactivityTimeout"`
	}
	if err := w.readBody(maxRequestSize, &change); err != nil {
		return err
	}
	timeout, err := inactivityOf(change.InactivityTimeout)
	if err != nil {
		return err
	}
	ctx, cancel := s.withNodeDeadline(r)
	defer cancel()
	if _, err := s.coordinator.SetInactivity(ctx, r.PathValue("runnerId"), timeout); err != nil {
		return err
	}
	return noContent(w)
}

func (s *Server) getRunner(w *exchange, r *http.Request) error {
	record, err := s.record(r)
	if err != nil {
		return err
	}
	runner := runnerWithExecutions(record)
	runner.FinalSnapshot = s.finalSnapshotWithObstacle(record.Entry)
	return w.answer(runner)
}

// record returns the driver's record of the runner that a request's path names.
func (s *Server) record(r *http.Request) (control.Record, error) {
	ctx, cancel := s.withNodeDeadline(r)
	defer cancel()
	return s.coordinator.Runner(ctx, r.PathValue("runnerId"))
}

// withNodeDeadline bounds how long a request waits for a node that is out of reach.
func (s *Server) withNodeDeadline(r *http.Request) (context.Context, context.CancelFunc) {
	return context.WithTimeout(r.Context(), s.coordinator.Patience())
}
