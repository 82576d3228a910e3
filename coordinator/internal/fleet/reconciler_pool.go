package fleet

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"nereus/shared/verdict"
)

const (
	// troubleMemory is how long a pool of size 0 keeps its trouble after its last claim.
	troubleMemory = 30 * time.Second
	// refillDelay lets a short run finish before its replacement's start competes for the CPU. It is a tenth of that
	// start, and does not apply to a pool's last runner.
	refillDelay = 25 * time.Millisecond
	// startsPerNode is how many starts for waiting claims keep a node busy. Starts share its CPU, so with more of them
	// each would finish later, and many after their claims have given up.
	startsPerNode = 8
)

// pool is what the reconciler remembers of an environment's pool between reviews.
type pool struct {
	id int
	// definition is the one that growth and trouble refer to. It is nil if Nomad has no such environment.
	definition *Definition
	growth     growth
	trouble    trouble

	// dispatching holds the tickets of dispatches whose slot has not been seen. Those in unanswered failed, perhaps
	// after Nomad applied them, and are used again so that no second slot comes of it.
	dispatching map[string]bool
	unanswered  []string
	// refillAt is when to replace the runners claimed since the last dispatch, and zero if there are none.
	refillAt time.Time
	// startTook is how long the latest start took that finished while claims waited, and 0 once none waits.
	startTook time.Duration
	// recoveries is the picture's count of them at the last review.
	recoveries int
}

// growth is how far a pool has grown past its size to follow demand.
type growth struct {
	extra int
	// needed is the size that would just have served the claims since the period began.
	needed int
	since  time.Time
}

