package task

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"nereus/driver/internal/sandbox"
	"nereus/shared/lifecycle"
	"nereus/shared/link"
)

// exitWait bounds how long a process that does not die of SIGKILL holds up its slot, and with that Nomad's stop.
const exitWait = 5 * time.Minute

// noteImageDigest records that the runner can take and restore snapshots. An earlier driver may not have, though this one can.
func (t *Task) noteImageDigest(ctx context.Context) {
	snapshotter, can := t.sandbox.(sandbox.Snapshotter)
	if !can || t.entry.Task().ImageDigest != "" {
		return
	}
	if digest, err := snapshotter.ImageDigest(ctx); err == nil {
		t.entry.SetImageDigest(digest)
	} else if ctx.Err() == nil {
		t.log.Warn("the runner cannot take snapshots", "error", err)
	}
}

// leaveSnapshot spools the files of a runner that has ended, if its record asks for that. A shutdown leaves it to the next driver.
func (t *Task) leaveSnapshot() {
	if !lifecycle.AwaitsPacking(t.entry.Task().Task) {
		return
	}
	switch err := t.spoolFiles(t.shared.Ctx); {
	case err == nil:
		t.entry.AdvanceFinalSnapshot(link.FinalSnapshot{State: link.Spooled})
	case t.shared.Ctx.Err() == nil:
		t.log.Warn("the runner leaves no snapshot", "error", err)
		t.entry.AdvanceFinalSnapshot(link.FinalSnapshot{State: link.Missing, Problem: err.Error()})
	}
}

func (t *Task) spoolFiles(ctx context.Context) error {
	record := t.entry.Task()
	snapshotter, can := t.sandbox.(sandbox.Snapshotter)
	switch {
	case !can || record.ImageDigest == "":
		return errors.New("its sandbox cannot take snapshots")
	case record.BootID != t.shared.BootID:
		return errors.New("its node rebooted before the files were packed")
	case record.Lease.From != "" && !snapshotter.Restored():
		return errors.New("it ended before it had the files of the snapshot with which it was claimed")
	}
	if t.sandbox.State() == sandbox.Unseen { // an earlier driver has ended it, and may not have got to kill it
		t.sandbox.Refresh(ctx)
		_ = t.KillAgain() // mostly it has exited
	}
	waiting, cancel := context.WithTimeout(ctx, exitWait)
	defer cancel()
	if t.sandbox.Wait(waiting) != nil {
		return fmt.Errorf("its processes did not end within %s", exitWait)
	}
	return t.shared.Snapshots.Spool.Put(ctx, record.Task, func(ctx context.Context, w io.Writer) (int64, error) {
		return snapshotter.Pack(ctx, w, record.Lease.SnapshotLimit)
	})
}
