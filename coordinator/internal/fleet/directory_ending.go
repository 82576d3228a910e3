package fleet

import (
	"container/list"
	"slices"

	"nereus/coordinator/internal/cause"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

// maxEndings bounds the endings held in memory, and maxOlderMishaps the unexpected ones that are held beyond those, so that
// ordinary ones do not push them out. Drivers answer for older ones.
const maxEndings, maxOlderMishaps = 20_000, 10_000

// merged returns the task as users see it: the driver's record, with what the coordinator knows beyond it.
func (d *Directory) merged(t *task) link.Task {
	view := t.Task
	if t.loss != nil && (view.Verdict == nil || view.Verdict.Reason != verdict.NodeLost) {
		view.State, view.Verdict = link.Ended, &t.loss.verdict
	} else if why := d.knownStopReason(t); why != nil {
		view.Verdict = new(view.Verdict.Refine(*why))
	}
	return view
}

// knownStopReason returns Nomad's reason for an unsettled stop. Events can prove a drain and the like before the inquiry
// does. They cannot prove a plain stop, because the event that says otherwise may be missing.
func (d *Directory) knownStopReason(t *task) *verdict.Verdict {
	if t.State != link.Ended || t.Settled {
		return nil
	}
	if alloc := d.nomad.slots[t.JobID].allocation(t.AllocID); t.stopReason == nil && alloc != nil && d.nomad.nodes[alloc.NodeID] != nil {
		if why, ok := cause.OfStop(alloc.Allocation, &d.nomad.nodes[alloc.NodeID].Node, t.lifetime()); ok && why.Reason != verdict.Stopped {
			return &why
		}
	}
	return t.stopReason
}

func (t *task) lifetime() cause.Lifetime {
	return cause.Lifetime{Task: t.Name, Started: t.Created, Ended: t.Verdict.Time}
}

// awaitsSettling reports whether the task's driver can be asked, and has yet to be told why Nomad stopped it.
func (t *task) awaitsSettling() bool {
	return t.State == link.Ended && !t.Settled && t.linked() && t.loss == nil
}

func (d *Directory) reviewEnding(t *task) {
	if why := d.knownStopReason(t); why != nil {
		t.stopReason = why // later records of Nomad must not change it
	}
	view := d.merged(t)
	if view.Verdict.Reason != t.announced && d.placementOf(t.Task, t.driver) != contradicted {
		if t.announced == "" {
			d.endings.PushBack(t)
			d.trimEndings()
		}
		if t.isStandIn() {
			d.emit(Gap{})
		} else {
			d.emit(Announce{Task: view, Refined: t.announced != ""})
		}
		t.announced = view.Verdict.Reason
	}
	if !t.hasOpenLoss() && !t.awaitsSettling() && d.due(t.subject(), view.Verdict.Time.Add(d.settings.Retention)) {
		d.dropTask(t)
	}
}

func (d *Directory) trimEndings() {
	for d.endings.Len() > maxEndings {
		if t := takeOldest(&d.endings); t.executionWentWrong || t.Verdict != nil && !t.Verdict.Expected {
			d.olderMishaps.PushBack(t)
		} else {
			d.forgetEnding(t)
		}
	}
	for d.olderMishaps.Len() > maxOlderMishaps {
		d.forgetEnding(takeOldest(&d.olderMishaps))
	}
}

func takeOldest(endings *list.List) *task {
	t, _ := endings.Remove(endings.Front()).(*task)
	return t
}

// forgetEnding keeps an ending that only an operation's answer has told of, since the next snapshot would bring it as news.
func (d *Directory) forgetEnding(t *task) {
	if d.tasks[t.ID] == t && t.Settled && t.loss == nil && t.driver.progress.HadTask(t.Task) {
		d.dropTask(t)
	}
}

// routineReasons are those of the endings that Nereus itself brings about, of which Nomad has nothing to tell.
var routineReasons = []verdict.Reason{verdict.Released, verdict.Inactive, verdict.Surplus, verdict.Outdated}

// keepAllocations saves what explains the last endings in a slot that Nomad no longer has.
func (d *Directory) keepAllocations(s *slotRecord) {
	for id := range d.tasksByJob[s.id] {
		t := d.tasks[id]
		if alloc := s.allocation(t.AllocID); alloc != nil && (t.Verdict == nil || !slices.Contains(routineReasons, t.Verdict.Reason)) {
			t.purged = new(alloc.Allocation)
		}
	}
}
