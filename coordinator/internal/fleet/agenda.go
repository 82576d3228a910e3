package fleet

import (
	"container/heap"
	"maps"
	"slices"
	"time"
)

// subject is a driver, task, slot or pool.
type subject interface {
	review(*Fleet)
	entry() *agendaEntry
}

// rank orders reviews: each kind is judged on the settled state of the kinds before it.
type rank int

const (
	driverRank rank = iota
	taskRank
	slotRank
	poolRank
	ranks
)

type agendaEntry struct {
	rank   rank
	queued bool
	alarm  time.Time
	// position is the index in the heap of alarms, if alarm is set.
	position int
	removed  bool
}

func (e *agendaEntry) entry() *agendaEntry { return e }

// agenda holds what to review now and later, each subject at most once.
type agenda struct {
	queues [ranks][]subject
	alarms alarms
}

func (a *agenda) add(s subject) {
	if e := s.entry(); !e.queued {
		e.queued = true
		a.queues[e.rank] = append(a.queues[e.rank], s)
	}
}

// next returns a subject with its alarm cleared: a review sets the ones that it still needs.
func (a *agenda) next() subject {
	for rank := range a.queues {
		for len(a.queues[rank]) > 0 {
			s := a.queues[rank][0]
			a.queues[rank][0], a.queues[rank] = nil, a.queues[rank][1:]
			s.entry().queued = false
			a.clearAlarm(s)
			if !s.entry().removed {
				return s
			}
		}
	}
	return nil
}

func (a *agenda) remove(s subject) {
	s.entry().removed = true
	a.clearAlarm(s)
}

func (a *agenda) setAlarm(s subject, at time.Time) {
	switch e := s.entry(); {
	case e.alarm.IsZero():
		e.alarm = at
		heap.Push(&a.alarms, s)
	case at.Before(e.alarm):
		e.alarm = at
		heap.Fix(&a.alarms, e.position)
	}
}

func (a *agenda) clearAlarm(s subject) {
	if e := s.entry(); !e.alarm.IsZero() {
		heap.Remove(&a.alarms, e.position)
		e.alarm = time.Time{}
	}
}

func (a *agenda) ring(now time.Time) {
	for len(a.alarms) > 0 && !a.nextAlarm().After(now) {
		s := a.alarms[0]
		a.clearAlarm(s)
		a.add(s)
	}
}

func (a *agenda) nextAlarm() time.Time {
	if len(a.alarms) == 0 {
		return time.Time{}
	}
	return a.alarms[0].entry().alarm
}

type alarms []subject

func (h alarms) Len() int           { return len(h) }
func (h alarms) Less(i, j int) bool { return h[i].entry().alarm.Before(h[j].entry().alarm) }

func (h alarms) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].entry().position, h[j].entry().position = i, j
}

func (h *alarms) Push(x any) {
	if s, ok := x.(subject); ok {
		s.entry().position = len(*h)
		*h = append(*h, s)
	}
}

func (h *alarms) Pop() any {
	last := (*h)[len(*h)-1]
	*h = slices.Delete(*h, len(*h)-1, len(*h))
	return last
}

// index maps a key to a set of ids.
type index map[string]map[string]struct{}

func (x index) add(key, id string) {
	if x[key] == nil {
		x[key] = map[string]struct{}{}
	}
	x[key][id] = struct{}{}
}

func (x index) remove(key, id string) {
	if delete(x[key], id); len(x[key]) == 0 {
		delete(x, key)
	}
}

// ids are sorted, so that the same news always leads to the same actions.
func (x index) ids(key string) []string { return slices.Sorted(maps.Keys(x[key])) }
