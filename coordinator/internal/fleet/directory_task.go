package fleet

import (
	"time"

	"nereus/coordinator/internal/cause"
	"nereus/shared/link"
	"nereus/shared/verdict"
	"nereus/shared/wire"
)

// task is a driver's latest record of a runner or a plain task, with what the coordinator knows beyond that.
type task struct {
	link.Task
	// driver is nil for a lost runner that is known only from Nomad.
	driver *driver
	// rival is another driver's report of the same id, kept until Nomad shows which of them is right.
	rival *rival
	// pacer paces the operations on it, whichever part asks for them.
	pacer
	// countedAs is the state under which its driver's count of live tasks has it, if any.
	countedAs link.State

	// refill says that an open slot started it, after an earlier runner.
	refill bool
	// failureCounted is written by Refills alone. It says that the runner's failure has been held against its node.
	failureCounted bool
	// executionWentWrong says that an execution in it has ended unexpectedly.
	executionWentWrong bool
	// These serve NoteMilestones.
	executions           int
	startNoted, endNoted bool

	// leaseSeen is when this instance first saw the runner claimed.
	leaseSeen time.Time
	// handover and grantNoted are written by Claims alone.
	handover   handover
	grantNoted bool
	// admitting paces Admit, which must not keep other operations waiting. The Reconciler alone uses it.
	admitting pacer

	// stopReason is why Nomad stopped it, to be written to the driver's journal.
	stopReason *verdict.Verdict
	// inquiries is written by the Reconciler alone. It counts the inquiries that found no reason.
	inquiries int
	loss      *loss
	announced verdict.Reason
	// purged is the last that was seen of its allocation, which Nomad forgets with the slot.
	purged *cause.Allocation
}

type rival struct {
	driver *driver
	report link.Task
}

func (t *task) subject() subject { return taskSubject(t.ID) }

func (t *task) linked() bool { return t.driver != nil && t.driver.linked }

func (t *task) ended() bool { return t.State == link.Ended || t.loss != nil }

// admitted is true on a driver that keeps no admissions, since that serves one coordinator.
func (t *task) admitted() bool { return t.Admitted || t.Lease != nil || !t.driver.servesSeveral() }

func wellFormed(report link.Task) bool {
	return (report.State == link.Ended) == (report.Verdict != nil) && (report.State != link.Claimed || report.Lease != nil)
}

// TaskReported takes a driver's record of a task from the answer to an operation.
func (d *Directory) TaskReported(driverID string, t link.Task) {
	d.takeTask(d.ensureDriver(driverID), t, false)
}

// Milestones are what a report is the first to say of a task, with the number of its executions that have ended.
type Milestones struct {
	Start, End bool
	Executions int
}

// NoteMilestones yields each milestone of a task once, however many reports repeat it.
func (d *Directory) NoteMilestones(report link.Task) Milestones {
	t := d.tasks[report.ID]
	if t == nil {
		return Milestones{}
	}
	reached := Milestones{!t.startNoted && !report.Started.IsZero(), !t.endNoted && report.State == link.Ended, t.executions}
	t.startNoted, t.endNoted = t.startNoted || reached.Start, t.endNoted || reached.End
	return reached
}

// takeTask believes a snapshot whatever its revision, since a journal that was replaced counts anew.
func (d *Directory) takeTask(host *driver, report link.Task, snapshot bool) {
	if !wellFormed(report) {
		return
	}
	t, refill := d.tasks[report.ID], false
	if o := host.openSlots[report.AllocID]; o != nil {
		refill, o.hadRunner = o.hadRunner, true
	}
	switch {
	case t == nil:
		t = d.addTask(report)
		t.refill = refill
	case t.driver != nil && t.driver != host:
		t.rival = &rival{host, report}
		d.agenda.add(t.subject())
		return
	case report.JobID != t.JobID, t.driver != nil && !snapshot && report.Revision <= t.Revision:
		return
	}
	if t.driver == nil && t.loss != nil { // its node was taken to know no such runner, while this report was on its way
		t.loss.journalled, t.loss.closed = false, false
	}
	d.unindex(t)
	t.Task, t.driver, host.tasks[t.ID] = report, host, t
	d.index(t)
	d.unlistEarlierRunners(t)
	if snapshot { // a long pause that earlier refusals caused must not hold up a node's return
		t.notBefore = earliest(t.notBefore, d.now.Add(retryDelay))
	}
	if t.Lease != nil && t.leaseSeen.IsZero() {
		t.leaseSeen = d.now
	}
	if t.Runner && t.State != link.Ended {
		d.nomad.ensureSlot(t.JobID, d.nomad.Mark())
	}
	d.taskChanged(t)
}

func (d *Directory) addTask(report link.Task) *task {
	t := &task{Task: report}
	d.tasks[t.ID] = t
	d.index(t)
	return t
}

