package simulation

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"
)

const (
	grace        = 20 * time.Second
	listInterval = 8 * time.Second
	stormLength  = 90 * time.Second
	calmLength   = 130 * time.Second
	// maxSteps is several times what any run needs for each coordinator, so passing it means a hot loop.
	maxSteps = 60_000
	// maxSlots is likewise beyond what any run needs at one time, so passing it means that a pool grows without end.
	maxSlots = 300
)

type world struct {
	rng    *rand.Rand
	epoch  time.Time
	now    time.Time
	timers []timer // latest first
	steps  int
	calm   bool
	trace  func(line string)
	broken error

	nomad   *nomad
	nodes   []*node
	seats   []*seat
	history history
	names   int
}

type timer struct {
	at   time.Time
	fire func()
}

// simulate returns the first broken invariant of a run, and what happened in it.
func simulate(seed uint64, trace func(string)) (*history, error) {
	epoch := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	w := &world{rng: rand.New(rand.NewPCG(seed, 0)), epoch: epoch, now: epoch, trace: trace, history: newHistory()}
	w.nomad = newNomad(w)
	for i := range max(1, w.rng.IntN(4)*count(!w.nomad.old)) {
		w.seats = append(w.seats, &seat{number: i})
	}
	for i := range 3 {
		w.nodes = append(w.nodes, newNode(w, i))
	}
	for _, s := range w.seats {
		w.startCoordinator(s)
	}
	w.putEnvironment(1)
	w.putEnvironment(10)
	w.repeat(1500*time.Millisecond, w.startClient)
	w.repeat(time.Duration(2+w.rng.IntN(8))*time.Second, w.injectFault)
	if len(w.seats) > 1 {
		w.repeat(15*time.Second, w.injectFaultAmongSeveral)
	}
	w.runFor(stormLength)
	w.calm = true
	w.logf("calm")
	w.runFor(calmLength)
	w.checkConvergence()
	return &w.history, w.broken
}

func (w *world) runFor(length time.Duration) {
	end := w.now.Add(length)
	for w.broken == nil && len(w.timers) > 0 {
		next := w.timers[len(w.timers)-1]
		if next.at.After(end) {
			break
		}
		w.timers, w.now = w.timers[:len(w.timers)-1], next.at
		next.fire()
		w.checkStep()
	}
	w.now = end
}

// at runs things of the same time in the order in which they were set.
func (w *world) at(when time.Time, fire func()) {
	i, _ := slices.BinarySearchFunc(w.timers, when, func(t timer, when time.Time) int { return when.Compare(t.at) })
	w.timers = slices.Insert(w.timers, i, timer{when, fire})
}

func (w *world) after(delay time.Duration, fire func()) { w.at(w.now.Add(delay), fire) }

func (w *world) upTo(limit time.Duration) time.Duration {
	return 1 + time.Duration(w.rng.Int64N(int64(limit)))
}

// latency is short as a rule, and now and then long enough for other news to overtake.
func (w *world) latency() time.Duration {
	if w.unlucky(0.04) {
		return w.upTo(3 * time.Second)
	}
	return w.upTo(20 * time.Millisecond)
}

func (w *world) soon(fire func()) { w.after(w.latency(), fire) }

func (w *world) unlucky(chance float64) bool { return !w.calm && w.rng.Float64() < chance }

// repeat fires at random intervals until the calm.
func (w *world) repeat(mean time.Duration, fire func()) {
	w.after(w.upTo(2*mean), func() {
		if !w.calm {
			fire()
			w.repeat(mean, fire)
		}
	})
}

func (w *world) name(prefix string) string {
	w.names++
	return fmt.Sprintf("%s%04d", prefix, w.names)
}

func (w *world) logf(format string, args ...any) {
	if w.trace != nil {
		w.trace(fmt.Sprintf("%8.3f ", w.now.Sub(w.epoch).Seconds()) + fmt.Sprintf(format, args...))
	}
}

func (w *world) require(holds bool, invariant, format string, args ...any) {
	if !holds && w.broken == nil {
		w.broken = fmt.Errorf("%s: at %.3f s, %s", invariant, w.now.Sub(w.epoch).Seconds(), fmt.Sprintf(format, args...))
	}
}

func inOrder[K cmp.Ordered, V any](m map[K]V) []V {
	values := make([]V, 0, len(m))
	for _, key := range slices.Sorted(maps.Keys(m)) {
		values = append(values, m[key])
	}
	return values
}

func pick[T any](w *world, from []T) (choice T, ok bool) {
	if len(from) == 0 {
		return choice, false
	}
	return from[w.rng.IntN(len(from))], true
}
