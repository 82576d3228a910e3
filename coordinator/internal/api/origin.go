package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"nereus/coordinator/internal/fleet"
	"nereus/coordinator/internal/store"
	"nereus/shared/link"
)

const olderDriver = "an older driver has started its runners"

// origin is where a claim or a run gets its runner, and the files with which that begins.
type origin struct {
	server      *Server
	environment int
	// snapshot is nil for the image's own files. It lies in share.
	snapshot *store.Snapshot
	share    *store.Share
}

// originOf looks up the snapshot that a request names, if it does. That also supplies an environment which is left out.
func (s *Server) originOf(w *exchange, environment *int, snapshotID *string) (from origin, err error) {
	from.server = s
	owner, err := w.owner()
	if err != nil {
		return from, err
	} else if snapshotID == nil && owner != w.caller.Name {
		return from, badRequest("caller: names the owner of a snapshotId, and there is none; only its own token can claim a runner for %s", owner)
	}
	if snapshotID != nil {
		if *snapshotID == "" { // as from a runner whose snapshot is not stored yet
			return from, badRequest("snapshotId: is empty; leave it out for a runner with only the image's files")
		}
		from.share = s.options.Store.Of(owner)
		record, err := from.share.Snapshot(w.request.Context(), *snapshotID)
		if err != nil {
			return from, fmt.Errorf("snapshotId: %w", err)
		}
		from.snapshot, environment = &record, cmp.Or(environment, &record.Environment)
	}
	from.environment, err = requestedEnvironment(environment)
	return from, err
}

// claim is the coordinator's Claim. If no runner can do what a field asks for, the error names the field and the cause.
func (o origin) claim(ctx context.Context, claim fleet.Claim, deliver func(link.Task) error) (err error) {
	field := "snapshotOnEnd"
	if o.snapshot == nil {
		err = o.server.coordinator.Claim(ctx, claim, deliver)
	} else {
		field, err = "snapshotId", o.server.options.Snapshots.Fork(ctx, o.share, *o.snapshot, claim, deliver)
	}
	switch {
	case errors.Is(err, fleet.ErrOtherImage):
		return fmt.Errorf("%s: %w", field, err)
	case errors.Is(err, fleet.ErrCannotSnapshot):
		return fmt.Errorf("%s: %w: %s", field, err, cmp.Or(o.server.whyNotDirect(ctx, o.environment), olderDriver))
	case errors.Is(err, fleet.ErrCannotKeepAlive):
		return fmt.Errorf("keepAlive: %w: %s", err, olderDriver)
	default:
		return err
	}
}