func (d *Directory) dropTask(t *task) {
	d.taskChanged(t)
	d.unindex(t)
	delete(d.tasks, t.ID)
	if t.driver != nil {
		t.countAs("")
		delete(t.driver.tasks, t.ID)
		d.agenda.add(driverSubject(t.driver.id))
	}
}

func (d *Directory) index(t *task) {
	d.tasksByJob.add(t.JobID, t.ID)
	d.tasksByAlloc.add(t.AllocID, t.ID)
	if t.driver != nil && t.Lease != nil && t.Lease.Key != "" {
		d.tasksByKey.add(t.Lease.Key, t.ID)
	}
	if t.State == link.Claimed && t.Lease != nil {
		d.claimedByCaller.add(t.Caller(), t.ID)
	}
	if t.driver == nil {
		d.knownFromNomad.add(t.NodeID, t.ID)
	}
	if t.isStandIn() {
		d.standIns.add(JobID(t.Environment), t.ID)
	}
}

func (d *Directory) unindex(t *task) {
	d.tasksByJob.remove(t.JobID, t.ID)
	d.tasksByAlloc.remove(t.AllocID, t.ID)
	if t.Lease != nil {
		d.tasksByKey.remove(t.Lease.Key, t.ID)
		d.claimedByCaller.remove(t.Caller(), t.ID)
	}
	if t.driver == nil {
		d.knownFromNomad.remove(t.NodeID, t.ID)
	}
	if t.isStandIn() {
		d.standIns.remove(JobID(t.Environment), t.ID)
	}
}

func (t *task) countAs(state link.State) {
	if t.countedAs != "" {
		t.driver.live[t.countedAs]--
	}
	if t.countedAs = state; state != "" {
		t.driver.live[state]++
	}
}

// taskChanged has a task reviewed, and its slot.
func (d *Directory) taskChanged(t *task) {
	d.agenda.add(t.subject())
	d.agenda.add(slotSubject(t.JobID))
}

func (d *Directory) reviewPlacement(slotID string) {
	for _, id := range d.tasksByJob.ids(slotID) {
		d.agenda.add(taskSubject(id))
	}
}

// placement is whether Nomad agrees that a driver runs a task. A node must not be able to speak for another's runners.
type placement int

const (
	unverified placement = iota
	verified
	contradicted
)

func (d *Directory) placementOf(report link.Task, reporter *driver) placement {
	return d.placementIn(report.JobID, report.AllocID, reporter)
}

func (d *Directory) placementIn(jobID, allocID string, reporter *driver) placement {
	alloc := d.nomad.slots[jobID].allocation(allocID)
	if alloc == nil {
		return unverified
	}
	switch host := d.nomad.driverOn(alloc.NodeID); {
	case reporter == nil || reporter.id == host:
		return verified
	case host == "":
		return unverified
	default:
		return contradicted
	}
}

func (d *Directory) reviewTask(id string) {
	t := d.tasks[id]
	if t == nil {
		return
	}
	switch d.inheritLoss(t); {
	case d.tasks[id] == nil:
	case t.rival != nil && d.placementOf(t.rival.report, t.rival.driver) == verified && d.placementOf(t.Task, t.driver) != verified:
		d.dropTask(t)
		d.takeTask(d.ensureDriver(t.rival.driver.id), t.rival.report, true)
	case t.ended():
		t.countAs("")
		d.reviewEnding(t)
		if t.hasOpenLoss() {
			d.reviewLoss(t)
		}
	case !t.Runner && t.driver.pastGrace:
		d.dropTask(t) // it is not lost: a plain task needs no coordinator, and may well be running
	case t.State == link.Idle || t.State == link.Claimed:
		t.countAs(t.State)
	}
}

// ask sends an operation to a task's driver, if its pacer allows that now.
func (d *Directory) ask(t *task, request wire.Message) {
	d.attempt(t.subject(), &t.pacer, Ask{t.driver.id, t.ID, request})
}

func (d *Directory) takeAnswer(action Ask, answer link.Task, err error) {
	if err == nil {
		d.TaskReported(action.DriverID, answer)
	}
	if t := d.tasks[action.TaskID]; t != nil {
		if err == nil && t.stillNeeds(action.Request) {
			err = errNoEffect
		}
		d.finish(t.subject(), &t.pacer, err)
		d.taskChanged(t)
	}
}

// stillNeeds reports whether the task is in the state that an operation was meant to take it out of.
func (t *task) stillNeeds(request wire.Message) bool {
	switch request := request.(type) {
	case link.Claim, link.Retire:
		return t.State != link.Claimed && t.State != link.Ended
	case link.Amend:
		return t.State == link.Claimed && !t.Lease.Confirmed
	case link.End:
		return t.State != link.Ended && (!request.UnlessConfirmed || t.Lease == nil || !t.Lease.Confirmed)
	case link.Settle:
		return !t.Settled || request.Override && (t.Verdict == nil || t.Verdict.Reason != request.Why.Reason)
	default:
		return t.State != link.Ended
	}
}
