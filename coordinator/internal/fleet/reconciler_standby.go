package fleet

import "cmp"

// standBy takes the place of a review while this coordinator does not lead. It decides nothing.
func (r *Reconciler) standBy(s subject) {
	switch s.kind {
	case slotKind:
		r.forgetIfPurged(s.id)
	case poolKind:
		r.notices.shareProblem(s.environment, "")
		if r.nomad.definition(s.environment) != nil {
			stock := r.inventory.ensureStock(s.environment)
			stock.obstacle = r.obstacleAsFollower(s.environment, stock)
		}
	default:
	}
}

// forgetIfPurged drops the runners of a lost node for which the leader has stored no verdict, and never will.
func (r *Reconciler) forgetIfPurged(slotID string) {
	s := r.inventory.slots[slotID]
	if s == nil {
		delete(r.slots, slotID)
	}
	if r.lead.term != 0 || s != nil && !s.gone {
		return
	}
	for _, id := range r.runners.tasksByJob.ids(slotID) {
		if t := r.runners.tasks[id]; !t.ended() && t.driver.pastGrace {
			r.runners.dropTask(t)
		}
	}
}

func (r *Reconciler) obstacleAsFollower(environment int, stock *stock) string {
	leader, n := r.runners.leadingPeer(), r.refills.needs[environment]
	lacksSlots := n != nil && r.refills.factsOf(n, stock).lacking() > 0
	switch told := r.notices.demandOf(leader, environment).problem; {
	case told != "":
		return told
	case lacksSlots && r.lead.term != 0:
		return undispatchedFact("the lead was not renewed: " + cmp.Or(r.lead.trouble, ErrNomadUnreachable).Error())
	case lacksSlots && leader == "":
		return undispatchedFact("no coordinator leads")
	case stock.count(blocked) > 0: // without a linked node, the leader's notices do not arrive
		return unplacedFact(stock.oldest(blocked))
	default:
		return ""
	}
}

// forgetDecisions ends a term. The next leader may keep a slot that this one was giving up, and then all must offer it.
// Only a purge cannot be taken back, since it may still land.
func (r *Reconciler) forgetDecisions() {
	clear(r.pools)
	clear(r.hardships)
	for id, s := range r.inventory.slots {
		if progress := r.slots[id]; progress == nil || !progress.purgeAsked {
			s.dismissed, s.surplus = nil, nil
		}
	}
}
