package runner

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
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

// update follows the frames of one wire.Update.
type update struct {
	disk *diskUse

	mu       sync.Mutex // the client's frames may still arrive when the update has ended
	size     int64
	borrowed int64 // the size of the largest file that it replaces; the supervisor copies one at a time
	deletes  bool
	ended    bool
}

// allow lets through the frames of an Update. Deleting always works, so that a full runner can be cleared.
func (u *update) allow(frame wire.Frame) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	switch frame.Kind {
	case wire.KindData:
		return u.allowContent(int64(len(frame.Payload)))
	case wire.KindDelete:
		u.deletes = true
		return nil
	case wire.KindCopy:
		u.borrowFor(frame)
		return nil
	case wire.KindDone:
		return nil
	default:
		return allowNothing(frame)
	}
}

func (u *update) allowContent(size int64) error {
	if u.disk.limit == 0 || u.ended {
		return nil
	}
	var patience time.Duration
	if u.deletes {
		patience = deletionWait
	}
	if u.size+size > u.disk.limit || !u.disk.hasRoom(patience) {
		return u.disk.errOverLimit()
	}
	u.size += size
	u.disk.uploaded.Add(size)
	return nil
}

func (d *diskUse) errOverLimit() error {
	return wire.Failf(wire.TooLarge, "the runner's files are over its disk limit of %d MB", d.limit>>20)
}

// borrowFor makes room on a quota for a copy beside the file that it replaces.
func (u *update) borrowFor(frame wire.Frame) {
	if u.disk.gauge == nil || u.ended {
		return
	}
	change, _ := wire.Decode[wire.Copy](frame) // the supervisor refuses a bad one
	if more := u.disk.gauge.RoomToReplace(change.Path) - u.borrowed; more > 0 {
		u.borrowed += more
		u.disk.gauge.Lend(more)
	}
}

// checkAnswer turns copies that a quota has refused into the error that a runner over its limit gets.
func (u *update) checkAnswer(frame wire.Frame) (bool, error) {
	updated, err := wire.Decode[wire.Updated](frame)
	noSpace := func(failure string) bool { return strings.HasSuffix(failure, syscall.ENOSPC.Error()) }
	if err != nil || u.disk.gauge == nil || !slices.ContainsFunc(updated.Failures, noSpace) {
		return true, err
	}
	if cause := u.disk.gauge.WhyRefused(); cause != "" {
		return true, wire.Failf(wire.TooLarge, "%s", cause)
	}
	return true, u.disk.errOverLimit()
}

func (u *update) end() {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.ended = true
	u.disk.finished.Add(u.size)
	if u.borrowed > 0 {
		u.disk.gauge.Lend(-u.borrowed)
	}
}

func (r *Runner) updateFiles(client *wire.Conn, request wire.Update) error {
	u := &update{disk: &r.disk}
	if r.disk.gauge != nil && r.disk.gauge.OverLimit() {
		r.disk.SetOverLimit(true) // the watcher says so only after a while
	}
	err := r.transfer(client, request, u.allow, u.checkAnswer)
	if err == nil {
		u.end()
	} else {
		time.AfterFunc(deletionWait, u.end) // the supervisor has yet to remove the unfinished file
	}
	return err
}
