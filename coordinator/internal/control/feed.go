package control

import (
	"cmp"
	"context"
	"fmt"
	"hash/fnv"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"nereus/coordinator/internal/caller"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

const (
	// feedSize is how many events a reader may fall behind before it sees a gap.
	feedSize = 8192
	// feedMishaps is how many unexpected endings it keeps beyond those, so that ordinary ones do not push them out.
	feedMishaps = 4096
	// feedBatch bounds how many events one Read copies.
	feedBatch = 256
	// feedRewind is how much sooner one coordinator may have an event than another, unless that one marks a gap. It covers
	// the 10 s in which a link is found to be silent, and lagAfter.
	feedRewind = 20 * time.Second
)

// Event is a verdict of a task or, if Execution is set, of an execution in it. A task's comes again if it is refined.
type Event struct {
	// ID resumes the feed after this event. It is the same on every coordinator.
	ID        string
	Task      link.Task
	Execution *link.Execution
	// Past marks an ending from before this instance started, and Refined one that had an event before.
	Past, Refined bool
	// AfterGap says that the reader has missed events before this one.
	AfterGap bool

	// shared says that there were other coordinators when it arrived, and lagging that they had endings which this one
	// had yet to hear of.
	shared, lagging bool

	number  uint64 // in its feed, from 0
	arrived time.Time
}

// id has the form in which released coordinators name their events, "<instance>-<number>-<time>", so each takes the other's.
func (e Event) id() string {
	ending, hash := e.Verdict(), fnv.New64a()
	_, _ = fmt.Fprintln(hash, e.Task.ID, ending.Reason)
	if e.Execution != nil {
		_, _ = fmt.Fprintln(hash, e.Execution.ID)
	}
	return fmt.Sprintf("e-%d-%d", hash.Sum64(), ending.Time.UnixMicro())
}

// timeOfEvent returns the time of the verdict in an event's id.
func timeOfEvent(id string) (at time.Time, ok bool) {
	parts := append(strings.SplitN(id, "-", 3), "", "")
	_, numberErr := strconv.ParseUint(parts[1], 10, 64)
	micros, timeErr := strconv.ParseInt(parts[2], 10, 64)
	return time.UnixMicro(micros), numberErr == nil && timeErr == nil
}

// Verdict returns what the event announces.
func (e Event) Verdict() verdict.Verdict {
	if e.Execution != nil {
		return *e.Execution.Verdict
	}
	return *e.Task.Verdict
}

// Feed holds the latest events. A slow reader holds up nobody.
type Feed struct {
	started time.Time
	// alone says that there is no other coordinator. It is called without mu.
	alone func() bool

	mu   sync.Mutex // guards all below
	ring []Event    // event n is at n % feedSize
	// mishaps are the unexpected ones among the events that have left the ring, oldest first.
	mishaps []Event
	count   uint64
	gap     bool          // the next event follows a gap
	signal  chan struct{} // closed at the next event; nil while nobody waits
}

func newFeed(started time.Time, alone func() bool) *Feed {
	return &Feed{started: started, alone: alone}
}

// markGap tells every reader, with the next event, that some endings have no event.
func (f *Feed) markGap() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.gap = true
}

func (f *Feed) add(event Event) Event {
	f.mu.Lock()
	defer f.mu.Unlock()
	event.AfterGap, event.number, f.gap = f.gap, f.count, false
	event.ID, event.arrived, event.Past = event.id(), time.Now(), event.Verdict().Time.Before(f.started)
	if len(f.ring) < feedSize {
		f.ring = append(f.ring, event)
	} else {
		if oldest := f.ring[f.count%feedSize]; !oldest.Verdict().Expected {
			f.mishaps = append(f.mishaps[max(len(f.mishaps)+1-feedMishaps, 0):], oldest)
		}
		f.ring[f.count%feedSize] = event
	}
	f.count++
	if f.signal != nil {
		close(f.signal)
		f.signal = nil
	}
	return event
}