// trouble is what keeps a pool from filling.
type trouble struct {
	// failure is why the last start failed, and failures counts the rounds of failed starts in a row.
	failure  string
	failures int
	// unplaced is why Nomad did not place the last slot, and dispatch why it did not accept it.
	unplaced string
	dispatch error
	// notBefore is the earliest time for the next dispatch.
	notBefore time.Time
	// contentSince is when the pool last lacked a runner, and zero while it does.
	contentSince time.Time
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

// ensurePool returns a pool with the present definition. A changed environment starts without growth or trouble.
func (r *Reconciler) ensurePool(id int) *pool {
	p := r.pools[id]
	if p == nil {
		p = &pool{id: id, dispatching: map[string]bool{}, recoveries: r.nomad.recoveries}
		r.pools[id] = p
	}
	before := p.definition
	if p.definition = r.nomad.definition(id); before == nil || p.definition == nil || before.JobModifyIndex != p.definition.JobModifyIndex {
		p.trouble, p.growth = trouble{}, growth{}
	}
	return p
}

func (p *pool) subject() subject { return poolSubject(p.id) }

func (p *pool) target() int { return p.definition.PoolSize + p.growth.extra }

func (r *Reconciler) reconcilePool(id int) {
	p, claims := r.ensurePool(id), r.claims.takeDemand(id)
	// Once a slot has shown a ticket, the slot counts in the place of its dispatch.
	maps.DeleteFunc(p.dispatching, func(ticket string, _ bool) bool { return !r.nomad.tickets.open[ticket] })
	r.setStarving(id, claims.waiting > 0 && p.trouble.unplaced != "")
	if p.definition == nil {
		if r.nomad.environments[id] == nil && len(p.dispatching) == 0 {
			delete(r.pools, id)
		}
		return
	}
	stock := r.inventory.ensureStock(id)
	if r.nomad.listed && p.definition.Halted == "" {
		r.retryBlocked(p, stock)
		r.followDemand(p, claims)
		r.resize(p, stock, claims)
	}
	stock.obstacle = p.trouble.describe(stock)
}

// retryBlocked replaces the slots that found no node. Nomad does not look at them again when a driver turns healthy.
func (r *Reconciler) retryBlocked(p *pool, stock *stock) {
	for p.recoveries != r.nomad.recoveries && stock.count(blocked) > 0 {
		r.inventory.dismiss(stock.oldest(blocked), verdict.Surplus, "its slot was dispatched anew")
	}
	p.recoveries = r.nomad.recoveries
}

// followDemand grows the pool by one for each claim that took its last runner or found none. After a period without such
// a claim, it shrinks the pool to what that period needed.
func (r *Reconciler) followDemand(p *pool, claims demand) {
	if !p.definition.followsDemand() {
		return
	}
	size := p.definition.PoolSize
	if claims.shortfalls > 0 {
		p.growth = growth{extra: min(p.growth.extra+claims.shortfalls, p.definition.MaxPoolSize-size), since: r.now}
	}
	if claims.fewestLeft > 0 {
		p.growth.needed = max(p.growth.needed, p.target()-claims.fewestLeft+1)
	}
	if p.growth.extra > 0 && r.due(p.subject(), p.growth.since.Add(r.settings.ShrinkAfter)) {
		p.growth = growth{extra: max(0, min(p.growth.extra, p.growth.needed-size)), since: r.now}
		r.agenda.add(p.subject())
	}
}

func (r *Reconciler) resize(p *pool, stock *stock, claims demand) {
	if claims.waiting == 0 {
		p.startTook = 0
	}
	if claims.tookRunner && p.refillAt.IsZero() {
		p.refillAt = r.now.Add(refillDelay)
	}
	facts := r.factsOf(p, stock, claims)
	r.forgetTrouble(p, facts)
	plan := planPool(facts)
	if plan.Dispatch > 0 && r.due(p.subject(), p.trouble.notBefore) && (facts.Idle == 0 || r.due(p.subject(), p.refillAt)) {
		p.refillAt = time.Time{}
		for range plan.Dispatch {
			r.dispatch(p)
		}
	}
	for _, unplaced := range []phase{blocked, pending} {
		for ; plan.Withdraw > 0 && stock.count(unplaced) > 0; plan.Withdraw-- {
			r.inventory.dismiss(stock.newest(unplaced), verdict.Surplus, "the pool no longer needed its slot")
		}
	}
	for range plan.Retire {
		r.inventory.dismiss(stock.oldest(idle), verdict.Surplus, "the pool had more idle runners than its size")
	}
}

func (r *Reconciler) factsOf(p *pool, stock *stock, claims demand) poolFacts {
	facts := poolFacts{
		Target: p.target(), Waiting: min(claims.waiting, startsPerNode*max(1, r.runners.linkedDrivers)),
		Idle: stock.count(idle), Standby: stock.count(standby), Starting: stock.count(starting),
		Blocked: stock.count(blocked), Pending: stock.count(pending) + len(p.dispatching),
		Probing:  p.trouble.failures > 0 || p.trouble.dispatch != nil,
		Yielding: len(r.starving) > 0 && claims.waiting == 0 && p.trouble.unplaced != "",
	}
	// If even the newest claim would give up before a start is over, one start at a time shows whether they get faster.
	if claims.waiting > 0 && r.now.Add(p.startTook).After(claims.lastDeadline) {
		facts.Waiting = 1
	}
	if p.definition.followsDemand() {
		facts.Limit = p.definition.MaxPoolSize
	}
	return facts
}

// forgetTrouble clears the trouble of a pool that lacks nothing. One of size 0 has no runner to prove that the trouble
// is over, so it keeps it for a while, for the user whose claim failed and for the back-off of the next.
func (r *Reconciler) forgetTrouble(p *pool, facts poolFacts) {
	switch {
	case facts.Idle < facts.Target || facts.Waiting > 0:
		p.trouble.contentSince = time.Time{}
	case facts.Target > 0 || p.trouble == trouble{}:
		p.trouble = trouble{}
	default:
		if p.trouble.contentSince.IsZero() {
			p.trouble.contentSince = r.now
		}
		if r.due(p.subject(), p.trouble.contentSince.Add(troubleMemory)) {
			p.trouble = trouble{}
		}
	}
}

func (t *trouble) describe(stock *stock) string {
	switch {
	case t.dispatch != nil:
		return "no slot can be dispatched: " + t.dispatch.Error()
	case t.failure != "":
		return t.failure
	case stock.count(blocked) > 0:
		return unplacedFact(stock.oldest(blocked))
	default:
		return t.unplaced
	}
}

// setStarving has all pools reviewed when the first begins to starve and when the last ends, since they yield meanwhile.
func (r *Reconciler) setStarving(id int, starving bool) {
	before := len(r.starving) > 0
	if starving {
		r.starving[id] = true
	} else {
		delete(r.starving, id)
	}
	if before != (len(r.starving) > 0) {
		for _, id := range sortedKeys(r.pools) {
			r.agenda.add(poolSubject(id))
		}
	}
}

func (r *Reconciler) dispatch(p *pool) {
	p.unanswered = slices.DeleteFunc(p.unanswered, func(ticket string) bool { return !r.nomad.tickets.open[ticket] })
	var ticket string
	if len(p.unanswered) > 0 {
		ticket, p.unanswered = p.unanswered[0], p.unanswered[1:]
	} else {
		ticket = r.nomad.tickets.issue()
	}
	p.dispatching[ticket] = true
	r.emit(Dispatch{p.id, ticket})
}

// Dispatched takes the outcome of Dispatch.
func (r *Reconciler) Dispatched(action Dispatch, slotID string, err error) {
	p := r.ensurePool(action.Environment)
	r.agenda.add(p.subject())
	delete(p.dispatching, action.Ticket)
	if err == nil {
		p.trouble.dispatch = nil
	}
	switch {
	case !r.nomad.tickets.open[action.Ticket]:
		return // an event has shown the slot already
	case err != nil:
		p.unanswered = append(p.unanswered, action.Ticket)
		if !errors.Is(err, ErrNomadUnreachable) {
			r.nomad.Reread(JobID(p.id)) // the environment may have been stopped or purged
		}
	default:
		if s := r.nomad.ensureSlot(slotID, r.nomad.Mark()); s != nil && r.nomad.examine(s, action.Ticket) {
			return
		}
		err = fmt.Errorf("%w: it answered a dispatch with %.100q, which is no new slot", ErrNomadRefused, slotID)
	}
	p.trouble.dispatch, p.trouble.notBefore = err, latest(p.trouble.notBefore, r.now.Add(retryDelay))
}
