// Package disk holds claimed runners to their disk limit. One policy, judge, says what becomes of a runner that is over it.
//
// In Docker nothing refuses a write, and measuring a runner means walking its files. So the watcher polls only the free
// space of the engine's disks, and measures a runner once as much has been written there as could have taken it past its
// limit. A runner with a Quota is stopped by the kernel just past the limit, and its Gauge tells the watcher when.
package disk

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// If one runner writes while another deletes, the free space does not show it. So a runner is also measured when its
// last measurement is older than staleAfter, though only one such runner in each stalePause.
const staleAfter, stalePause = 30 * time.Second, 2 * time.Second

// concurrentMeasurements keeps one runner with a million files from holding up the watch on the others.
const concurrentMeasurements = 4

// Runner is a runner under watch.
type Runner interface {
	// Measure returns the bytes that it has written.
	Measure(context.Context) (int64, error)
	// SetOverLimit gives the result of each measurement.
	SetOverLimit(bool)
	// OverLimit returns that result, unless the runner has since found by itself that it has room.
	OverLimit() bool
	// CancelPrograms cancels those that started before that time, and returns once they have ended.
	CancelPrograms(ctx context.Context, cause string, startedBefore time.Time)
	End(cause string)
}

type watched struct {
	runner Runner
	gauge  *Gauge // nil without a quota
	life   context.Context
	busy   atomic.Bool // while set, usage belongs to the measurement
	usage  usage
	// measured and written are the time and the watcher's count at the last measurement.
	measured time.Time
	written  int64
}

// Watcher watches the runners of one node.
type Watcher struct {
	dirs     func() []string
	interval time.Duration
	log      hclog.Logger
	wake     chan struct{}

	measuring errgroup.Group
	lastStale time.Time

	mu      sync.Mutex
	runners []*watched
	free    map[uint64]int64 // by device
	written int64            // the sum of all drops in free space
}

// NewWatcher returns a watcher of the disks that hold dirs.
func NewWatcher(dirs func() []string, interval time.Duration, log hclog.Logger) *Watcher {
	return &Watcher{dirs: dirs, interval: interval, log: log, wake: make(chan struct{}, 1)}
}

// Watch adds a runner for as long as life lasts. A fresh one has written nothing yet; any other is measured at once.
// The gauge is nil if it has no quota, and only with one may the limit be 0.
func (w *Watcher) Watch(life context.Context, runner Runner, gauge *Gauge, limit int64, fresh bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.runners) == 0 {
		w.sample()
		select {
		case w.wake <- struct{}{}:
		default:
		}
	}
	entry := &watched{
		runner: runner, gauge: gauge, life: life, usage: usage{limit: limit, threshold: limit}, measured: time.Now(), written: w.written,
	}
	if !fresh {
		entry.usage.size = limit
	}
	w.runners = append(w.runners, entry)
	if gauge != nil {
		gauge.measure()
		w.share()
	}
}

// Run watches until ctx ends. It sleeps while there is no runner.
func (w *Watcher) Run(ctx context.Context) {
	w.measuring.SetLimit(concurrentMeasurements)
	defer func() { _ = w.measuring.Wait() }()
	for {
		runners, written := w.poll()
		for _, entry := range runners {
			switch {
			case entry.busy.Load():
			case entry.gauge != nil:
				w.followGauge(ctx, entry)
			default:
				w.measureIfDue(ctx, entry, written)
			}
		}
		var tick <-chan time.Time
		if len(runners) > 0 {
			tick = time.After(w.interval)
		}
		select {
		case <-ctx.Done():
			return
		case <-w.wake:
		case <-tick:
		}
	}
}

func (w *Watcher) measureIfDue(ctx context.Context, entry *watched, written int64) {
	if u := entry.usage; u.size > u.limit && !entry.runner.OverLimit() {
		// Files were deleted, and as many may have been written since. That passes the limit anew, so start over.
		entry.usage = usage{limit: u.limit, size: u.limit, threshold: u.limit}
	}
	stale := time.Since(entry.measured) > staleAfter && time.Since(w.lastStale) > stalePause
	mayBeOver := entry.usage.size+written-entry.written >= entry.usage.threshold
	if (stale || mayBeOver) && w.begin(entry, func() { w.enforce(ctx, entry, time.Time{}) }) {
		entry.measured, entry.written = time.Now(), written
		if stale {
			w.lastStale = entry.measured
		}
	}
}

