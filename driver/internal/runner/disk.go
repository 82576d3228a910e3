package runner

import (
	"context"
	"slices"
	"time"

	"nereus/driver/internal/journal"
	"nereus/shared/wire"
)

// SetOverDiskLimit refuses copies into the runner, or allows them again.
func (r *Runner) SetOverDiskLimit(over bool) { r.diskFull.Store(over) }

// CancelRunning kills every running program for that cause. It waits for their end, though not for long.
func (r *Runner) CancelRunning(ctx context.Context, cause string) {
	r.forRunning(func(record *journal.Execution) { record.Cancel = &journal.Cancel{Cause: cause} })
	ctx, cancel := context.WithTimeout(ctx, verdictWait)
	defer cancel()
	dying := func(record *journal.Execution) bool { return record.Cancel != nil && record.Phase != wire.Ended }
	for slices.ContainsFunc(r.Entry.Executions(), dying) && ctx.Err() == nil {
		r.pause(10 * time.Millisecond)
	}
}
