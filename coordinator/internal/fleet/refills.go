package fleet

import (
	"time"

	"nereus/shared/link"
)

const (
	// refillDelay lets a short run finish before its replacement's start competes for the CPU. It does not apply to a
	// pool's last runner.
	refillDelay = 25 * time.Millisecond
	// startsPerNode is how many starts keep a node busy. Starts share its CPU, so with more of them each would finish
	// later, and many after their claims have given up.
	startsPerNode = 8
	// fillPatience is how long a follower leaves a pool's lack to the leader, and each further follower to the one before it.
	fillPatience = 200 * time.Millisecond
	// stepInFor is how long a follower then fills at once, before it looks again whether another does.
	stepInFor = 2 * time.Second
)

// Refills knows how many runners each pool wants, and starts them in vacant slots. It asks only drivers, who arbitrate.
type Refills struct {
	*loop
	nomad     *Picture
	runners   *Directory
	inventory *Inventory
	notices   *Notices
	claims    *Claims

	needs map[int]*need
}

func newRefills(l *loop, nomad *Picture, runners *Directory, inventory *Inventory, notices *Notices, claims *Claims) *Refills {
	return &Refills{loop: l, nomad: nomad, runners: runners, inventory: inventory, notices: notices, claims: claims, needs: map[int]*need{}}
}

// need is what a pool wants, as of its last review.
type need struct {
	subject subject
	// definition is the one that growth refers to.
	definition *Definition
	growth     growth
	// othersGrowth is how far another coordinator has grown the pool.
	othersGrowth int
	// claims counts those that wait at any coordinator.
	claims demand
	// refillAt is when to replace the runners that were just claimed, and zero unless that is put off.
	refillAt time.Time
	lastFill time.Time
	// A follower has seen slots to fill since lacksSince, and fills them itself until stepsInUntil.
	lacksSince, stepsInUntil time.Time
}

// growth is how far a pool has grown past its size to follow demand.
type growth struct {
	extra int
	// needed is the size that would just have served the claims since the period began.
	needed int
	since  time.Time
}

func (n *need) extra() int { return max(n.growth.extra, n.othersGrowth) }

func (n *need) target() int { return n.definition.PoolSize + n.extra() }

func (r *Refills) reviewNeed(environment int) {
	definition, claims := r.nomad.definition(environment), r.claims.takeDemand(environment)
	if definition == nil || !r.nomad.listed || definition.Halted != "" {
		delete(r.needs, environment)
		r.notices.shareDemand(environment, demand{}, 0)
		return
	}
	n, stock := r.needs[environment], r.inventory.ensureStock(environment)
	if n == nil || n.definition.JobModifyIndex != definition.JobModifyIndex {
		n = &need{subject: poolSubject(environment)}
		r.needs[environment] = n
		clear(stock.setbacks) // the change may be their cure
	}
	others := r.notices.demandOfOthers(environment)
	n.definition, n.claims = definition, claims
	n.claims.waiting, n.claims.lastDeadline = claims.waiting+others.waiting, latest(claims.lastDeadline, others.lastDeadline)
	n.othersGrowth = min(others.growth, definition.MaxPoolSize-definition.PoolSize)
	r.followDemand(n)
	r.notices.shareDemand(environment, claims, n.growth.extra)
	if !r.putOff(n, stock) {
		r.fill(n, stock)
	}
}

// followDemand grows the pool by one for each claim that took its last runner or found none. After a period without such
// a claim, it shrinks the pool to what that period needed.
func (r *Refills) followDemand(n *need) {
	if !n.definition.followsDemand() {
		return
	}
	size := n.definition.PoolSize
	if n.claims.shortfalls > 0 {
		n.growth = growth{extra: min(n.extra()+n.claims.shortfalls, n.definition.MaxPoolSize-size), since: r.now}
	}
	if n.claims.fewestLeft > 0 {
		n.growth.needed = max(n.growth.needed, n.target()-n.claims.fewestLeft+1)
	}
	if n.growth.extra > 0 && r.due(n.subject, n.growth.since.Add(r.settings.ShrinkAfter)) {
		n.growth = growth{extra: max(0, min(n.growth.extra, n.growth.needed-size)), since: r.now}
		r.agenda.add(n.subject)
	}
}

