package simulation

import (
	"time"

	"nereus/coordinator/internal/cause"
	"nereus/shared/lifecycle"
	"nereus/shared/link"
	"nereus/shared/verdict"
	"nereus/shared/wire"
)

// startSlot is Nomad starting an allocation's task.
func (n *node) startSlot(a *allocation) {
	if n.opensSlots() {
		a.slot = link.Slot{AllocID: a.ID, JobID: a.JobID, Open: true}
		n.slotChanged(a)
	}
	n.startRunner(a, nil)
}

func (n *node) slotChanged(a *allocation) {
	report := a.slot
	n.w.logf("%s: slot %s in %s is open: %t", n.driverID, a.ID, a.JobID, report.Open)
	n.send(link.Report{Slot: &report})
	n.w.soon(n.sync)
}

func (n *node) closeSlot(a *allocation) error {
	changed, err := lifecycle.CloseSlot(&a.slot, n.running[a.ID].Task)
	if changed {
		n.slotChanged(a)
	}
	return err
}

// serveSlot carries out a Fill or a CloseSlot.
func (n *node) serveSlot(allocID string, request wire.Message) (link.Task, error) {
	latest := n.running[allocID]
	switch {
	case latest == nil:
		return link.Task{}, lifecycle.SlotGone(allocID)
	case n.w.unlucky(0.02):
		return link.Task{}, wire.Failf(wire.Unavailable, "the journal cannot be written")
	case request.Kind() == link.KindCloseSlot:
		return latest.Task, n.closeSlot(latest.alloc)
	}
	start, err := lifecycle.Fill(latest.alloc.slot, latest.Task)
	if start {
		n.w.history.refills++
		n.startRunner(latest.alloc, latest)
	}
	return n.running[allocID].Task, err
}

// announce tells Nomad of a slot that has started. It names a runner only if no other can follow.
func (n *node) announce(r *runner) {
	details := cause.EventDetails{RunnerID: r.ID}
	if n.opensSlots() {
		details = cause.EventDetails{Slot: "open"}
	}
	if a := r.alloc; a.announced != details {
		a.ClientStatus, a.announced = "running", details
		n.addEvent(a, cause.TaskEvent{Type: "Driver", Details: details})
	}
}

// moveImage closes the slots that have no claimed runner, as when their image's name has come to stand for another.
func (w *world) moveImage(n *node) {
	for _, r := range inOrder(n.running) {
		n.changedIf(r, lifecycle.Retire(&r.Task, verdict.New(verdict.Outdated, verdict.FromDriver, w.now, "its image has changed")))
		_ = n.closeSlot(r.alloc) // it may never have been open
	}
}

// forgetRefills is a driver's crash: it journals a refill lazily, so one that was starting leaves no trace.
func (n *node) forgetRefills() {
	for _, r := range inOrder(n.running) {
		if r.State == link.Starting && r.predecessor != nil {
			lifecycle.End(&r.Task, verdict.New(verdict.Surplus, verdict.FromDriver, n.w.now, "forgotten"))
			n.running[r.AllocID] = r.predecessor
			delete(n.journal, r.ID)
		}
	}
}

func (w *world) makeIneligible(n *node) {
	if !n.record.Ineligible() {
		w.nomad.setEligibility(n, "ineligible")
		w.after(w.upTo(20*time.Second), func() { w.nomad.setEligibility(n, "eligible") })
	}
}
