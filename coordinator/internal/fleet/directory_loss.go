package fleet

import (
	"nereus/shared/link"
	"nereus/shared/verdict"
)

// loss is the verdict of a runner whose node stayed unlinked past its grace. Until the node's journal has it, Nomad
// keeps it, so that neither a restart of the coordinator nor the node's return revives the runner.
type loss struct {
	verdict verdict.Verdict
	// mustLast says that a client may hold the runner, so that the verdict must outlast this instance.
	mustLast bool
	// stored says that Nomad has the verdict and has stopped the slot. MaybeStored is also set by a write whose answer was lost.
	stored, maybeStored bool
	// journalled says that the node has returned, and its journal needs nothing more.
	journalled bool
	// over says that Nomad need no longer keep it: it is journalled, or the retention time has passed.
	over bool
	// closed says that nothing of it is left for this coordinator to remove but the slot, which may now be purged.
	closed bool
}

func (t *task) hasOpenLoss() bool { return t.loss != nil && !t.loss.closed }

// HoldsLoss is a view of whether the fleet knows a runner as lost, and has yet to clean up after it.
func (d *Directory) HoldsLoss(runnerID string) bool {
	t := d.tasks[runnerID]
	return t != nil && t.hasOpenLoss()
}

// lostRunnerIn reports whether an allocation's runner is known to be lost.
func (d *Directory) lostRunnerIn(allocID string) bool {
	for id := range d.tasksByAlloc[allocID] {
		if d.tasks[id].loss != nil {
			return true
		}
	}
	return false
}

// takeStoredLoss takes a lost runner that Nomad is known to keep.
func (d *Directory) takeStoredLoss(runner link.Task) {
	t := d.tasks[runner.ID]
	if runner.Verdict == nil || t != nil && t.hasOpenLoss() && t.loss.maybeStored {
		return
	}
	if t == nil {
		t = d.addTask(runner)
		t.Verdict, t.State = nil, link.Claimed
	}
	// Its writer may have died between the write and the stop of the slot. Both are then repeated.
	s := d.nomad.slots[runner.JobID]
	stopped := s == nil || s.job == nil || s.job.Over
	// A follower closes a loss without deleting it, and may read it again. The node would not say again that it is back.
	journalled := t.loss != nil && t.loss.journalled
	t.loss = &loss{verdict: *runner.Verdict, mustLast: true, stored: stopped, maybeStored: true, journalled: journalled}
	d.taskChanged(t)
	d.nomad.placementChanged(t.JobID) // another runner in its slot may inherit it
}

// reviewLoss gets a lost runner's verdict into its node's journal when that returns. Any coordinator that reaches it does so.
func (d *Directory) reviewLoss(t *task) {
	l := t.loss
	if t.driver == nil && d.hostOf(t.NodeID).linked {
		l.journalled = true // the node is back, and its driver knows no such runner
	}
	l.journalled = l.journalled || t.State == link.Ended && t.Verdict.Reason == verdict.NodeLost
	switch l.over = l.journalled || d.due(t.subject(), l.verdict.Time.Add(d.settings.Retention)); {
	case l.over && l.maybeStored && d.lead.term != 0: // the reconciler deletes it first
	case l.over:
		l.closed = true
		d.taskChanged(t)
	case t.linked() && t.State != link.Ended:
		d.ask(t, link.End{RunnerID: t.ID, Verdict: l.verdict})
	case t.linked():
		d.ask(t, link.Settle{TaskID: t.ID, Why: l.verdict, Override: true})
	}
}

// inheritLoss gives a runner the verdict for which its slot was stopped, unless it has ended by itself. That verdict may
// name a stand-in, or an earlier runner if the leader did not hear of the refill.
func (d *Directory) inheritLoss(t *task) {
	if !t.Runner || t.Settled || t.loss != nil || !d.lostRunnerIn(t.AllocID) {
		return
	}
	for _, id := range d.tasksByAlloc.ids(t.AllocID) {
		switch lost := d.tasks[id]; {
		case lost.loss == nil || !lost.loss.maybeStored:
		case lost.isStandIn(), !lost.Created.After(t.Created) && (t.Lease != nil || !t.linked()):
			t.loss = &loss{verdict: lost.loss.verdict, mustLast: t.Lease != nil}
			d.agenda.add(slotSubject(t.JobID))
			return
		case !t.linked() && !t.ended(): // it has a successor, so it has ended unseen
			d.dropTask(t)
			return
		}
	}
}
