package fleet

import (
	"fmt"

	"nereus/shared/link"
	"nereus/shared/verdict"
)

// A lone coordinator declares a loss and then stores it. Among several the order is the reverse: a leader that is paused
// before its write may be replaced, and the node may return to its successor. So only the write makes the loss a fact.
// And since others may have claimed runners unseen, one is stored for every slot of the node.

// storesLossFirst reports in which of the two orders the runners on a driver are lost.
func (r *Reconciler) storesLossFirst(host *driver) bool {
	return r.lead.locked() && r.runners.othersMayHaveUsed(host)
}

func (r *Reconciler) lossVerdict(host *driver) verdict.Verdict {
	return r.because(verdict.NodeLost, fmt.Sprintf("the node's driver has not been linked since %s, longer than the grace of %s",
		formatTime(latest(host.since, host.peerReachChanged)), r.settings.NodeGrace))
}

// declareLost is for a runner whose driver has stayed unlinked past the grace.
func (r *Reconciler) declareLost(t *task, host *driver, mayBeClaimed bool) {
	t.loss = &loss{verdict: r.lossVerdict(host), mustLast: mayBeClaimed}
	r.runners.taskChanged(t)
}

// loseRunnersIn is for those of a slot that reconcileTask leaves: those that no driver has named, and all whose loss must
// be stored first.
func (r *Reconciler) loseRunnersIn(s *slot, progress *slotProgress) {
	propose := func(runner link.Task, host *driver) {
		runner.State, runner.Verdict = link.Ended, new(r.lossVerdict(host))
		r.attempt(slotSubject(s.id), &progress.proposing, RecordLoss{runner, r.lead.term})
	}
	for _, t := range s.survey.live {
		if t.driver.pastGrace {
			propose(t.Task, t.driver)
		}
	}
	for _, alloc := range s.survey.unreported {
		runner := link.Task{
			ID: presumedRunner(s.environment.id, alloc), Name: TaskName, Runner: true, Environment: s.environment.id, JobID: s.id,
			AllocID: alloc.ID, Namespace: alloc.Namespace, NodeID: alloc.NodeID, NodeName: alloc.NodeName,
		}
		if host := r.runners.hostOf(alloc.NodeID); r.storesLossFirst(host) {
			propose(runner, host)
		} else {
			r.declareLost(r.runners.addTask(runner), host, true)
		}
	}
}

// keepLoss has Nomad keep a verdict while the node is away, and no longer.
func (r *Reconciler) keepLoss(t *task) {
	switch l := t.loss; {
	case l.over:
		r.attempt(t.subject(), &t.pacer, DeleteLoss{t.ID})
	case !t.linked() && l.mustLast && !l.stored:
		l.maybeStored = true
		r.attempt(t.subject(), &t.pacer, RecordLoss{r.runners.merged(t), r.lead.term})
	}
}

// LossRecorded takes the outcome of RecordLoss.
func (r *Reconciler) LossRecorded(action RecordLoss, err error) {
	runner := action.Runner
	if progress := r.slots[runner.JobID]; progress != nil && progress.proposing.busy {
		if r.finish(slotSubject(runner.JobID), &progress.proposing, err); err == nil {
			r.runners.takeStoredLoss(runner)
			r.runners.tasks[runner.ID].loss.stored = true
		}
	} else if t := r.runners.tasks[runner.ID]; t != nil && t.loss != nil {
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
