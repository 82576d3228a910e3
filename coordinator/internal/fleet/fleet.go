// Package fleet is the reconciler: the coordinator's picture of Nomad and the drivers, and what to do about it.
//
// It has no network, clock or goroutine. The caller sets the time with Advance, hands in what it has learnt, and takes
// the next actions from Step; each action's outcome is handed in like any other news. News only marks what to look at
// again, and no decision depends on how it came.
package fleet

import (
	"container/list"
	"errors"
	"time"

	"nereus/coordinator/internal/cause"
)

const (
	// retryDelay follows a failed action: soon enough to go unnoticed, and no load on a server that is down.
	retryDelay = time.Second
	// eventPatience is how long to wait for an event that should come, before asking Nomad directly.
	eventPatience = 300 * time.Millisecond
	// maxLinkPatience is how long runners on an unlinked node still count toward their pool. Longer spares a restart
	// more churn; shorter refills sooner after a real loss.
	maxLinkPatience = 15 * time.Second
	// stopPatience is how long Nomad's client gets to stop the runner of a slot that Nomad no longer has.
	stopPatience = 10 * time.Second
	// maxEndings bounds the endings held in memory. Drivers answer for older ones.
	maxEndings = 20_000
)

// Settings are fixed for a coordinator's life.
type Settings struct {
	// Instance is new with each start.
	Instance string
	// Secret signs the tickets that tell this deployment's slots from others.
	Secret           string
	ClaimWait        time.Duration
	NodeGrace        time.Duration
	PlacementTimeout time.Duration
	Retention        time.Duration
	ShrinkAfter      time.Duration
}

func (s Settings) linkPatience() time.Duration { return min(maxLinkPatience, s.NodeGrace/2) }

// Fleet is not safe for concurrent use.
type Fleet struct {
	settings     Settings
	started, now time.Time
	// tick orders what was learnt, so that a slow read does not undo later news.
	tick Mark
	// listed says that a complete list has come from Nomad.
	listed bool

	pools   map[int]*pool
	slots   map[string]*slot
	nodes   map[string]*node
	drivers map[string]*driver
	tasks   map[string]*task

	slotsByNode index // node id to slot ids
	tasksByJob  index
	tasksByKey  index // hash of an idempotency key to runner ids
	endings     list.List
	claims      map[string]*claim
	tickets     tickets
	// awaySlots counts slots on unlinked nodes that are within their grace.
	awaySlots int
	// uncountedSlots counts those of them whose node has not linked since the start.
	uncountedSlots int
	// anyLinked says that some driver has linked since the start.
	anyLinked                    bool
	linkedDrivers, putOffDrivers int
	// starving holds the pools whose claims wait for room in the cluster.
	starving map[int]bool

	agenda  agenda
	actions []Action
}

// New returns a fleet that knows nothing yet.
func New(settings Settings, now time.Time) *Fleet {
	return &Fleet{
		settings: settings, started: now, now: now,
		pools: map[int]*pool{}, slots: map[string]*slot{}, nodes: map[string]*node{},
		drivers: map[string]*driver{}, tasks: map[string]*task{}, claims: map[string]*claim{},
		slotsByNode: index{}, tasksByJob: index{}, tasksByKey: index{}, starving: map[int]bool{},
		tickets: newTickets(settings),
	}
}

// Advance sets the time for the calls that follow.
func (f *Fleet) Advance(now time.Time) { f.now = now }

// Step reviews what has changed or become due, and returns what to do. Its work follows the changes, not the fleet.
func (f *Fleet) Step() []Action {
	f.agenda.ring(f.now)
	for subject := f.agenda.next(); subject != nil; subject = f.agenda.next() {
		subject.review(f)
	}
	actions := f.actions
	f.actions = nil
	return actions
}

// NextStep returns when Step is due even without news, or the zero time.
func (f *Fleet) NextStep() time.Time { return f.agenda.nextAlarm() }

func (f *Fleet) emit(action Action) { f.actions = append(f.actions, action) }

// due reports whether the time has come, and else has the subject reviewed when it does.
func (f *Fleet) due(s subject, at time.Time) bool {
	if f.now.Before(at) {
		f.agenda.setAlarm(s, at)
		return false
	}
	return true
}

// effort allows one action at a time on its owner, and a pause after one that failed.
type effort struct {
	busy      bool
	notBefore time.Time
	refusals  int // in a row
}

func (f *Fleet) attempt(s subject, e *effort, action Action) {
	if !e.busy && f.due(s, e.notBefore) {
		e.busy = true
		f.emit(action)
	}
}

// finish takes an action's outcome. An outage may end at any moment, while a refusal is likely to be repeated.
func (f *Fleet) finish(s subject, e *effort, err error) {
	e.busy = false
	switch {
	case err == nil:
		e.refusals = 0
	case errors.Is(err, ErrNomadRefused), errors.Is(err, errNoEffect):
		e.notBefore = f.now.Add(backOff(e.refusals))
		e.refusals++
	default:
		e.notBefore = f.now.Add(retryDelay)
	}
	f.agenda.add(s)
}

// backOff returns the pause after a failure that has so many others before it.
func backOff(earlier int) time.Duration { return min(retryDelay<<min(earlier, 8), maxBackOff) }

type node struct {
	cause.Node
	learnt Mark
	// driverID outlasts a restart of the driver, during which Nomad may show no fingerprint.
	driverID string
}
