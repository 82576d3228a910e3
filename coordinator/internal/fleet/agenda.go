package fleet

import (
	"container/heap"
	"slices"
	"time"
)

// kind orders reviews. All subjects of one kind are reviewed before any of the next, whose decisions build on them.
type kind int

const (
	driverKind    kind = iota
	placementKind      // Nomad's account of where a slot runs, which bears on the tasks in it
	taskKind
	slotKind
	poolKind
	claimKind
	noticeKind
)

// subject names something to review. It is only a name, so a part can have a later part's record reviewed.
type subject struct {
	kind        kind
	id          string
	environment int
}

func driverSubject(id string) subject      { return subject{kind: driverKind, id: id} }
func placementSubject(slot string) subject { return subject{kind: placementKind, id: slot} }
func taskSubject(id string) subject        { return subject{kind: taskKind, id: id} }
func slotSubject(id string) subject        { return subject{kind: slotKind, id: id} }
func claimSubject(id string) subject       { return subject{kind: claimKind, id: id} }
func poolSubject(environment int) subject  { return subject{kind: poolKind, environment: environment} }

var noticeSubject = subject{kind: noticeKind}

// agenda holds what to review now and later, each subject at most once.
type agenda struct {
	queues  [noticeKind + 1][]subject
	queued  map[subject]bool
	alarms  alarmHeap
	alarmOf map[subject]*alarm
}

func newAgenda() agenda { return agenda{queued: map[subject]bool{}, alarmOf: map[subject]*alarm{}} }

func (a *agenda) add(s subject) {
	if !a.queued[s] {
		a.queued[s] = true
		a.queues[s.kind] = append(a.queues[s.kind], s)
	}
}

// next returns a subject with its alarm cleared: a review sets the ones that it still needs.
func (a *agenda) next() (s subject, found bool) {
	for kind, queue := range a.queues {
		if len(queue) > 0 {
			s, a.queues[kind] = queue[0], queue[1:]
			delete(a.queued, s)
			a.clearAlarm(s)
			return s, true
		}
	}
	return s, false
}

// setAlarm has the subject reviewed at that time, unless it has an earlier alarm.
func (a *agenda) setAlarm(s subject, at time.Time) {
	switch set := a.alarmOf[s]; {
	case set == nil:
		a.alarmOf[s] = &alarm{subject: s, at: at}
		heap.Push(&a.alarms, a.alarmOf[s])
	case at.Before(set.at):
		set.at = at
		heap.Fix(&a.alarms, set.position)
	}
}

func (a *agenda) clearAlarm(s subject) {
	if set := a.alarmOf[s]; set != nil {
		heap.Remove(&a.alarms, set.position)
		delete(a.alarmOf, s)
	}
}

// ring queues the subjects whose alarms are due.
func (a *agenda) ring(now time.Time) {
	for len(a.alarms) > 0 && !a.alarms[0].at.After(now) {
		s := a.alarms[0].subject
		a.clearAlarm(s)
		a.add(s)
	}
}

func (a *agenda) nextAlarm() time.Time {
	if len(a.alarms) == 0 {
		return time.Time{}
	}
	return a.alarms[0].at
}

type alarm struct {
	subject  subject
	at       time.Time
	position int // in the heap
}

type alarmHeap []*alarm

func (h alarmHeap) Len() int           { return len(h) }
func (h alarmHeap) Less(i, j int) bool { return h[i].at.Before(h[j].at) }

func (h alarmHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].position, h[j].position = i, j
}

func (h *alarmHeap) Push(x any) {
	added, _ := x.(*alarm)
	added.position = len(*h)
	*h = append(*h, added)
}

func (h *alarmHeap) Pop() any {
	last := (*h)[len(*h)-1]
	*h = slices.Delete(*h, len(*h)-1, len(*h))
	return last
}
