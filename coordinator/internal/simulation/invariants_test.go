package simulation

import (
	"cmp"
	"slices"

	"nereus/coordinator/internal/fleet"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

// The invariants, by the names under which they fail.
const (
	claimedOnce    = "a runner is claimed at most once"
	claimedIsKept  = "a claimed runner is never taken away"
	oneTrueVerdict = "every ending has one true verdict"
	notKnowing     = "not knowing is not gone"
	purgeIsSafe    = "no purge can end a runner in an open slot"
	fenced         = "no runner is offered while a purge of its slot may land"
	noVacantLeak   = "no vacant slot is left over"
	ownerIsKept    = "a runner belongs to the caller that claimed it"
	withinQuota    = "no coordinator knowingly passes a quota"
	takeTurns      = "callers take turns"
	converges      = "the fleet converges"
)

// history is what the judge remembers.
type history struct {
	runners            map[string]*runner
	held               map[string]*runner // by a client, now
	delivered, givenUp map[string]bool
	announced          map[string]verdict.Reason
	// Sets of slots.
	orphans, strangers, purgedByOperator, purgeAsked map[string]bool
	// lostAllocations were given up as a whole, with whatever runner they hold.
	lostAllocations map[string]bool
	refills, terms  int
	// latePurges and voidLosses count the writes that landed after their term.
	latePurges, voidLosses int
}

func newHistory() history {
	return history{
		runners: map[string]*runner{}, held: map[string]*runner{}, delivered: map[string]bool{}, announced: map[string]verdict.Reason{},
		givenUp: map[string]bool{}, orphans: map[string]bool{}, strangers: map[string]bool{}, purgedByOperator: map[string]bool{},
		lostAllocations: map[string]bool{}, purgeAsked: map[string]bool{},
	}
}

// pastGrace reports whether a coordinator may give up on a node: it has not reached it for the grace, and nor has any
// other that could tell it so.
func (w *world) pastGrace(c *coordinator, n *node) bool {
	own := n.routes[c.seat.number]
	return own.link == nil && w.now.Sub(own.unlinked) >= grace && w.now.Sub(n.lastVouchedFor) >= grace &&
		!slices.ContainsFunc(n.routes, func(r route) bool { return r.link != nil && n.vouchedFor(r.link.to) })
}

func (w *world) lost(r *runner) bool {
	return w.history.givenUp[r.ID] || w.history.lostAllocations[r.AllocID]
}

// fences reports whether a node's runners are safe from the purge of another instance. That takes locks and admissions.
func (w *world) fences(n *node) bool { return !w.nomad.old && !n.released() }

func (w *world) checkDelivery(r *runner) {
	w.require(!w.history.delivered[r.ID], claimedOnce, "runner %s was handed to a second client", r.ID)
	w.history.delivered[r.ID] = true
}

func (w *world) checkOffer(c *coordinator, r *runner) {
	w.require(!c.stopped[r.JobID] || w.lost(r), claimedIsKept, "runner %s was offered after its slot was stopped", r.ID)
	doomed := w.history.purgeAsked[r.JobID] && w.fences(r.node) && r.State != link.Ended && !w.lost(r)
	w.require(!doomed, fenced, "runner %s was offered by %s", r.ID, c.instance)
	w.require(!w.history.strangers[r.JobID], claimedOnce, "runner %s of a stranger's slot was offered", r.ID)
}

// checkQuota is for each offer. It leaves out the runners whose claims the coordinator has yet to answer.
func (w *world) checkQuota(c *coordinator, lease link.Lease) {
	known := 0
	for task := range c.fleet.Tasks() {
		known += count(task.Verdict == nil && task.Caller() == limitedCaller && c.clients[task.Lease.Claim()] == nil)
	}
	w.require(lease.Caller() != limitedCaller || known < maxRunners, withinQuota, "%s made an offer, and knows of %d runners", c.instance, known)
}

// unservedClaim counts, by caller, the claims that have had their turn since this one came, or its caller last had one.
type unservedClaim struct {
	fleet.Claim
	passedBy map[string]int
}

// checkTurn is for each offer. Only the first for a claim counts as a turn, and a quota may hold a caller's claims up.
func (w *world) checkTurn(c *coordinator, lease link.Lease) {
	served, isFirstOffer := c.clients[lease.Claim()].request, c.unserved[lease.Claim()] != nil
	delete(c.unserved, lease.Claim())
	for _, waiting := range c.unserved {
		switch {
		case waiting.Environment != served.Environment || waiting.MaxRunners > 0:
		case waiting.Caller == served.Caller:
			clear(waiting.passedBy)
		case isFirstOffer:
			waiting.passedBy[served.Caller]++
			w.require(waiting.passedBy[served.Caller] < 2, takeTurns, "%s has served %s twice while another caller waits", c.instance, served.Caller)
		}
	}
}

// noteAnswer leaves a caller the turn that it got back for a claim which was then refused.
func (c *coordinator) noteAnswer(answer fleet.Answer) {
	if hadOffer := c.unserved[answer.ClaimID] == nil; hadOffer && answer.Err != nil {
		for _, waiting := range c.unserved {
			delete(waiting.passedBy, c.clients[answer.ClaimID].request.Caller)
		}
	}
	delete(c.unserved, answer.ClaimID)
}

func (w *world) checkEnd(r *runner, ending verdict.Verdict) {
	excused := w.history.orphans[r.JobID] || w.history.purgedByOperator[r.JobID] || ending.Reason == verdict.NodeLost && w.lost(r) ||
		r.Lease != nil && !r.Lease.Confirmed && w.now.Sub(r.Lease.Granted) >= grace
	w.require(w.history.held[r.ID] == nil || excused, claimedIsKept, "held runner %s was ended as %s", r.ID, ending)
}

// checkRecordedLoss lets a coordinator that has taken others into account give up nothing before the write has landed.
func (w *world) checkRecordedLoss(c *coordinator, lost link.Task) {
	if !w.history.lostAllocations[lost.AllocID] && !w.history.givenUp[lost.ID] {
		w.require(w.pastGrace(c, w.nomad.allocs[lost.AllocID].node), oneTrueVerdict, "slot %s was given up within its grace", lost.JobID)
		w.history.lostAllocations[lost.AllocID] = len(c.peers) == 0 && c.fleet.HoldsLoss(lost.ID)
	}
}

// checkPurge holds an open slot against the coordinator, since a late Fill may start a runner in it at any time.
func (w *world) checkPurge(c *coordinator, slot string) {
	if w.nomad.jobs[slot] == nil {
		return
	}
	w.history.purgeAsked[slot] = true
	for _, a := range w.nomad.jobs[slot].allocs {
		if w.pastGrace(c, a.node) {
			w.history.lostAllocations[a.ID] = true
		}
		// One that has forgotten a node's slots, because only a peer reached it, goes by Nomad's word that they have ended.
		ended := a.Finished() && len(w.seats) > 1
		w.require(!c.heardOpen[a.ID] || ended || w.history.lostAllocations[a.ID], purgeIsSafe, "slot %s was purged while it was open", slot)
	}
	w.requireUnclaimed(slot, func(n *node) bool { return len(w.seats) == 1 || w.fences(n) })
}

// checkPurgeLands is for a purge that may have been decided long ago.
func (w *world) checkPurgeLands(slot string) { w.requireUnclaimed(slot, w.fences) }

func (w *world) requireUnclaimed(slot string, on func(*node) bool) {
	if j := w.nomad.jobs[slot]; j != nil {
		for _, a := range j.allocs {
			if r := a.node.running[a.ID]; r != nil && on(r.node) && !w.lost(r) {
				w.require(r.State != link.Claimed, claimedIsKept, "the slot of claimed runner %s was purged", r.ID)
			}
		}
	}
}

func (w *world) checkWhy(r *runner, why verdict.Verdict) {
	truth := cmp.Or(r.truth, r.alloc.truth) // the coordinator carries out a stop that the client has not heard of
	w.require(why.Reason == truth || r.alloc.ambiguous, oneTrueVerdict, "runner %s was %s, and got %s", r.ID, truth, why.Reason)
}

func (w *world) checkAnnouncement(c *coordinator, task link.Task) {
	r, before, now := w.history.runners[task.ID], w.history.announced[task.ID], task.Verdict.Reason
	if now == verdict.NodeLost {
		w.require(w.lost(r) || len(c.peers) == 0 && w.pastGrace(c, r.node), oneTrueVerdict, "runner %s was given up too early", r.ID)
		w.history.givenUp[r.ID] = true
	}
	// A new instance may repeat `stopped` until it has asked Nomad again, and a loss may be forgotten before it is stored.
	_, stored := w.nomad.losses[r.ID]
	unstored := before == verdict.NodeLost && !stored || !task.Settled && now == verdict.Stopped
	final := before != "" && before != verdict.Stopped && w.history.delivered[r.ID] && !r.alloc.ambiguous
	w.require(!final || now == before || unstored || c.replacedByLoss(r.ID, before, now), oneTrueVerdict, "runner %s was %s, and then %s", r.ID, before, now)
	if now != verdict.Stopped || before == "" {
		w.history.announced[r.ID] = now
	}
}

// replacedByLoss excuses what a new instance cannot know: an ending in a journal that is out of its reach, and a loss
// in a Nomad that is.
func (c *coordinator) replacedByLoss(id string, before, now verdict.Reason) bool {
	return now == verdict.NodeLost || before == verdict.NodeLost && !c.knowsLoss[id]
}

func (w *world) checkStep() {
	w.steps++
	w.require(w.steps < maxSteps*len(w.seats), converges, "%d steps suggest a hot loop", w.steps)
	w.require(len(w.nomad.jobs) < maxSlots, converges, "Nomad has %d slots", len(w.nomad.jobs))
	for _, s := range w.seats {
		if c := s.coordinator; c != nil && !c.paused {
			c.checkHeldRunners()
		}
	}
}

func (c *coordinator) checkHeldRunners() {
	w := c.w
	for id, r := range w.history.held {
		if r.State == link.Ended {
			continue
		}
		view, known := c.fleet.Task(id)
		gone := known && view.Verdict != nil || !known && c.fleet.Uncertainty() == nil && !c.cannotKnow(r)
		if gone && !w.lost(r) && !w.history.purgedByOperator[r.JobID] {
			w.require(false, notKnowing, "%s takes held runner %s for gone", c.instance, id)
		}
		if _, stored := w.nomad.losses[id]; stored && known && view.Verdict == nil && c.knowsLoss[id] {
			w.require(false, oneTrueVerdict, "lost runner %s lives again", id)
		}
	}
}

// cannotKnow excuses a fleet that has not heard of a runner. Package control lets a link's reports catch up before it
// answers. And a node that has long been away may have returned to a peer of which this coordinator has no news.
func (c *coordinator) cannotKnow(r *runner) bool {
	if l := c.links[r.node.driverID]; l != nil {
		return l.underWay > 0 && r.Lease.Coordinator != c.instance
	}
	longAway := c.w.now.Sub(r.node.routes[c.seat.number].unlinked) >= grace/2
	return c.w.pastGrace(c, r.node) || len(c.w.seats) > 1 && !c.knowsPeerOn(r.node) && (longAway || len(c.peers) == 0)
}

func (w *world) checkConvergence() {
	for _, n := range w.nodes {
		for _, r := range inOrder(n.running) {
			w.require(r.State != link.Ended || !r.alloc.slot.Open, noVacantLeak, "slot %s is still vacant", r.JobID)
		}
	}
	idle, want := map[int]int{}, 0
	for _, r := range inOrder(w.history.runners) {
		if r.State == link.Ended {
			w.require(r.Settled, oneTrueVerdict, "runner %s never got Nomad's reason", r.ID)
			continue
		}
		j := w.nomad.jobs[r.JobID]
		current := j != nil && j.Revision == w.nomad.definitions[r.Environment].Revision && !w.history.strangers[j.ID] && !w.history.orphans[j.ID]
		w.require(r.State == link.Idle && current, converges, "runner %s is left over, %s", r.ID, r.State)
		idle[r.Environment]++
	}
	for _, definition := range inOrder(w.nomad.definitions) {
		w.require(idle[definition.ID] == sizeOf(definition), converges, "pool %d has %d runners, want %d", definition.ID, idle[definition.ID], sizeOf(definition))
		want += sizeOf(definition)
	}
	w.require(len(w.nomad.jobs) == want, converges, "Nomad has %d slots, want %d", len(w.nomad.jobs), want)
	w.require(len(w.nomad.losses) == 0, converges, "%d losses are still stored", len(w.nomad.losses))
	for _, c := range w.coordinators() {
		if len(c.links) == len(w.nodes) { // a released driver links only to the first
			c.checkCounts(want)
		}
	}
}

func sizeOf(pool fleet.Definition) int { return pool.PoolSize * count(pool.Halted == "") }

// checkCounts holds for a follower as for the leader.
func (c *coordinator) checkCounts(want int) {
	w := c.w
	for _, definition := range inOrder(w.nomad.definitions) {
		size := sizeOf(definition)
		pool, _ := c.fleet.Pool(definition.ID)
		full := pool.Idle == size && pool.Used+pool.Starting+pool.Waiting+pool.Vacant == 0 && pool.Docker == size && pool.Target == pool.PoolSize
		w.require(full, converges, "%s counts pool %d as %+v", c.instance, definition.ID, pool)
		w.require(pool.Problem == definition.Halted, converges, "%s shows the problem %q for pool %d", c.instance, pool.Problem, definition.ID)
	}
	w.require(c.fleet.Uncertainty() == nil, converges, "%s is still uncertain", c.instance)
	w.require(c.fleet.HoldingsOf(limitedCaller).AllRunners() == 0, converges, "%s still counts runners toward a quota", c.instance)
	live, onNodes := 0, 0
	for task := range c.fleet.Tasks() {
		live += count(task.Verdict == nil)
	}
	w.require(live == want, converges, "%s holds dead runners as live", c.instance)
	for node := range c.fleet.Nodes() {
		onNodes += node.Idle + node.Used + node.Vacant
	}
	w.require(onNodes == want, converges, "%s counts %d runners on the nodes, want %d", c.instance, onNodes, want)
}