// from returns the first event that the feed still has, of those from a number on. There must be such events. The caller
// holds mu.
func (f *Feed) from(number uint64) Event {
	if oldest := f.count - uint64(len(f.ring)); number < oldest {
		i, _ := slices.BinarySearchFunc(f.mishaps, number, func(e Event, n uint64) int { return cmp.Compare(e.number, n) })
		if i < len(f.mishaps) {
			return f.mishaps[i]
		}
		number = oldest
	}
	return f.ring[number%feedSize]
}

// Cursor is one reader's place in the feed.
type Cursor struct {
	feed *Feed
	// reader gets only the events that it may see.
	reader caller.Caller
	next   uint64
	// seen skips the endings that the reader had from an earlier instance, and skip is the id of the last that it had.
	seen time.Time
	skip string
	// lagging is that of the last event. One gap is marked for each time in which this coordinator lags.
	gap, lagging bool
}

// After returns a cursor behind the event with the given id, at the oldest event for "0", and at the present for "".
//
// Each coordinator has the events in its own order. So if the reader may come from another, the cursor goes back far enough
// to miss none, and some come again. Behind an event from before this instance started, it brings the later endings that
// drivers still report, after a gap.
func (f *Feed) After(reader caller.Caller, id string) (*Cursor, error) {
	shared := !f.alone()
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case id == "", id == "0" && f.count == 0:
		return &Cursor{feed: f, reader: reader, next: f.count}, nil
	case id == "0":
		return &Cursor{feed: f, reader: reader, next: f.from(0).number}, nil
	}
	ended, ok := timeOfEvent(id)
	if !ok {
		return nil, fmt.Errorf("%.100q is not the id of an event", id)
	}
	if ended.Before(f.started) {
		return &Cursor{feed: f, reader: reader, seen: ended, gap: true}, nil
	}
	last := f.latest(func(e *Event) bool { return e.ID == id && reader.Sees(e.Task) })
	if last != nil && !last.shared {
		return &Cursor{feed: f, reader: reader, next: last.number + 1}, nil
	}
	if last != nil && last.arrived.Before(ended) { // its node's clock is ahead
		ended = last.arrived
	}
	cursor := &Cursor{feed: f, reader: reader, seen: ended, gap: true}
	if last != nil || shared {
		cursor = &Cursor{feed: f, reader: reader, seen: ended.Add(-feedRewind), skip: id}
	}
	if before := f.latest(func(e *Event) bool { return e.arrived.Before(cursor.seen) }); before != nil {
		cursor.next = before.number + 1
	}
	return cursor, nil
}

// latest returns the last event that matches, or nil. The caller holds mu.
func (f *Feed) latest(match func(*Event) bool) *Event {
	for age := range uint64(len(f.ring)) {
		if event := &f.ring[(f.count-1-age)%feedSize]; match(event) {
			return event
		}
	}
	for i := range slices.Backward(f.mishaps) {
		if event := &f.mishaps[i]; match(event) {
			return event
		}
	}
	return nil
}

// Read waits for the next events.
func (c *Cursor) Read(ctx context.Context) ([]Event, error) {
	for {
		events, signal := c.take()
		if len(events) > 0 {
			return events, nil
		}
		select {
		case <-signal:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// take returns events, or if there are none, a channel that is closed at the next.
func (c *Cursor) take() (events []Event, signal <-chan struct{}) {
	f := c.feed
	f.mu.Lock()
	defer f.mu.Unlock()
	for c.next < f.count && len(events) < feedBatch {
		event := f.from(c.next)
		c.gap = c.gap || event.AfterGap || event.number > c.next || event.lagging && !c.lagging
		c.next, c.lagging = event.number+1, event.lagging
		if seenBefore := event.ID == c.skip || event.Past && event.Verdict().Time.UnixMicro() <= c.seen.UnixMicro(); !seenBefore && c.reader.Sees(event.Task) {
			event.AfterGap, c.gap = c.gap, false
			events = append(events, event)
		}
	}
	if len(events) > 0 {
		return events, nil
	}
	if f.signal == nil {
		f.signal = make(chan struct{})
	}
	return nil, f.signal
}
