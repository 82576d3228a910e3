package disk

import (
	"fmt"
	"math"
	"sync"
	"time"
)

// exitGrace is how long a program that was refused a write may take to exit by itself, and so keep its own verdict.
const exitGrace = time.Second

// Shortage is a sign that a runner's writes were refused.
type Shortage struct {
	Time time.Time
	Fact string
	// Seen says that the disk had no room at that time. Otherwise so much had just been deleted that it may have had none.
	Seen bool
}

// bound is what keeps a runner from writing more.
type bound int

const (
	unbound bound = iota
	byBytes
	byFiles
	byNode
)

// Gauge follows one runner's Quota, and keeps its ceiling. The kernel does not count the writes that it refuses, so the
// gauge looks at each of the watcher's rounds, and whenever a program ends. It is safe for concurrent use.
type Gauge struct {
	quota Quota
	limit int64 // 0 is none

	mu     sync.Mutex
	looked bool
	usage  Usage // at the latest look
	stored int64
	// threshold is as in the watcher's usage. lent is further room for copies, and share is the most that the node can spare.
	threshold, lent, share int64
	// seen and suspected are the latest shortages of each kind.
	seen, suspected Shortage
	// stuck is the bound that the runner has been at since stuckSince, having grown to get there. Growth counts from floor,
	// the least that it has had since its programs were last cancelled.
	stuck      bound
	stuckSince time.Time
	floor      Usage
}

// NewGauge returns a gauge, and does not look yet. A limit of 0 is none.
func NewGauge(quota Quota, limit int64) *Gauge {
	return &Gauge{quota: quota, limit: limit, threshold: limit, share: math.MaxInt64}
}

// ShortageSince looks at the disk, and returns the best sign of a shortage from that time on, if there is any.
func (g *Gauge) ShortageSince(since time.Time) *Shortage {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.look()
	for _, shortage := range []Shortage{g.seen, g.suspected} {
		if shortage.Fact != "" && !shortage.Time.Before(since) {
			return &shortage
		}
	}
	return nil
}

// OverLimit looks at the disk, and says whether the runner's files take more than its limit.
func (g *Gauge) OverLimit() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.look()
	return g.limit > 0 && g.usage.Bytes > g.limit
}

// WhyRefused names the bound that has just refused a write, unless that is the limit in bytes.
func (g *Gauge) WhyRefused() string {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch g.look(); {
	case g.usage.FreeFiles == 0:
		return g.describe(byFiles)
	case g.nodeIsTighter() || g.limit == 0:
		return g.describe(byNode)
	}
	return ""
}

// RoomToReplace returns how much a copy to that path must borrow, since it is written beside the file that it replaces.
func (g *Gauge) RoomToReplace(path string) int64 {
	if size := g.quota.SizeOf(path); size > Margin/2 {
		return size
	}
	return 0
}

// Lend raises the ceiling by that much, or lowers it again. Together, loans add no more than the limit.
func (g *Gauge) Lend(bytes int64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.lent += bytes
	_ = g.applyCeiling() // the watcher's next round tries again, and logs it
}

// look needs mu, as do all that follow without taking it. A failure means that the sandbox is being removed.
func (g *Gauge) look() {
	usage, err := g.quota.Usage()
	if err != nil {
		return
	}
	now, freed := time.Now(), usage.Freed-g.usage.Freed
	if g.usage = usage; !g.looked {
		g.looked, g.floor, freed = true, usage, 0
	}
	g.floor.Bytes, g.floor.FreeFiles = min(g.floor.Bytes, usage.Bytes), max(g.floor.FreeFiles, usage.FreeFiles)
	if at := g.boundAbove(g.limit + g.loans()); at != unbound {
		g.seen = Shortage{now, g.describe(at), true}
	} else if freed > 0 && freed > usage.Room-Margin { // had it all been there at once, there would have been no room
		g.suspected = Shortage{Time: now, Fact: g.describeFreed(freed)}
	}

	stuck := g.boundAbove(g.threshold)
	if stuck == byFiles && g.floor.FreeFiles == 0 || stuck == byNode && usage.Bytes <= g.floor.Bytes+tolerance {
		stuck = unbound
	}
	if stuck != g.stuck {
		g.stuck, g.stuckSince = stuck, now
	}
}

// boundAbove returns the bound that the runner is at, if it may have that many bytes.
func (g *Gauge) boundAbove(bytes int64) bound {
	switch {
	case g.limit > 0 && g.usage.Bytes > bytes:
		return byBytes
	case g.usage.FreeFiles == 0:
		return byFiles
	case g.usage.Room < Margin && g.nodeIsTighter():
		return byNode
	}
	return unbound
}

func (g *Gauge) describe(at bound) string {
	switch {
	case at == byBytes:
		return describeExcess(g.usage.Bytes, g.limit)
	case at == byFiles && g.limit > 0:
		return fmt.Sprintf("the runner has %d files, the most that its disk limit of %d MB allows", g.usage.MaxFiles, g.limit>>20)
	case at == byFiles:
		return fmt.Sprintf("the runner has %d files, the most that the node's disk allows", g.usage.MaxFiles)
	}
	return fmt.Sprintf("the node's disk is short of space, and held the runner to %d MB", (g.usage.Bytes+g.usage.Room)>>20)
}

func (g *Gauge) describeFreed(freed int64) string {
	reached := fmt.Sprintf("its disk limit of %d MB", g.limit>>20)
	if g.nodeIsTighter() {
		reached = fmt.Sprintf("the %d MB that the node's disk could spare", (g.usage.Bytes+g.usage.Room)>>20)
	}
	return fmt.Sprintf("the runner has just freed %d MB, so it may have reached %s", freed>>20, reached)
}

func describeExcess(size, limit int64) string {
	return fmt.Sprintf("the runner has written %d MB, over its disk limit of %d MB", size>>20, limit>>20)
}

func (g *Gauge) loans() int64 { return min(g.lent, g.limit) }

func (g *Gauge) ownCeiling() int64 { return Ceiling(g.threshold + g.loans()) }

func (g *Gauge) nodeIsTighter() bool { return g.share < g.ownCeiling() }

func (g *Gauge) applyCeiling() error { return g.quota.SetCeiling(min(g.ownCeiling(), g.share)) }

// measure is the watcher's look.
func (g *Gauge) measure() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.look(); g.usage.Bytes > tolerance {
		g.stored = g.quota.Stored()
	} else {
		g.stored = 0 // not worth a system call
	}
}

// overdue returns the bound that the runner has been stuck at for too long, its description, and since when.
func (g *Gauge) overdue() (at bound, cause string, since time.Time) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.stuck != unbound && time.Since(g.stuckSince) >= exitGrace {
		return g.stuck, g.describe(g.stuck), g.stuckSince
	}
	return unbound, "", time.Time{}
}

// isStuck says that the runner is at a bound, even if not for long.
func (g *Gauge) isStuck() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.stuck != unbound
}

// settle takes the outcome of the watcher's action. The runner is stuck again only after it has grown.
func (g *Gauge) settle(threshold int64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.threshold, g.floor, g.stuck = threshold, g.usage, unbound
	_ = g.applyCeiling() // as in Lend
}
