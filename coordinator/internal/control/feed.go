package control

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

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
)

// Event is a verdict of a task or, if Execution is set, of an execution in it. A task's comes again if it is refined.
type Event struct {
	// ID resumes the feed after this event, also on a later instance.
	ID        string
	Task      link.Task
	Execution *link.Execution
	// Past marks an ending from before this instance started, and Refined one that had an event before.
	Past, Refined bool
	// AfterGap says that the reader has missed events before this one.
	AfterGap bool

	number uint64 // in its feed, from 0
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
	instance string

	mu   sync.Mutex // guards all below
	ring []Event    // event n is at n % feedSize
	// mishaps are the unexpected ones among the events that have left the ring, oldest first.
	mishaps []Event
	count   uint64
	gap     bool          // the next event follows a gap
	signal  chan struct{} // closed at the next event; nil while nobody waits
}

func newFeed(instance string) *Feed { return &Feed{instance: instance} }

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
	event.ID = fmt.Sprintf("%s-%d-%d", f.instance, f.count+1, event.Verdict().Time.UnixMicro())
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
	next uint64
	// seen skips the endings that the reader had from an earlier instance.
	seen time.Time
	gap  bool
}

// After returns a cursor behind the event with the given id, at the oldest event for "0", and at the present for "".
// Behind an event of an earlier instance, it brings the later endings that drivers still report, after a gap: those of
// executions are not among them.
func (f *Feed) After(id string) (*Cursor, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case id == "", id == "0" && f.count == 0:
		return &Cursor{feed: f, next: f.count}, nil
	case id == "0":
		return &Cursor{feed: f, next: f.from(0).number}, nil
	}
	parts := append(strings.SplitN(id, "-", 3), "", "")
	number, numberErr := strconv.ParseUint(parts[1], 10, 64)
	micros, timeErr := strconv.ParseInt(parts[2], 10, 64)
	switch {
	case numberErr != nil || timeErr != nil || parts[0] == f.instance && number > f.count:
		return nil, fmt.Errorf("%.100q is not the id of an event", id)
	case parts[0] == f.instance:
		return &Cursor{feed: f, next: number}, nil
	default:
		return &Cursor{feed: f, seen: time.UnixMicro(micros + 1), gap: true}, nil
	}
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
		c.gap, c.next = c.gap || event.AfterGap || event.number > c.next, event.number+1
		if seenBefore := event.Past && event.Verdict().Time.Before(c.seen); !seenBefore {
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
