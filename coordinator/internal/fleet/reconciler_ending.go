package fleet

import (
	"fmt"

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
		r.lose(t, t.driver, t.Lease != nil)
	case t.hasOpenLoss():
		r.reviewLoss(t)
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

// lose declares a runner lost, because its driver has stayed unlinked past the grace.
func (r *Reconciler) lose(t *task, host *driver, mayBeClaimed bool) {
	fact := fmt.Sprintf("the node's driver has not been linked since %s, longer than the grace of %s", formatTime(host.since), r.settings.NodeGrace)
	t.loss = &loss{verdict: r.because(verdict.NodeLost, fact), mustLast: mayBeClaimed}
	r.runners.taskChanged(t)
}

// loseUnreported declares a runner lost that no driver has named, because its node never linked to this instance.
func (r *Reconciler) loseUnreported(s *slot, alloc cause.Allocation) {
	t := r.runners.addTask(link.Task{
		ID: presumedRunner(s.environment.id, alloc), Name: TaskName, Runner: true, Environment: s.environment.id, JobID: s.id,
		AllocID: alloc.ID, Namespace: alloc.Namespace, NodeID: alloc.NodeID, NodeName: alloc.NodeName,
	})
	r.lose(t, r.runners.hostOf(alloc.NodeID), true)
}

// reviewLoss gets a lost runner's verdict to where it lasts: into Nomad while the node is away, and into the node's
// journal when that returns. Then, or after the retention time, it removes the verdict from Nomad.
func (r *Reconciler) reviewLoss(t *task) {
	l := t.loss
	if t.driver == nil && r.runners.hostOf(t.NodeID).linked {
		l.journalled = true // the node is back, and its driver knows no such runner
	}
	l.journalled = l.journalled || t.State == link.Ended && t.Verdict.Reason == verdict.NodeLost
	switch over := l.journalled || r.due(t.subject(), l.verdict.Time.Add(r.settings.Retention)); {
	case over && l.maybeStored:
		r.attempt(t.subject(), &t.pacer, DeleteLoss{t.ID})
	case over:
		l.closed = true
		r.runners.taskChanged(t)
	case t.linked() && t.State != link.Ended:
		r.runners.ask(t, link.End{RunnerID: t.ID, Verdict: l.verdict})
	case t.linked():
		r.runners.ask(t, link.Settle{TaskID: t.ID, Why: l.verdict, Override: true})
	case l.mustLast && !l.stored:
		l.maybeStored = true
		r.attempt(t.subject(), &t.pacer, RecordLoss{r.runners.merged(t)})
	}
}

// LossRecorded takes the outcome of RecordLoss.
func (r *Reconciler) LossRecorded(action RecordLoss, err error) {
	if t := r.runners.tasks[action.Runner.ID]; t != nil && t.loss != nil {
		r.finish(t.subject(), &t.pacer, err)
		t.loss.stored = err == nil
	}
}

// LossDeleted takes the outcome of DeleteLoss.
func (r *Reconciler) LossDeleted(action DeleteLoss, err error) {
	if t := r.runners.tasks[action.RunnerID]; t != nil && t.loss != nil {
		r.finish(t.subject(), &t.pacer, err)
		t.loss.maybeStored = err != nil
	}
}
