package fleet

import (
	"container/list"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"
)

const (
	// maxBackOff is the longest pause between starts that keep failing, and between actions that keep being refused.
	maxBackOff    = time.Minute
	troubleMemory = 30 * time.Second
	// refillDelay lets a short run finish before its replacement's start competes for the CPU. It is a tenth of that
	// start, and does not apply to a pool's last runner.
	refillDelay = 25 * time.Millisecond
	// startsPerNode is how many starts for waiting claims keep a node busy. Starts share its CPU, so with more of them
	// each would finish later, and many after their claims have given up.
	startsPerNode = 8
)

type pool struct {
	agendaEntry
	id int
	// definition is nil if Nomad has no such environment.
	definition      *Definition
	learnt, doubted Mark
	reading         effort

	slots   map[string]*slot
	members [phases]list.List // of *slot, oldest first
	hidden  int
	// uncounted is how many slots are on nodes that have not linked since the start.
	uncounted int

	// dispatching holds the tickets of dispatches whose slot has not been seen. Those in unanswered failed, perhaps
	// after Nomad applied them, and are used again so that no second slot comes of it.
	dispatching map[string]bool
	unanswered  []string

	waiting list.List // of *claim, in order of arrival
	// lastServed is when a claim last got a runner.
	lastServed time.Time
	// startTook is how long the latest start took that finished while claims waited, and 0 once none waits.
	startTook time.Duration
	// refillAt is when to replace the runners claimed since the last dispatch, and zero if there are none.
	refillAt time.Time
	boost    boost
	trouble  trouble
}

// boost is how far a pool has grown past its size to follow demand.
type boost struct {
	extra int
	// drawn is the furthest that claims took the pool below its target since the period began.
	drawn int
	since time.Time
}

// trouble is what keeps a pool from filling.
type trouble struct {
	failure   string
	failures  int
	notBefore time.Time
	unplaced  string
	dispatch  error
	// neededUntil is when the pool last lacked a runner, and zero while it does.
	neededUntil time.Time
}

// noteFailure backs off, once for all starts that fail together. A fault of one node says nothing about the next start.
func (t *trouble) noteFailure(now time.Time, failure string, nodeFault bool) {
	if t.failure = failure; now.Before(t.notBefore) {
		return
	}
	if nodeFault {
		t.notBefore = now.Add(retryDelay)
		return
	}
	t.notBefore = now.Add(backOff(t.failures))
	t.failures++
}

func (f *Fleet) pool(id int) *pool {
	p := f.pools[id]
	if p == nil {
		p = &pool{agendaEntry: agendaEntry{rank: poolRank}, id: id, slots: map[string]*slot{}, dispatching: map[string]bool{}}
		f.pools[id] = p
	}
	return p
}

func (p *pool) empty() bool {
	return len(p.slots)+len(p.dispatching)+p.waiting.Len() == 0 && !p.reading.busy
}

func (p *pool) count(of phase) int { return p.members[of].Len() }

func (p *pool) target() int { return p.definition.PoolSize + p.boost.extra }

func (p *pool) elastic() bool {
	return p.definition != nil && p.definition.MaxPoolSize > p.definition.PoolSize
}

func slotOf(element *list.Element) *slot {
	s, _ := element.Value.(*slot)
	return s
}

func (p *pool) review(f *Fleet) {
	if p.doubted > p.learnt && f.listed && !p.reading.busy {
		f.attempt(p, &p.reading, ReadEnvironment{p.id, f.Mark()})
	}
	if f.serveClaims(p); p.waiting.Len() == 0 {
		p.startTook = 0
	}
	f.setStarving(p, p.waiting.Len() > 0 && p.trouble.unplaced != "")
	if !f.listed || p.definition == nil || p.definition.Halted != "" {
		return
	}
	if p.boost.extra > 0 && f.due(p, p.boost.since.Add(f.settings.ShrinkAfter)) {
		p.boost = boost{extra: max(0, min(p.boost.extra, p.boost.drawn-p.definition.PoolSize)), since: f.now}
		f.agenda.add(p)
	}
	facts := f.poolFacts(p)
	f.forgetTrouble(p, facts)
	plan := planPool(facts)
	if plan.Dispatch > 0 && f.due(p, p.trouble.notBefore) && (facts.Idle == 0 || f.due(p, p.refillAt)) {
		p.refillAt = time.Time{}
		for range plan.Dispatch {
			f.dispatch(p)
		}
	}
	for _, unplaced := range []phase{blocked, pending} {
		for ; plan.Withdraw > 0 && p.count(unplaced) > 0; plan.Withdraw-- {
			f.dismiss(slotOf(p.members[unplaced].Back()), "the pool no longer needed its slot")
		}
	}
	for range plan.Retire {
		f.dismiss(slotOf(p.members[idle].Front()), "the pool had more idle runners than its size")
	}
}

