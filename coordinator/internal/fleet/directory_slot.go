package fleet

import (
	"cmp"
	"errors"
	"slices"

	"nereus/shared/lifecycle"
	"nereus/shared/link"
	"nereus/shared/verdict"
	"nereus/shared/wire"
)

// openSlot is an allocation in which its driver will start further runners. It is forgotten when it is reported as
// closed, or its driver is past the grace.
type openSlot struct {
	link.Slot
	driver *driver
	// hadRunner is false between the report that it has opened and that of its first runner, when it only looks vacant.
	hadRunner bool
	// pacer paces Fill and CloseSlot, and filling says that the one under way is a Fill.
	pacer
	filling bool
	// refusal is the failure with which the driver answered the last of them, if it did.
	refusal string
}

func (d *Directory) takeSlot(host *driver, report link.Slot) {
	switch known := host.openSlots[report.AllocID]; {
	case report.Open && known == nil:
		opened := &openSlot{Slot: report, driver: host}
		host.openSlots[report.AllocID], d.openByJob[report.JobID] = opened, append(d.openByJob[report.JobID], opened)
		d.nomad.ensureSlot(report.JobID, d.nomad.Mark())
		d.agenda.add(slotSubject(report.JobID))
	case !report.Open && known != nil:
		d.dropOpenSlot(known)
	}
}

// takeOpenSlots takes all that a driver has, so those that it had before and that are not among them are closed.
func (d *Directory) takeOpenSlots(host *driver, reports []link.Slot) {
	stillOpen := map[string]bool{}
	for _, report := range reports {
		d.takeSlot(host, report)
		stillOpen[report.AllocID] = true
	}
	for _, id := range sortedKeys(host.openSlots) {
		if o := host.openSlots[id]; stillOpen[id] {
			o.hadRunner, o.notBefore = true, earliest(o.notBefore, d.now.Add(retryDelay))
		} else {
			d.dropOpenSlot(o)
		}
	}
}

func (d *Directory) dropOpenSlot(o *openSlot) {
	delete(o.driver.openSlots, o.AllocID)
	if d.openByJob[o.JobID] = slices.DeleteFunc(d.openByJob[o.JobID], func(other *openSlot) bool { return other == o }); len(d.openByJob[o.JobID]) == 0 {
		delete(d.openByJob, o.JobID)
	}
	d.agenda.add(slotSubject(o.JobID))
}

// askSlot sends a Fill or a CloseSlot, if the slot's pacer allows that now.
func (d *Directory) askSlot(o *openSlot, request wire.Message) {
	if !o.busy {
		_, o.filling = request.(link.Fill)
		d.attempt(slotSubject(o.JobID), &o.pacer, Ask{DriverID: o.driver.id, Request: request})
		o.filling = o.filling && o.busy
	}
}

// takeSlotAnswer takes the slot's latest runner only if that lives: one that has ended may have been announced and
// forgotten long ago. A CloseSlot that worked needs nothing here, since the report of it removes the slot.
func (d *Directory) takeSlotAnswer(driverID, allocID string, answer link.Task, err error) {
	host := d.ensureDriver(driverID)
	lives := err == nil && answer.AllocID == allocID && answer.State != link.Ended
	if lives {
		d.takeTask(host, answer, false)
	}
	if o := host.openSlots[allocID]; o != nil {
		o.filling, o.refusal = false, ""
		if failure, refused := errors.AsType[wire.Failure](err); refused {
			o.refusal, err = "a driver refused to fill a slot: "+failure.Message, errNoEffect
		} else if err == nil && !lives {
			err = errNoEffect
		}
		d.finish(slotSubject(o.JobID), &o.pacer, err)
	}
}

// unlistEarlierRunners takes the runners before t out of the indexes of their job and allocation, once they no longer bear
// on the slot. Otherwise each review of a slot would cost as much as all the runners that it has had.
func (d *Directory) unlistEarlierRunners(t *task) {
	if !t.Runner || !t.refill && !t.Settled {
		return
	}
	for id := range d.tasksByAlloc[t.AllocID] {
		other := d.tasks[id]
		earlier := cmp.Or(other.Created.Compare(t.Created), cmp.Compare(other.Revision, t.Revision)) < 0
		if earlier && other.driver == t.driver && other.State == link.Ended && other.Settled && other.loss == nil && !endsSlotForGood(other.Task) {
			d.tasksByJob.remove(other.JobID, id)
			d.tasksByAlloc.remove(other.AllocID, id)
		}
	}
}

// endsSlotForGood leaves out a restart, after which the allocation opens a new slot.
func endsSlotForGood(runner link.Task) bool {
	return lifecycle.EndsSlot(runner) && runner.Verdict.Reason != verdict.Restarted
}
