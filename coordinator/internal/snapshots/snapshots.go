// Package snapshots moves runners' files between the nodes and the store: on request, into a new runner, and after a runner's end.
package snapshots

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"github.com/hashicorp/go-hclog"

	"nereus/coordinator/internal/control"
	"nereus/coordinator/internal/execution"
	"nereus/coordinator/internal/fleet"
	"nereus/coordinator/internal/store"
	"nereus/shared/link"
	"nereus/shared/wire"
)

// forkAttempts bounds the runners that one claim uses up, if they end before they have their files.
const forkAttempts = 3

// Keeper is safe for concurrent use.
type Keeper struct {
	Coordinator *control.Coordinator
	Store       *store.Store
	// Limit bounds the bytes of a snapshot's files, and Expiry is how long one is kept unless its request says otherwise.
	Limit  int64
	Expiry time.Duration
	Log    hclog.Logger

	keys     link.Keys
	obstacle atomic.Pointer[obstacle]
}

// Request asks for a snapshot of a claimed runner.
type Request struct {
	Caller, RunnerID string
	Labels           link.Labels
	Expiry           time.Duration // 0 is the keeper's
	// Key is the idempotency key, if there is one, and Digest then a hash of the request.
	Key, Digest string
}

// Take stores a runner's files.
func (k *Keeper) Take(ctx context.Context, request Request) (store.Snapshot, error) {
	share, id := k.Store.Of(request.Caller), uuid.NewString()
	if request.Key != "" {
		// Any coordinator derives the same id, which is as hard to guess as the runner's.
		id = uuid.NewSHA1(uuid.Nil, []byte(request.RunnerID+"/"+request.Key)).String()
		unlock, err := k.keys.Lock(ctx, id)
		if err != nil {
			return store.Snapshot{}, err
		}
		defer unlock()
		switch first, err := share.Snapshot(ctx, id); {
		case err == nil && first.Request != request.Digest:
			return store.Snapshot{}, fleet.ErrKeyReused
		case !errors.Is(err, store.ErrNoSnapshot):
			return first, err
		}
	}

	locating, cancel := context.WithTimeout(ctx, k.Coordinator.Patience())
	defer cancel()
	can, err := k.Coordinator.Abilities(locating, request.RunnerID)
	if err != nil {
		return store.Snapshot{}, err
	}
	if can.WhyNoSnapshots != "" {
		return store.Snapshot{}, wire.Failf(wire.Unsupported, "runner %s on node %s cannot take a snapshot: %s", request.RunnerID, can.NodeName, can.WhyNoSnapshots)
	}
	now := time.Now().UTC()
	record := store.Snapshot{
		ID: id, RunnerID: request.RunnerID, Environment: can.Environment, Labels: request.Labels,
		Created: now, Expires: now.Add(cmp.Or(request.Expiry, k.Expiry)), Request: request.Digest,
	}
	record, err = execution.Runner{Coordinator: k.Coordinator, ID: request.RunnerID, Blobs: share}.TakeSnapshot(ctx, record, k.Limit)
	if wire.CodeOf(err) == wire.TooLarge {
		err = fmt.Errorf("%w (snapshot_size_mb is %d)", err, k.Limit>>20)
	} else if err == nil {
		k.Log.Debug("snapshot stored", "runner_id", request.RunnerID, "caller", request.Caller, "snapshot_id", id)
	}
	return record, err
}

// Fork is the coordinator's Claim for a runner that begins with a snapshot's files. The client hears of it once it has them.
func (k *Keeper) Fork(ctx context.Context, share *store.Share, from store.Snapshot, claim fleet.Claim, deliver func(link.Task) error) (err error) {
	claim.From, claim.Packed = from.Layer, from.Packed
	for range forkAttempts {
		err = k.Coordinator.Claim(ctx, claim, func(runner link.Task) error {
			if err := k.restore(ctx, share, from, runner); err != nil {
				return err
			}
			return deliver(runner)
		})
		if _, ended := errors.AsType[*control.GoneError](err); !ended {
			return err
		}
	}
	// Not a 410, which speaks of a runner that the client has had.
	return wire.Failf(wire.Unavailable, "snapshotId: %d runners have ended before they had the files; %v", forkAttempts, err)
}

func (k *Keeper) restore(ctx context.Context, share *store.Share, from store.Snapshot, runner link.Task) error {
	// A confirmed lease means that the claim is a repetition. That proves no files, since its owner may have found the runner in a list.
	err := execution.Runner{Coordinator: k.Coordinator, ID: runner.ID, Blobs: share}.Restore(ctx, from)
	if _, ended := errors.AsType[*control.GoneError](err); err == nil || ended && runner.Lease.Confirmed {
		return nil
	}
	// The fleet releases a runner that no client has heard of, but keeps one with an idempotency key for a retry. That is
	// right only while it is unknown whether the runner has its files.
	if (execution.Refused(err) || store.CannotSupply(err)) && !runner.Lease.Confirmed {
		releasing, cancel := context.WithTimeout(context.WithoutCancel(ctx), k.Coordinator.Patience())
		defer cancel()
		_ = k.Coordinator.Release(releasing, runner.ID) // or else the fleet does, after the grace
	}
	return fmt.Errorf("snapshotId: %w", err)
}
