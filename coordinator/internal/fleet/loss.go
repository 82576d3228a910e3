package fleet

import (
	"fmt"

	"nereus/shared/link"
	"nereus/shared/verdict"
)

// loss is the verdict of a runner whose node stayed unlinked past its grace. Until the node's journal has it, Nomad
// keeps it, so that neither a restart of the coordinator nor the node's return revives the runner.
type loss struct {
	verdict verdict.Verdict
	// owed says that a client may hold the runner, so that the verdict must outlast this instance.
	owed, recorded bool
	// maybeStored is also set by a write whose answer was lost.
	maybeStored bool
	journalled  bool
	// closed says that nothing of it is left in Nomad but the slot, which may now be purged.
	closed bool
}

func (f *Fleet) lossVerdict(d *driver) verdict.Verdict {
	fact := fmt.Sprintf("the node's driver has not been linked since %s, longer than the grace of %s",
		formatTime(d.since), f.settings.NodeGrace)
	return verdict.New(verdict.NodeLost, verdict.FromCoordinator, f.now, fact)
}

func (f *Fleet) lose(t *task) {
	if !t.Runner {
		f.dropTask(t) // a plain task needs no coordinator, and may well be running
		return
	}
	t.loss = &loss{verdict: f.lossVerdict(t.driver), owed: t.Lease != nil}
	f.reviewTaskAndSlot(t)
}

// loseUnreported ends a runner that only Nomad has named, because its node never linked to this instance.
func (f *Fleet) loseUnreported(s *slot, alloc *allocation, d *driver) {
	id := alloc.RunnerID(TaskName)
	if id == "" || f.tasks[id] != nil {
		return
	}
	t := f.addTask(link.Task{
		ID: id, Name: TaskName, Runner: true, Environment: s.pool.id, JobID: s.id,
		AllocID: alloc.ID, Namespace: alloc.Namespace, NodeID: alloc.NodeID, NodeName: alloc.NodeName,
	})
	t.loss = &loss{verdict: f.lossVerdict(d), owed: true}
	f.reviewTaskAndSlot(t)
}

// HoldsLoss reports whether the fleet knows a runner as lost, and has yet to clean up after it.
func (f *Fleet) HoldsLoss(runnerID string) bool {
	t := f.tasks[runnerID]
	return t != nil && t.loss != nil && !t.loss.closed
}

func (f *Fleet) takeLoss(runner link.Task) {
	if runner.Verdict == nil || f.HoldsLoss(runner.ID) && f.tasks[runner.ID].loss.maybeStored {
		return
	}
	t := f.tasks[runner.ID]
	if t == nil {
		t = f.addTask(runner)
		t.Verdict, t.State = nil, link.Claimed
	}
	t.loss = &loss{verdict: *runner.Verdict, owed: true, recorded: true, maybeStored: true}
	f.reviewTaskAndSlot(t)
}

func (f *Fleet) reviewLoss(t *task) {
	l := t.loss
	if host := f.driverOf(t.NodeID); t.driver == nil && host != nil && host.linked {
		l.journalled = true // the node is back, and its driver knows no such runner
	}
	l.journalled = l.journalled || t.State == link.Ended && t.Verdict.Reason == verdict.NodeLost
	switch {
	case l.journalled || f.due(t, l.verdict.Time.Add(f.settings.Retention)):
		if l.maybeStored {
			f.attempt(t, &t.effort, DeleteLoss{t.ID})
		} else {
			l.closed = true
			f.reviewTaskAndSlot(t)
		}
	case t.linked() && t.State != link.Ended:
		f.ask(t, link.End{RunnerID: t.ID, Verdict: l.verdict})
	case t.linked():
		f.ask(t, link.Settle{TaskID: t.ID, Why: l.verdict, Override: true})
	case l.owed && !l.recorded:
		l.maybeStored = true
		f.attempt(t, &t.effort, RecordLoss{f.merged(t)})
	}
}

// LossRecorded takes the outcome of RecordLoss.
func (f *Fleet) LossRecorded(action RecordLoss, err error) {
	if t := f.tasks[action.Runner.ID]; t != nil && t.loss != nil {
		f.finish(t, &t.effort, err)
		t.loss.recorded = err == nil
	}
}

// LossDeleted takes the outcome of DeleteLoss.
func (f *Fleet) LossDeleted(action DeleteLoss, err error) {
	if t := f.tasks[action.RunnerID]; t != nil && t.loss != nil {
		f.finish(t, &t.effort, err)
		t.loss.maybeStored = err != nil
	}
}