// followGauge ends a runner whose disk is damaged, acts on one that has been stuck for too long, and takes back the
// tolerance of one that has deleted files.
func (w *Watcher) followGauge(ctx context.Context, entry *watched) {
	if damage := entry.gauge.quota.Damage(); damage != nil {
		w.begin(entry, func() { entry.runner.End(damage.Error()) })
		return
	}
	at, cause, since := entry.gauge.overdue()
	wasOver := entry.usage.threshold > entry.usage.limit
	if at == unbound && (!wasOver || entry.gauge.isStuck()) {
		return
	}
	w.begin(entry, func() {
		if at == byFiles || at == byNode {
			entry.runner.CancelPrograms(ctx, cause, since)
		} else {
			w.enforce(ctx, entry, since)
		}
		entry.gauge.settle(entry.usage.threshold)
	})
}

// begin starts work on a runner, unless too much is under way.
func (w *Watcher) begin(entry *watched, work func()) bool {
	entry.busy.Store(true)
	begun := w.measuring.TryGo(func() error {
		defer entry.busy.Store(false)
		work()
		return nil
	})
	if !begun {
		entry.busy.Store(false)
	}
	return begun
}

// poll looks at the disks. It returns the living runners, the longest unmeasured first, and the count of bytes written.
func (w *Watcher) poll() ([]*watched, int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.runners = slices.DeleteFunc(w.runners, func(entry *watched) bool { return entry.life.Err() != nil })
	w.sample()
	for _, entry := range w.runners {
		if entry.gauge != nil {
			entry.gauge.measure()
		}
	}
	w.share()
	return slices.SortedFunc(slices.Values(w.runners), func(a, b *watched) int { return a.measured.Compare(b.measured) }), w.written
}

// share needs mu.
func (w *Watcher) share() {
	var gauges []*Gauge
	for _, entry := range w.runners {
		if entry.gauge != nil && entry.life.Err() == nil {
			gauges = append(gauges, entry.gauge)
		}
	}
	if err := shareNode(gauges); err != nil {
		w.log.Warn("cannot hold runners to the room on the node's disk", "error", err)
	}
}

// sample adds each disk's drop in free space to the count of bytes written. It needs mu.
func (w *Watcher) sample() {
	free := map[uint64]int64{}
	for _, dir := range w.dirs() {
		var folder unix.Stat_t
		var disk unix.Statfs_t
		if unix.Stat(dir, &folder) == nil && unix.Statfs(dir, &disk) == nil {
			free[folder.Dev] = int64(disk.Bfree) * disk.Bsize
		}
	}
	for device, now := range free {
		w.written += max(w.free[device]-now, 0)
	}
	w.free = free
}

// enforce measures a runner and acts on that. It spares programs that started after overSince, unless that is zero.
func (w *Watcher) enforce(ctx context.Context, entry *watched, overSince time.Time) {
	size, err := entry.runner.Measure(ctx)
	if err != nil {
		if entry.life.Err() == nil && ctx.Err() == nil {
			w.log.Warn("cannot measure a runner's files", "error", err)
		}
		return
	}
	var action action
	entry.usage, action = judge(entry.usage, size)
	entry.runner.SetOverLimit(size > entry.usage.limit)
	cause := describeExcess(size, entry.usage.limit)
	switch action {
	case leave:
	case endRunner:
		entry.runner.End(cause)
	case cancelPrograms:
		entry.runner.CancelPrograms(ctx, cause, cmp.Or(overSince, time.Now()))
		// The programs wrote on until they died. That must not count as writing again.
		if size, err := entry.runner.Measure(ctx); err == nil {
			entry.usage.size, entry.usage.threshold = size, max(entry.usage.limit, size+tolerance)
		}
	}
}
