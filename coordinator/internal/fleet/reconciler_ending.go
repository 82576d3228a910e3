package fleet

import (
	"nereus/coordinator/internal/cause"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

// maxInquiries bounds the wait for Nomad's reason, for a client that stopped a task and never tells its servers.
const maxInquiries = 12

func (r *Reconciler) reconcileTask(id string) {
	switch t := r.runners.tasks[id]; {
	case t == nil:
	case !t.ended() && t.driver.pastGrace:
		inSlot := r.nomad.slots[t.JobID] != nil && r.runners.placementOf(t.Task, t.driver) != contradicted
		if !inSlot || !r.storesLossFirst(t.driver) {
			r.declareLost(t, t.driver, t.Lease != nil)
		}
	case t.hasOpenLoss():
		r.keepLoss(t)
	case t.awaitsSettling() && t.stopReason != nil:
		r.runners.ask(t, link.Settle{TaskID: t.ID, Why: *t.stopReason})
	case t.awaitsSettling():
		r.attempt(t.subject(), &t.pacer, Inquire{t.ID, t.AllocID, t.Namespace})
	}
}

// Inquired takes the outcome of Inquire. The allocation is nil if Nomad has none, and so is the node.
func (r *Reconciler) Inquired(action Inquire, alloc *cause.Allocation, node *cause.Node, err error) {
	t := r.runners.tasks[action.TaskID]
	if t == nil {
		return
	}
	if r.finish(t.subject(), &t.pacer, err); err != nil || t.stopReason != nil || t.State != link.Ended {
		return
	}
	if alloc == nil {
		t.stopReason = new(verdict.New(verdict.Stopped, verdict.FromNomad, r.now, "Nomad shows no record of the allocation"))
	} else if why, ok := cause.OfStop(*alloc, node, t.lifetime()); ok {
		t.stopReason = &why
	} else if t.inquiries++; t.inquiries < maxInquiries {
		t.notBefore = r.now.Add(eventPatience << (t.inquiries - 1))
	} else {
		t.stopReason = new(verdict.New(verdict.Stopped, verdict.FromNomad, r.now, "Nomad's servers show no reason for the stop"))
	}
}
