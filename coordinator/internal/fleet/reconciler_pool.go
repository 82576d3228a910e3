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
	// surplusPatience is how long a surplus is left among several coordinators, since a claim for it may be on its way.
	surplusPatience = time.Second
)

// pool is what the reconciler remembers of an environment's pool between reviews.
type pool struct {
	id int
	// definition is the one that trouble refers to. It is nil if Nomad has no such environment.
	definition *Definition
	trouble    trouble

	// dispatching holds the tickets of dispatches whose slot has not been seen. Those in unanswered failed, perhaps
	// after Nomad applied them, and are used again so that no second slot comes of it.
	dispatching map[string]bool
	unanswered  []string
	// busySince is when its slots began to turn over, and lowSince when it fell below half of what it wants. Each is zero
	// while that is not so.
	busySince, lowSince time.Time
	// surplusSince is when it came to have too many idle runners, or zero.
	surplusSince time.Time
	// sharedAt is when it last gave a slot to a pool that has fewer.
	sharedAt time.Time
	// startTook is how long the latest start took that finished while claims waited, and 0 once none waits.
	startTook time.Duration
	// recoveries is the picture's count of them at the last review.
	recoveries int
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

// ensurePool returns a pool with the present definition. A changed environment starts without trouble.
func (r *Reconciler) ensurePool(id int) *pool {
	p := r.pools[id]
	if p == nil {
		p = &pool{id: id, dispatching: map[string]bool{}, recoveries: r.nomad.recoveries}
		r.pools[id] = p
	}
	before := p.definition
	if p.definition = r.nomad.definition(id); before == nil || p.definition == nil || before.JobModifyIndex != p.definition.JobModifyIndex {
		p.trouble = trouble{}
	}
	return p
}

func (p *pool) subject() subject { return poolSubject(p.id) }

func (r *Reconciler) reconcilePool(id int) {
	p, n := r.ensurePool(id), r.refills.needs[id]
	// Once a slot has shown a ticket, the slot counts in the place of its dispatch.
	maps.DeleteFunc(p.dispatching, func(ticket string, _ bool) bool { return !r.nomad.tickets.open[ticket] })
	if n == nil {
		r.setHardship(id, hardship{})
	}
	if p.definition == nil {
		r.notices.shareProblem(id, "")
		if r.nomad.environments[id] == nil && len(p.dispatching) == 0 {
			delete(r.pools, id)
		}
		return
	}
	stock := r.inventory.ensureStock(id)
	if n != nil {
		r.retryBlocked(p, stock)
		r.resize(p, n, stock)
		r.setHardship(id, hardship{
			cramped:  stock.count(blocked) > 0 && stock.oldest(blocked).lacksRoom,
			starving: n.claims.waiting > 0 && p.trouble.unplaced != "",
		})
	}
	stock.obstacle = p.trouble.describe(stock)
	r.notices.shareProblem(id, stock.obstacle)
}

// retryBlocked replaces the slots that found no node. Nomad does not look at them again when a driver turns healthy.
func (r *Reconciler) retryBlocked(p *pool, stock *stock) {
	for p.recoveries != r.nomad.recoveries && stock.count(blocked) > 0 {
		r.inventory.dismiss(stock.oldest(blocked), verdict.Surplus, "its slot was dispatched anew")
	}
	p.recoveries = r.nomad.recoveries
}

func (r *Reconciler) resize(p *pool, n *need, stock *stock) {
	if n.claims.waiting == 0 {
		p.startTook = 0
	}
	facts := r.factsOf(p, n, stock)
	r.forgetTrouble(p, facts)
	r.giveUpSpareSlots(p, stock, facts)
	plan := planPool(facts)
	if plan.Dispatch > 0 && r.due(p.subject(), p.trouble.notBefore) && n.refillAt.IsZero() {
		for range plan.Dispatch {
			r.dispatch(p)
		}
	}
	for _, unplaced := range []phase{blocked, pending} {
		for ; plan.Withdraw > 0 && stock.count(unplaced) > 0; plan.Withdraw-- {
			r.inventory.dismiss(stock.newest(unplaced), verdict.Surplus, "the pool no longer needed its slot")
		}
	}
	if r.notices.hasCompany() && !r.hasLasted(p.subject(), plan.Retire > 0, &p.surplusSince, surplusPatience) {
		return
	}
	for range plan.Retire {
		if s := stock.oldest(idle); facts.TurningOver && s.survey.Open {
			r.inventory.retireSurplus(s)
		} else {
			r.inventory.dismiss(s, verdict.Surplus, surplusFact)
		}
	}
}

func (r *Reconciler) factsOf(p *pool, n *need, stock *stock) poolFacts {
	facts := r.refills.factsOf(n, stock)
	facts.Pending += len(p.dispatching)
	facts.Probing = p.trouble.failures > 0 || p.trouble.dispatch != nil
	facts.Yielding = n.claims.waiting == 0 && p.trouble.unplaced != "" && r.anotherPool(p.id, func(_ int, h hardship) bool { return h.starving })
	// If even the last claim would give up before a start is over, one start at a time shows whether they get faster.
	if n.claims.waiting > 0 && r.now.Add(p.startTook).After(n.claims.lastDeadline) {
		facts.Waiting = 1
	}
	facts.TurningOver = !r.due(p.subject(), n.lastFill.Add(turnover))
	facts.Returning = r.returning(p, stock, facts)
	return facts
}

// forgetTrouble clears the trouble of a pool that lacks nothing. One of size 0 has no runner to prove that the trouble
// is over, so it keeps it for a while, for the user whose claim failed and for the back-off of the next.
func (r *Reconciler) forgetTrouble(p *pool, facts poolFacts) {
	switch {
	case facts.TurningOver && facts.Pending+facts.Blocked+facts.Starting+facts.lacking() == 0:
		p.trouble = trouble{notBefore: p.trouble.notBefore} // a busy pool is never full, but this one has slots enough
	case facts.Idle < facts.Target || facts.Waiting > 0:
		p.trouble.contentSince = time.Time{}
	case facts.Target > 0 || p.trouble == trouble{}:
		p.trouble = trouble{}
	case r.hasLasted(p.subject(), true, &p.trouble.contentSince, troubleMemory):
		p.trouble = trouble{}
	}
}

func (t *trouble) describe(stock *stock) string {
	switch {
	case t.dispatch != nil:
		return undispatchedFact(t.dispatch.Error())
	case t.failure != "":
		return t.failure
	case stock.count(blocked) > 0:
		return unplacedFact(stock.oldest(blocked))
	default:
		return t.unplaced
	}
}

func undispatchedFact(why string) string { return "no slot can be dispatched: " + why }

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
	if termOf(action.Ticket) != r.lead.term {
		return // the next list or event shows the slot, if there is one
	}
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
