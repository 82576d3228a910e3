package snapshots

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"nereus/coordinator/internal/crashpoint"
	"nereus/coordinator/internal/linkserver"
	"nereus/coordinator/internal/store"
	"nereus/shared/link"
	"nereus/shared/retry"
)

const (
	// parallelCollections bounds the transfers when all nodes drain at once. Each node has one at a time.
	parallelCollections = 8
	// collectTimeout frees the place of a node that has stopped sending. The largest snapshot needs 7 MB/s for it.
	collectTimeout = 10 * time.Minute
	// recheckAfter spaces the questions to a node whose snapshots other coordinators are collecting.
	recheckAfter = 250 * time.Millisecond
)

// collectPacing spaces the attempts while the store is full or away.
var collectPacing = retry.Policy{First: time.Second, Longest: 30 * time.Second}

// Collect stores the snapshots that ended runners have left on their nodes, until the context ends. Every coordinator does
// so, and each driver hands a snapshot to one at a time.
func (k *Keeper) Collect(ctx context.Context) {
	var workers sync.WaitGroup
	defer workers.Wait()
	var busy sync.Map // has the links that a worker serves
	places := semaphore.NewWeighted(parallelCollections)
	for ctx.Err() == nil {
		for _, driver := range k.Coordinator.AwaitSpools(ctx) {
			if _, served := busy.LoadOrStore(driver, true); !served {
				workers.Go(func() {
					defer busy.Delete(driver)
					k.emptySpool(ctx, driver, places)
				})
			}
		}
		_ = retry.Wait(ctx, recheckAfter)
	}
}

// emptySpool returns once the driver has no snapshot to give, or its link has ended.
func (k *Keeper) emptySpool(ctx context.Context, driver *linkserver.Link, places *semaphore.Weighted) {
	for found := true; found && ctx.Err() == nil; {
		_ = collectPacing.Do(ctx, func(error) bool { return found }, func() (err error) {
			if err := places.Acquire(ctx, 1); err != nil {
				return err
			}
			defer places.Release(1)
			transfer, cancel := context.WithTimeout(ctx, collectTimeout)
			defer cancel()
			found, err = driver.Collect(transfer, func(spool link.Spool, receive func(io.Writer) (link.Packed, error)) (link.Collected, error) {
				return k.keep(transfer, spool, receive)
			})
			if found && err != nil && ctx.Err() == nil {
				k.Log.Warn("a snapshot stays on its node for now", "driver_id", driver.DriverID, "error", err)
			}
			return err
		})
	}
}

// keep stores one snapshot from a spool, or refuses it for good. An error leaves it on its node.
func (k *Keeper) keep(ctx context.Context, spool link.Spool, receive func(io.Writer) (link.Packed, error)) (link.Collected, error) {
	runner := spool.Runner
	if !store.ValidSnapshotID(spool.ID) || !link.ValidCaller(runner.Caller()) {
		return link.Collected{Problem: "its node has given it no valid id or owner"}, nil
	}
	log, share := k.Log.With("runner_id", runner.ID, "caller", runner.Caller()), k.Store.Of(runner.Caller())
	_, err := share.Snapshot(ctx, spool.ID) // a coordinator may have stored it, and died before it could say so
	if errors.Is(err, store.ErrNoSnapshot) {
		now := time.Now().UTC()
		_, err = share.PutSnapshot(ctx, store.Snapshot{
			ID: spool.ID, RunnerID: runner.ID, Environment: runner.Environment, Labels: runner.Lease.Labels, Created: now, Expires: now.Add(k.Expiry),
		}, receive)
	}
	switch {
	case err == nil:
		crashpoint.Reach("after-snapshot")
		k.obstacle.Store(nil)
		log.Info("snapshot stored", "snapshot_id", spool.ID)
		return link.Collected{ID: spool.ID}, nil
	// If a caller's snapshots could wait for room in its share, it would fill the spools, which all callers need.
	case errors.Is(err, store.ErrShareFull), errors.Is(err, store.ErrTooLarge):
		log.Warn("a runner's snapshot is dropped", "error", err)
		return link.Collected{Problem: err.Error()}, nil
	case errors.Is(err, store.ErrFull):
		k.obstacle.Store(&obstacle{store.ErrFull, time.Now()})
	case errors.Is(err, store.ErrUnavailable):
		k.obstacle.Store(&obstacle{store.ErrUnavailable, time.Now()})
	}
	return link.Collected{}, err
}

// obstacle is why the store has not taken a snapshot. Every caller may hear of it, so it lacks the details, which name an owner.
type obstacle struct {
	cause error
	met   time.Time
}

// Obstacle returns why the store has not taken the last snapshot that this coordinator collected, if that was recently. Otherwise
// it would have tried again, so another has stored it.
func (k *Keeper) Obstacle() error {
	if last := k.obstacle.Load(); last != nil && time.Since(last.met) < 2*collectPacing.Longest {
		return last.cause
	}
	return nil
}
