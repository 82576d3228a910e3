package simulation

import (
	"cmp"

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
	noVacantLeak   = "no vacant slot is left over"
	converges      = "the fleet converges"
)

// history is what the judge remembers.
type history struct {
	runners            map[string]*runner
	held               map[string]*runner // by a client, now
	delivered, givenUp map[string]bool
	announced          map[string]verdict.Reason
	// Sets of slots.
	orphans, strangers, purgedByOperator map[string]bool
	// lostAllocations were given up as a whole, by a coordinator that could not name their runners.
	lostAllocations map[string]bool
	refills         int
}

func newHistory() history {
	return history{
		runners: map[string]*runner{}, held: map[string]*runner{}, delivered: map[string]bool{}, announced: map[string]verdict.Reason{},
		givenUp: map[string]bool{}, orphans: map[string]bool{}, strangers: map[string]bool{}, purgedByOperator: map[string]bool{},
		lostAllocations: map[string]bool{},
	}
}

// pastGrace reports whether the coordinator may give up on a node.
func (w *world) pastGrace(n *node) bool { return n.link == nil && w.now.Sub(n.unlinked) >= grace }

func (w *world) lost(r *runner) bool {
	return w.history.givenUp[r.ID] || w.history.lostAllocations[r.AllocID] || w.pastGrace(r.node)
}

func (w *world) checkDelivery(r *runner) {
	w.require(!w.history.delivered[r.ID], claimedOnce, "runner %s was handed to a second client", r.ID)
	w.history.delivered[r.ID] = true
}

func (w *world) checkOffer(c *coordinator, r *runner) {
	w.require(!c.stopped[r.JobID], claimedIsKept, "runner %s was offered after its slot was stopped", r.ID)
	w.require(!w.history.strangers[r.JobID], claimedOnce, "runner %s of a stranger's slot was offered", r.ID)
}

func (w *world) checkEnd(r *runner, ending verdict.Verdict) {
	excused := w.history.orphans[r.JobID] || w.history.purgedByOperator[r.JobID] || ending.Reason == verdict.NodeLost && w.lost(r) ||
		r.Lease != nil && !r.Lease.Confirmed && w.now.Sub(r.Lease.Granted) >= grace
	w.require(w.history.held[r.ID] == nil || excused, claimedIsKept, "held runner %s was ended as %s", r.ID, ending)
}

func (w *world) checkRecordedLoss(lost link.Task) {
	if w.history.runners[lost.ID] == nil && !w.history.lostAllocations[lost.AllocID] {
		w.require(w.pastGrace(w.nomad.allocs[lost.AllocID].node), oneTrueVerdict, "slot %s was given up within its grace", lost.JobID)
		w.history.lostAllocations[lost.AllocID] = true
	}
}

// checkPurge holds an open slot against the coordinator, since a late Fill may start a runner in it at any time.
func (w *world) checkPurge(c *coordinator, slot string) {
	if w.nomad.jobs[slot] == nil {
		return
	}
	for _, a := range w.nomad.jobs[slot].allocs {
		w.require(!c.heardOpen[a.ID] || w.pastGrace(a.node), purgeIsSafe, "slot %s was purged while it was open", slot)
	}
	for _, r := range w.history.runners {
		if r.JobID == slot && r.Lease != nil && !w.lost(r) {
			w.require(r.State == link.Ended, claimedIsKept, "the slot of claimed runner %s was purged", r.ID)
		}
	}
}

func (w *world) checkWhy(r *runner, why verdict.Verdict) {
	truth := cmp.Or(r.truth, r.alloc.truth) // the coordinator carries out a stop that the client has not heard of
	w.require(why.Reason == truth || r.alloc.ambiguous, oneTrueVerdict, "runner %s was %s, and got %s", r.ID, truth, why.Reason)
}

func (w *world) checkAnnouncement(task link.Task) {
	r, before, now := w.history.runners[task.ID], w.history.announced[task.ID], task.Verdict.Reason
	if now == verdict.NodeLost {
		w.require(w.lost(r), oneTrueVerdict, "runner %s was given up within its grace", r.ID)
		w.history.givenUp[r.ID] = true
	}
	// A new instance may repeat `stopped` until it has asked Nomad again, and a loss may be forgotten before it is stored.
	_, stored := w.nomad.losses[r.ID]
	unstored := before == verdict.NodeLost && !stored || !r.Settled && now == verdict.Stopped
	final := before != "" && before != verdict.Stopped && w.history.delivered[r.ID] && !r.alloc.ambiguous
	w.require(!final || now == before || unstored || w.replacedByLoss(r.ID, before, now), oneTrueVerdict, "runner %s was %s, and then %s", r.ID, before, now)
	if now != verdict.Stopped || before == "" {
		w.history.announced[r.ID] = now
	}
}

// replacedByLoss excuses what a new instance cannot know: an ending in a journal that is out of its reach, and a loss
// in a Nomad that is.
func (w *world) replacedByLoss(id string, before, now verdict.Reason) bool {
	return now == verdict.NodeLost || before == verdict.NodeLost && !w.coordinator.knowsLoss[id]
}

func (w *world) checkStep() {
	w.steps++
	w.require(w.steps < maxSteps, converges, "%d steps suggest a hot loop", w.steps)
	w.require(len(w.nomad.jobs) < maxSlots, converges, "Nomad has %d slots", len(w.nomad.jobs))
	c := w.coordinator
	if c == nil {
		return
	}
	for id, r := range w.history.held {
		if r.State == link.Ended {
			continue
		}
		view, known := c.fleet.Task(id)
		gone := known && view.Verdict != nil || !known && c.fleet.Uncertainty() == nil
		if gone && !w.lost(r) && !w.history.purgedByOperator[r.JobID] {
			w.require(false, notKnowing, "held runner %s is taken for gone", id)
		}
		if _, stored := w.nomad.losses[id]; stored && known && view.Verdict == nil && c.knowsLoss[id] {
			w.require(false, oneTrueVerdict, "lost runner %s lives again", id)
		}
	}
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
		size := definition.PoolSize * count(definition.Halted == "")
		pool, _ := w.coordinator.fleet.Pool(definition.ID)
		w.require(idle[definition.ID] == size, converges, "pool %d has %d runners, want %d", definition.ID, idle[definition.ID], size)
		w.require(pool.Idle == size && pool.Used+pool.Starting+pool.Waiting+pool.Vacant == 0 && pool.Docker == size, converges, "pool %d is counted as %+v", definition.ID, pool)
		w.require(pool.Problem == definition.Halted, converges, "pool %d shows the problem %q", definition.ID, pool.Problem)
		want += size
	}
	w.require(len(w.nomad.jobs) == want, converges, "Nomad has %d slots, want %d", len(w.nomad.jobs), want)
	w.require(len(w.nomad.losses) == 0, converges, "%d losses are still stored", len(w.nomad.losses))
	w.require(w.coordinator.fleet.Uncertainty() == nil, converges, "the fleet is still uncertain")
	live, onNodes := 0, 0
	for task := range w.coordinator.fleet.Tasks() {
		live += count(task.Verdict == nil)
	}
	w.require(live == want, converges, "the fleet holds dead runners as live")
	for node := range w.coordinator.fleet.Nodes() {
		onNodes += node.Idle + node.Used + node.Vacant
	}
	w.require(onNodes == want, converges, "the nodes are counted as having %d runners, want %d", onNodes, want)
}