// forgetTrouble clears the problem of a pool that lacks nothing. One of size 0 has no runner to prove that the problem
// is over, so it keeps it for a while, for the user whose claim failed and for the back-off of the next.
func (f *Fleet) forgetTrouble(p *pool, facts poolFacts) {
	switch {
	case facts.Idle < facts.Target || facts.Waiting > 0:
		p.trouble.neededUntil = time.Time{}
	case facts.Target > 0 || p.trouble == trouble{}:
		p.trouble = trouble{}
	default:
		if p.trouble.neededUntil.IsZero() {
			p.trouble.neededUntil = f.now
		}
		if f.due(p, p.trouble.neededUntil.Add(troubleMemory)) {
			p.trouble = trouble{}
		}
	}
}

func (f *Fleet) poolFacts(p *pool) poolFacts {
	facts := poolFacts{
		Target: p.target(), Waiting: f.claimsToStartFor(p),
		Idle: p.count(idle), Standby: p.count(standby), Starting: p.count(starting),
		Blocked: p.count(blocked), Pending: p.count(pending) + len(p.dispatching),
		Probing:  p.trouble.failures > 0 || p.trouble.dispatch != nil,
		Yielding: len(f.starving) > 0 && p.waiting.Len() == 0 && p.trouble.unplaced != "",
	}
	if p.elastic() {
		facts.Limit = p.definition.MaxPoolSize
	}
	return facts
}

// claimsToStartFor returns how many waiting claims are worth a start of their own now. If even the newest would give up
// before a start is over, one start at a time finds out whether they have become faster.
func (f *Fleet) claimsToStartFor(p *pool) int {
	if p.waiting.Len() == 0 {
		return 0
	}
	if newest, _ := p.waiting.Back().Value.(*claim); f.now.Add(p.startTook).After(f.deadline(p, newest)) {
		return 1
	}
	return min(p.waiting.Len(), startsPerNode*max(1, f.linkedDrivers))
}

func (f *Fleet) setStarving(p *pool, starving bool) {
	before := len(f.starving) > 0
	if starving {
		f.starving[p.id] = true
	} else {
		delete(f.starving, p.id)
	}
	if before != (len(f.starving) > 0) {
		for _, id := range slices.Sorted(maps.Keys(f.pools)) {
			f.agenda.add(f.pools[id])
		}
	}
}

// retryBlocked replaces the slots that found no node. Nomad does not look at them again when a driver turns healthy.
func (f *Fleet) retryBlocked() {
	for _, id := range slices.Sorted(maps.Keys(f.pools)) {
		for p := f.pools[id]; p.count(blocked) > 0; {
			f.dismiss(slotOf(p.members[blocked].Front()), "its slot was dispatched anew")
		}
	}
}

func (f *Fleet) dispatch(p *pool) {
	var ticket string
	if len(p.unanswered) > 0 {
		ticket, p.unanswered = p.unanswered[0], p.unanswered[1:]
	} else {
		ticket = f.tickets.issue()
	}
	p.dispatching[ticket] = true
	f.emit(Dispatch{p.id, ticket})
}

// Dispatched takes the outcome of Dispatch.
func (f *Fleet) Dispatched(action Dispatch, slotID string, err error) {
	p := f.pool(action.Environment)
	f.agenda.add(p)
	if err == nil {
		p.trouble.dispatch = nil
	}
	if !p.dispatching[action.Ticket] {
		return // an event has shown the slot already
	}
	delete(p.dispatching, action.Ticket)
	if err != nil {
		p.unanswered = append(p.unanswered, action.Ticket)
		if !errors.Is(err, ErrNomadUnreachable) {
			p.doubted = f.Mark() // the environment may have been stopped or purged
		}
	} else if s := f.slot(slotID, f.Mark()); s != nil && s.origin == unexamined {
		f.admit(s, action.Ticket)
		return
	} else {
		err = fmt.Errorf("%w: it answered a dispatch with %.100q, which is no new slot", ErrNomadRefused, slotID)
	}
	p.trouble.dispatch, p.trouble.notBefore = err, latest(p.trouble.notBefore, f.now.Add(retryDelay))
}

// admit decides once whether a slot belongs to its pool, and from then on counts it in the place of its dispatch.
func (f *Fleet) admit(s *slot, ticket string) {
	p := s.pool
	if s.origin = f.tickets.redeem(ticket); s.origin == dispatchedHere {
		delete(p.dispatching, ticket)
		p.unanswered = slices.DeleteFunc(p.unanswered, func(t string) bool { return t == ticket })
	}
	f.agenda.add(s)
	f.agenda.add(p)
}
