package runner

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"nereus/driver/internal/disk"
	"nereus/driver/internal/ending"
	"nereus/driver/internal/snapshots"
	"nereus/shared/link"
	"nereus/shared/verdict"
	"nereus/shared/wire"
)

var (
	errNoSnapshots = wire.Failf(wire.Unsupported, "this runner's sandbox cannot take or restore snapshots")
	errNotRestored = wire.Failf(wire.Unavailable, "the runner does not have its snapshot's files yet")
	// ErrOldSupervisor is a Restore in a runner that an older driver has started. That runner has ended.
	ErrOldSupervisor = wire.Failf(wire.Gone, "the runner was started by an older driver, whose supervisor cannot take a snapshot's files")
)

// awaitsRestore says whether a runner was claimed with a snapshot, and does not have its files.
func (r *Runner) awaitsRestore(task link.Task) bool {
	return task.Lease.From != "" && (r.Snapshotter == nil || !r.Snapshotter.Restored())
}

// takeSnapshot serves a link.TakeSnapshot.
func (r *Runner) takeSnapshot(client *wire.Conn, request link.TakeSnapshot) error {
	task := r.Entry.Task().Task
	if r.Snapshotter == nil || task.ImageDigest == "" {
		return errNoSnapshots
	}
	if err := r.noteUse(); err != nil {
		return err
	}
	defer r.stayActive()()
	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()
	go func() {
		_, _ = client.Receive() // until the stream is closed
		cancel()
		_ = client.Close() // which ends a write that nobody reads
	}()
	// Copying is faster than sending, so a client that asks for many at once would fill the node's disk with copies.
	if err := r.snapshotting.Acquire(ctx, 1); err != nil {
		return r.snapshotFailure("take a snapshot", err)
	}
	defer r.snapshotting.Release(1)
	// The gate comes first, or a runner in a long isolated step would hold one of the node's few turns to pack.
	reopen, err := r.closeGate(func() error { return nil })
	if err != nil {
		return err
	}
	taken, err := r.Snapshots.Take(ctx, task, func(ctx context.Context, w io.Writer) (int64, error) {
		return r.Snapshotter.Pack(ctx, w, request.Limit)
	})
	reopen()
	if err != nil {
		return r.snapshotFailure("take a snapshot", err)
	}
	defer taken.Close()
	return taken.Send(client)
}

// snapshotFailure gives a code to an error that has none.
func (r *Runner) snapshotFailure(doing string, err error) error {
	switch {
	case r.ctx.Err() != nil:
		return r.whyNotServed()
	case wire.CodeOf(err) != "":
		return err
	case !errors.Is(err, context.Canceled):
		r.Log.Warn("cannot "+doing, "error", err)
	}
	return wire.Failf(wire.Unavailable, "the node cannot %s: %v", doing, err)
}

// restore serves a link.Restore.
func (r *Runner) restore(client *wire.Conn, request link.Restore) error {
	task, packed := r.Entry.Task(), request.Packed
	switch {
	case r.Snapshotter == nil || task.ImageDigest == "":
		return errNoSnapshots
	case task.Lease.From == "":
		return wire.Failf(wire.Invalid, "the runner was claimed without a snapshot")
	case packed.ImageDigest != task.ImageDigest:
		return wire.Failf(wire.Conflict, "it was taken on the image %s (%s), and the runner has %s (%s)", packed.Image, packed.ImageDigest, task.Image, task.ImageDigest)
	case !disk.MayAdmitSnapshot(task.DiskLimit, packed.Bytes):
		return errSnapshotOverLimit(packed.Bytes, task.DiskLimit)
	}
	switch greeting, dialled := r.Supervisor(); {
	case !dialled:
		return errUnreachable
	case !greeting.Reenters:
		r.Entry.End(ending.ByDriver(verdict.Outdated, time.Now(), ErrOldSupervisor.Message))
		return ErrOldSupervisor
	}
	defer r.stayActive()()
	unpacked, err := r.Snapshots.Cache.Get(r.ctx, snapshots.KeyOf(task.Task), packed, func(begin func(int64) (io.Writer, error)) error {
		if err := client.Send(link.WantBlob{Digest: task.Lease.From}); err != nil {
			return err
		}
		return client.ReceiveFile(begin)
	})
	if err != nil {
		return r.snapshotFailure("unpack the snapshot", err)
	}
	if !disk.AdmitsSnapshot(task.DiskLimit, unpacked.DiskBytes) {
		return errSnapshotOverLimit(unpacked.DiskBytes, task.DiskLimit)
	}
	if err := r.restoreOnce(unpacked.Dir, unpacked.DiskBytes); err != nil {
		return err
	}
	return client.Send(wire.Done{})
}

func errSnapshotOverLimit(bytes, limit int64) error {
	return wire.Failf(wire.TooLarge, "its files take %d MB, over the runner's disk limit of %d MB", bytes>>20, limit>>20)
}

// restoreOnce ends the runner if it fails, since that may then have half of its mounts.
func (r *Runner) restoreOnce(dir string, bytes int64) error {
	r.restoring.Lock()
	defer r.restoring.Unlock()
	if r.Snapshotter.Restored() {
		return nil
	}
	if err := r.Snapshotter.Restore(r.ctx, dir, bytes, r.reenter); err != nil {
		if r.ctx.Err() == nil {
			r.Log.Warn("cannot restore a snapshot", "error", err)
			r.Entry.End(ending.ByDriver(verdict.Failed, time.Now(), fmt.Sprintf("it could not be given its snapshot's files: %v", err)))
		}
		return r.whyNotServed()
	}
	return nil
}

// reenter has the supervisor leave the working directory that it has in the old root.
func (r *Runner) reenter() error {
	x, err := r.open(wire.Reenter{})
	if err != nil {
		return err
	}
	defer x.close()
	frame, err := x.receive()
	if err == nil {
		_, err = wire.Decode[wire.Done](frame)
	}
	if err == nil {
		x.leaveForReuse()
	}
	return err
}