// putOff reports whether the refillDelay holds up the pool's starts.
func (r *Refills) putOff(n *need, stock *stock) bool {
	if n.claims.tookRunner && n.refillAt.IsZero() {
		n.refillAt = r.now.Add(refillDelay)
	}
	if stock.count(idle) == 0 || r.due(n.subject, n.refillAt) {
		n.refillAt = time.Time{}
	}
	return !n.refillAt.IsZero()
}

// fill takes the slot that was vacated last, so that those which the pool can do without grow old and are given up. While
// the nodes are busy with starts, none is spare, and it takes them in turn.
func (r *Refills) fill(n *need, stock *stock) {
	facts := r.factsOf(n, stock)
	fills, next := planFills(facts, r.maxStarts()), stock.newest
	if !r.hasTurnToFill(n, stock, fills > 0) {
		return
	}
	if fills < facts.fillable() {
		next = stock.oldest
	}
	for range fills {
		s := next(vacant)
		r.runners.askSlot(s.survey.open[0], link.Fill{AllocID: s.survey.open[0].AllocID})
		r.inventory.enter(s, refilling)
		r.agenda.add(slotSubject(s.id))
		n.lastFill = r.now
	}
}

// hasTurnToFill keeps coordinators from each filling a slot for the same lack. The leader fills for all. A follower steps
// in when it sees that nobody does, for whatever reason.
func (r *Refills) hasTurnToFill(n *need, stock *stock, lacks bool) bool {
	if r.lead.term != 0 || !r.runners.hasPeers() {
		return true
	}
	patience := fillPatience
	for _, peer := range r.runners.peers {
		if !peer.Leads && peer.Instance < r.settings.Instance {
			patience += fillPatience
		}
	}
	unattended := r.hasLasted(n.subject, lacks, &n.lacksSince, patience) && r.due(n.subject, stock.lastRefill.Add(patience))
	if unattended {
		n.stepsInUntil = r.now.Add(stepInFor)
	}
	return r.now.Before(n.stepsInUntil)
}

func (r *Refills) maxStarts() int { return startsPerNode * max(1, r.runners.linkedDrivers) }

// factsOf leaves out what only the reconciler knows.
func (r *Refills) factsOf(n *need, stock *stock) poolFacts {
	facts := poolFacts{
		Target: n.target(), Waiting: min(n.claims.waiting, r.maxStarts()),
		Idle: stock.count(idle), Standby: stock.count(standby), Starting: stock.count(starting), Refilling: stock.count(refilling),
		Vacant: stock.count(vacant), Resting: stock.count(resting), Blocked: stock.count(blocked), Pending: stock.count(pending),
	}
	if n.definition.followsDemand() {
		facts.Limit = n.definition.MaxPoolSize
	}
	return facts
}

// setback is how a pool's refills have lately failed on one node. Its vacant slots there rest meanwhile.
type setback struct {
	failure string
	// rounds counts the failures in a row; those that come together are one.
	rounds int
	until  time.Time
}

// reviewRefill backs off after a refill that failed or died unclaimed. Only the claim of a later one shows that this is
// over, or a long time without a failure: a runner that dies at once has been idle too.
func (r *Refills) reviewRefill(slotID string) {
	s := r.inventory.slots[slotID]
	if s == nil {
		return
	}
	if t := s.survey.occupant; s.phase == used && t.refill && !t.Created.Before(s.stock.setbacks[t.driver.id].until) {
		delete(s.stock.setbacks, t.driver.id)
	}
	failed := s.survey.failedRefill
	if failed == nil || failed.failureCounted {
		return
	}
	failed.failureCounted = true
	last := s.stock.setbacks[failed.driver.id]
	if r.now.Before(last.until) {
		return
	}
	if r.now.After(last.until.Add(maxBackOff)) || failed.NodeFault {
		last.rounds = 0
	}
	s.stock.setbacks[failed.driver.id] = setback{startFailure(*failed.Verdict), last.rounds + 1, r.now.Add(backOff(last.rounds))}
	for e := s.stock.byPhase[vacant].Front(); e != nil; e = e.Next() {
		r.agenda.add(slotSubject(slotAt(e).id))
	}
}
