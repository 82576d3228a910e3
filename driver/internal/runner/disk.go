package runner

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"nereus/driver/internal/disk"
	"nereus/driver/internal/ending"
	"nereus/driver/internal/journal"
	"nereus/shared/retry"
	"nereus/shared/verdict"
	"nereus/shared/wire"
)

// deletionWait is how long the driver gives the supervisor to remove files, which it does not announce.
const deletionWait = 2 * time.Second

// diskUse holds a runner to its disk limit. It is the runner as package disk sees it.
type diskUse struct {
	runner *Runner
	limit  int64       // bytes; 0 is none
	gauge  *disk.Gauge // nil if the sandbox has no quota
	over   atomic.Bool
	// uploaded counts the bytes of all copies into the runner, and finished those of the updates that have ended.
	uploaded, finished atomic.Int64
	// rechecking makes refused copies take turns to measure.
	rechecking sync.Mutex
}

func (d *diskUse) init(r *Runner, limit int64) {
	d.runner, d.limit = r, limit
	if r.Quota != nil {
		d.gauge = disk.NewGauge(r.Quota, limit)
	}
}

// watch has the node's watcher look after the runner for the rest of its life.
func (d *diskUse) watch() {
	if r := d.runner; d.limit > 0 || d.gauge != nil {
		r.Disk.Watch(r.ctx, d, d.gauge, d.limit, !r.claimedBefore)
	}
}

// shortageSince returns a sign that writes were refused from that time on, if there is one.
func (d *diskUse) shortageSince(since time.Time) *disk.Shortage {
	if d.gauge == nil {
		return nil
	}
	return d.gauge.ShortageSince(since)
}

// Measure returns the size of the runner's files. A copy is written beside the file that it replaces, so both take room
// until it is whole. If only copies under way take the runner past its limit, it counts as exactly full. The watcher
// then keeps measuring it, and sees what remains after them.
func (d *diskUse) Measure(ctx context.Context) (int64, error) {
	finished := d.finished.Load()
	size, err := d.runner.MeasureDisk(ctx)
	if underWay := min(d.uploaded.Load()-finished, d.limit); size > d.limit && size-underWay <= d.limit {
		size = d.limit
	}
	return size, err
}

// SetOverLimit makes each copy check for room first, or ends that.
func (d *diskUse) SetOverLimit(over bool) { d.over.Store(over) }

// OverLimit reports whether the latest measurement, the watcher's or a copy's, was over the limit.
func (d *diskUse) OverLimit() bool { return d.over.Load() }

// CancelPrograms kills the running programs that started before that time. It waits for their end, though not for long.
func (d *diskUse) CancelPrograms(ctx context.Context, cause string, startedBefore time.Time) {
	r := d.runner
	r.changeRunning(func(record *journal.Execution) {
		if !record.Started.After(startedBefore) {
			record.Cancel = &journal.Cancel{Cause: cause}
		}
	})
	ctx, cancel := context.WithTimeout(ctx, endingWait)
	defer cancel()
	dying := func(record *journal.Execution) bool { return record.Cancel != nil && record.Phase != wire.Ended }
	for slices.ContainsFunc(r.Entry.Executions(), dying) && retry.Wait(ctx, 10*time.Millisecond) == nil {
	}
}

// End ends the runner.
func (d *diskUse) End(cause string) {
	d.runner.Entry.End(ending.ByDriver(verdict.Failed, time.Now(), cause))
}

// EndIfDamaged ends the runner if its disk has lost files. The watcher does the same, but only once it is claimed.
func (r *Runner) EndIfDamaged() {
	if r.Quota == nil {
		return
	}
	if damage := r.Quota.Damage(); damage != nil {
		r.disk.End(damage.Error())
	}
}

// hasRoom reports whether the runner is within its limit, or comes to be within the given time. One that was over it is
// measured anew, since the watcher notices deleted files only late.
func (d *diskUse) hasRoom(patience time.Duration) bool {
	if !d.over.Load() {
		return true
	}
	d.rechecking.Lock()
	defer d.rechecking.Unlock()
	for deadline := time.Now().Add(patience); d.over.Load(); {
		last := !time.Now().Before(deadline)
		if size, err := d.Measure(d.runner.ctx); err == nil && size <= d.limit {
			d.over.Store(false)
		} else if last || retry.Wait(d.runner.ctx, retryPause) != nil {
			return false
		}
	}
	return true
}

func (d *diskUse) errOverLimit() error {
	return wire.Failf(wire.TooLarge, "the runner's files are over its disk limit of %d MB", d.limit>>20)
}
