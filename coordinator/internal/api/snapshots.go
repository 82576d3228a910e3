package api

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/http"
	"time"

	"nereus/coordinator/client"
	"nereus/coordinator/internal/control"
	"nereus/coordinator/internal/fleet"
	"nereus/coordinator/internal/snapshots"
	"nereus/coordinator/internal/store"
	"nereus/shared/link"
)

func snapshotOf(record store.Snapshot) client.Snapshot {
	return client.Snapshot{
		ID: record.ID, RunnerID: record.RunnerID, EnvironmentID: record.Environment,
		Image: record.Packed.Image, ImageDigest: string(record.Packed.ImageDigest),
		Labels: client.Labels(record.Labels), Size: record.Packed.Size, Created: record.Created, Expires: record.Expires,
	}
}

func (s *Server) createSnapshot(w *exchange, r *http.Request) error {
	var asked client.SnapshotRequest
	err := w.readJSON(maxRequestSize, func(body []byte) error {
		if len(body) == 0 {
			return nil
		}
		return decodeBody(body, &asked)
	})
	key, keyErr := w.idempotencyKey()
	owner, ownerErr := w.owner()
	if err := cmp.Or(ownerErr, err, keyErr, checkLabels(asked.Labels), checkRange("expiresIn", asked.ExpiresIn, 0, maxSeconds)); err != nil {
		return err
	}
	request := snapshots.Request{
		Caller: owner, RunnerID: r.PathValue("runnerId"), Labels: link.Labels(asked.Labels), Expiry: time.Duration(asked.ExpiresIn) * time.Second,
	}
	if key != "" {
		request.Key, request.Digest = key, digest(asked)
	}
	ctx, cancel := until(r.Context(), s.lifetime.working)
	defer cancel()
	record, err := s.options.Snapshots.Take(ctx, request)
	if err != nil {
		return s.lifetime.blameShutdown(err)
	}
	return w.answer(snapshotOf(record))
}

// namedShare returns the caller's part of the store, or the part that an admin names.
func (s *Server) namedShare(w *exchange) (*store.Share, error) {
	owner, err := w.owner()
	return s.options.Store.Of(owner), err
}

// ofSnapshots makes a handler of one for the namedShare.
func (s *Server) ofSnapshots(serve func(*exchange, *http.Request, *store.Share) error) handler {
	return func(w *exchange, r *http.Request) error {
		share, err := s.namedShare(w)
		if err != nil {
			return err
		}
		return serve(w, r, share)
	}
}

func getSnapshot(w *exchange, r *http.Request, share *store.Share) error {
	record, err := share.Snapshot(r.Context(), r.PathValue("snapshotId"))
	if err != nil {
		return err
	}
	return w.answer(snapshotOf(record))
}

func deleteSnapshot(w *exchange, r *http.Request, share *store.Share) error {
	if err := share.DeleteSnapshot(r.Context(), r.PathValue("snapshotId")); err != nil {
		return err
	}
	return noContent(w)
}

func listSnapshots(w *exchange, r *http.Request, share *store.Share) error {
	q := queryOf(r)
	environment, runnerID := int(q.number("executionEnvironmentId", anyEnvironment, 0, math.MaxInt32)), q.Get("runnerId")
	labels, limit := q.labelFilter(), int(q.number("limit", defaultPageSize, 1, maxPageSize))
	if q.err != nil {
		return q.err
	}
	page := client.SnapshotPage{Snapshots: []client.Snapshot{}}
	for record, err := range share.Snapshots(r.Context(), q.Get("after")) {
		switch {
		case err != nil:
			return err
		case environment != anyEnvironment && environment != record.Environment:
		case runnerID != "" && runnerID != record.RunnerID, !labels.matches(record.Labels):
		case len(page.Snapshots) == limit:
			page.Next = page.Snapshots[limit-1].ID
			return w.answer(page)
		default:
			snapshot := snapshotOf(record)
			if err := w.memory.Take(len(encoded(snapshot))); err != nil {
				return err
			}
			page.Snapshots = append(page.Snapshots, snapshot)
		}
	}
	return w.answer(page)
}

// finalSnapshotOf says what has become of the snapshot that a runner was to leave.
func finalSnapshotOf(runner link.Task) client.FinalSnapshot {
	switch final := runner.FinalSnapshot; {
	case runner.Verdict == nil || runner.Lease == nil || !runner.Lease.SnapshotOnEnd:
		return client.FinalSnapshot{}
	case final == nil: // only its driver sets that, and Nomad has the verdict
		return client.FinalSnapshot{SnapshotError: fmt.Sprintf("its files are on node %s, which is lost", runner.NodeName)}
	case final.Pending():
		return client.FinalSnapshot{SnapshotPending: fmt.Sprintf("it is on its way from node %s to the store", runner.NodeName)}
	default:
		return client.FinalSnapshot{SnapshotID: final.ID, SnapshotError: final.Problem}
	}
}

// finalSnapshotWithObstacle adds what keeps a pending one from the store.
func (s *Server) finalSnapshotWithObstacle(runner fleet.Entry) client.FinalSnapshot {
	final := finalSnapshotOf(runner.Task)
	if final.SnapshotPending == "" {
		return final
	}
	if !runner.Linked {
		final.SnapshotPending += ", but that node is out of reach"
	} else if obstacle := s.options.Snapshots.Obstacle(); obstacle != nil {
		final.SnapshotPending += ", but " + obstacle.Error()
	}
	return final
}

// withFinalSnapshot adds to a 410 what has become of the runner's files.
func (s *Server) withFinalSnapshot(err error) error {
	gone, ok := errors.AsType[*control.GoneError](err)
	if !ok {
		return err
	}
	refusal := refusalOf(err)
	if refusal.FinalSnapshot = s.finalSnapshotWithObstacle(gone.Record); refusal.FinalSnapshot != (client.FinalSnapshot{}) {
		refusal.Message += "; " + refusal.DescribeSnapshot()
	}
	return &refusal
}
