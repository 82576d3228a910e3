package network

import (
	"context"
	"errors"
	"net"

	"nereus/driver/internal/engine"
)

// The labels of a container that holds a direct sandbox's namespace.
const (
	sandboxLabel     = "nereus.runner-network-of"
	sandboxNodeLabel = "nereus.runner-network-on" // the driver's id
)

// ErrHolderEnded means that Docker has taken back a direct sandbox's address and ports. It may give them to another
// runner while the namespace still has them, so the sandbox must end.
var ErrHolderEnded = errors.New("the container that held the runner's network has ended")

// Attach returns a container that holds a namespace in the runners' network for a direct sandbox. Docker gives it the
// address, ports and resolver that the runner would have as a container of Docker's. It is safe to repeat.
func (r *Runners) Attach(ctx context.Context, sandboxID string, runner engine.Spec, supervisor string) (engine.Container, error) {
	holder, _, err := ensureHolder(ctx, r.engine, supervisor, engine.Spec{
		Name: holderName(sandboxID), Labels: map[string]string{sandboxLabel: sandboxID, sandboxNodeLabel: r.node},
		Runtime: runner.Runtime, Network: runner.Network,
	})
	switch {
	case errors.Is(err, engine.ErrConflict): // Docker is still carrying out the call of an earlier driver
		err = engine.MarkRetryable(err)
	case err == nil && !holder.Running:
		err = engine.MarkRetryable(ErrHolderEnded)
	}
	return holder, err
}

// Holder describes the container that Attach returned. Any error but ErrHolderEnded means that Docker cannot tell.
func (r *Runners) Holder(ctx context.Context, sandboxID string) (engine.Container, error) {
	holder, err := r.engine.Inspect(ctx, holderName(sandboxID))
	if errors.Is(err, engine.ErrNotFound) || err == nil && !holder.Running {
		err = ErrHolderEnded
	}
	return holder, err
}

// Detach removes a sandbox's holder, if it has one. The sandbox's processes must have ended.
func (r *Runners) Detach(ctx context.Context, sandboxID string) error {
	return r.engine.Remove(ctx, holderName(sandboxID))
}

// SweepHolders removes the holders of orphaned sandboxes. On a node without the runners' network it calls no engine.
func (r *Runners) SweepHolders(ctx context.Context, orphaned func(sandboxID string) bool) error {
	if _, absent := net.InterfaceByName(r.name); absent != nil {
		return nil //nolint:nilerr // a holder needs the network
	}
	holders, err := r.engine.List(ctx, sandboxNodeLabel, r.node)
	for _, holder := range holders {
		id := holder.Labels[sandboxLabel]
		if probeInUse := id == r.probeID() && r.probing.Load(); !probeInUse && orphaned(id) {
			err = errors.Join(err, r.engine.Remove(ctx, holder.ID))
		}
	}
	return err
}
