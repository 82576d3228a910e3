package fleet

import (
	"slices"
	"time"

	"nereus/coordinator/internal/cause"
	"nereus/shared/link"
	"nereus/shared/verdict"
	"nereus/shared/wire"
)

// maxInquiries bounds the wait for Nomad's reason, for a client that stopped a task and never tells its servers.
const maxInquiries = 12

// handover is how far this instance has come in giving a runner to a client.
type handover int

const (
	notHanded handover = iota
	granting
	delivering
	delivered
)

type task struct {
	agendaEntry
	link.Task
	// driver is nil for a lost runner that is known only from Nomad.
	driver *driver
	// rival is another driver's report of the same id, kept until Nomad shows which of them is right.
	rival *rival
	effort

	handover handover
	// leaseSeen is when this instance first saw the runner claimed.
	leaseSeen time.Time
	// why is Nomad's reason for a stop, to be written to the driver's journal.
	why       *verdict.Verdict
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

// takeTask believes a snapshot whatever its revision, since a journal that was replaced counts anew.
func (f *Fleet) takeTask(d *driver, report link.Task, snapshot bool) {
	t := f.tasks[report.ID]
	switch {
	case (report.State == link.Ended) != (report.Verdict != nil), report.State == link.Claimed && report.Lease == nil:
		return
	case t == nil:
		t = f.addTask(report)
	case t.driver != nil && t.driver != d:
		t.rival = &rival{d, report}
		f.agenda.add(t)
		return
	case report.JobID != t.JobID, t.driver != nil && !snapshot && report.Revision <= t.Revision:
		return
	}
	if t.Lease != nil {
		f.tasksByKey.remove(t.Lease.Key, t.ID)
	}
	t.Task, t.driver, d.tasks[t.ID] = report, d, t
	if snapshot { // a long pause that earlier refusals caused must not hold up a node's return
		t.notBefore = earliest(t.notBefore, f.now.Add(retryDelay))
	}
	if t.Lease != nil && t.Lease.Key != "" {
		f.tasksByKey.add(t.Lease.Key, t.ID)
	}
	if t.Lease != nil && t.leaseSeen.IsZero() {
		t.leaseSeen = f.now
	}
	if t.Runner && t.State != link.Ended {
		f.slot(t.JobID, f.Mark())
	}
	f.reviewTaskAndSlot(t)
}

func (f *Fleet) addTask(report link.Task) *task {
	t := &task{agendaEntry: agendaEntry{rank: taskRank}, Task: report}
	f.tasks[t.ID] = t
	f.tasksByJob.add(t.JobID, t.ID)
	return t
}

func (f *Fleet) dropTask(t *task) {
	f.reviewTaskAndSlot(t)
	f.agenda.remove(t)
	delete(f.tasks, t.ID)
	f.tasksByJob.remove(t.JobID, t.ID)
	if t.Lease != nil {
		f.tasksByKey.remove(t.Lease.Key, t.ID)
	}
	if t.driver != nil {
		delete(t.driver.tasks, t.ID)
	}
}

func (f *Fleet) reviewTaskAndSlot(t *task) {
	f.agenda.add(t)
	if s := f.slots[t.JobID]; s != nil {
		f.agenda.add(s)
	}
}

// routine tells the endings that Nereus itself brought about, of which Nomad has nothing to tell.
func (t *task) routine() bool {
	return t.Verdict != nil && slices.Contains([]verdict.Reason{verdict.Released, verdict.Inactive, verdict.Surplus, verdict.Outdated}, t.Verdict.Reason)
}

func (t *task) linked() bool { return t.driver != nil && t.driver.linked }

func (t *task) ended() bool { return t.State == link.Ended || t.loss != nil }

// placement is what Nomad says of a driver's claim to run a task.
type placement int

const (
	unverified placement = iota
	verified
	contradicted
)

func (f *Fleet) placementOf(report link.Task, d *driver) placement {
	alloc := f.slots[report.JobID].allocation(report.AllocID)
	if alloc == nil {
		return unverified
	}
	switch host := f.driverOf(alloc.NodeID); {
	case d == nil || d == host:
		return verified
	case host == nil:
		return unverified
	default:
		return contradicted
	}
}

func (t *task) review(f *Fleet) {
	if r := t.rival; r != nil && f.placementOf(r.report, r.driver) == verified && f.placementOf(t.Task, t.driver) != verified {
		f.dropTask(t)
		f.takeTask(r.driver, r.report, true)
		return
	}
	if !t.ended() && t.driver.expired {
		f.lose(t)
	}
	f.announce(t)
	switch {
	case t.loss != nil && !t.loss.closed:
		f.reviewLoss(t)
	case t.ended() && (t.Settled || !t.linked() || t.loss != nil):
		if f.due(t, f.merged(t).Verdict.Time.Add(f.settings.Retention)) {
			f.dropTask(t)
		}
	case !t.linked():
	case t.ended():
		f.settle(t)
	case t.State == link.Claimed && !t.Lease.Confirmed:
		f.resolveLease(t)
	}
}

// merged returns the task as users see it: the driver's record, with what the coordinator knows beyond it.
func (f *Fleet) merged(t *task) link.Task {
	view := t.Task
	if t.loss != nil && (view.Verdict == nil || view.Verdict.Reason != verdict.NodeLost) {
		view.State, view.Verdict = link.Ended, &t.loss.verdict
	} else if why := f.knownWhy(t); why != nil {
		view.Verdict = new(view.Verdict.Refine(*why))
	}
	return view
}

// knownWhy returns Nomad's reason for an unsettled stop. Events can prove a drain and the like before the inquiry does;
// they cannot prove a plain stop, because the event that says otherwise may be missing.
func (f *Fleet) knownWhy(t *task) *verdict.Verdict {
	if t.State != link.Ended || t.Settled {
		return nil
	}
	if alloc := f.slots[t.JobID].allocation(t.AllocID); t.why == nil && alloc != nil && f.nodes[alloc.NodeID] != nil {
		if why, ok := cause.OfStop(alloc.Allocation, &f.nodes[alloc.NodeID].Node, t.run()); ok && why.Reason != verdict.Stopped {
			t.why = &why
		}
	}
	return t.why
}

func (t *task) run() cause.Run {
	return cause.Run{Task: t.Name, Started: t.Created, Ended: t.Verdict.Time}
}

func (f *Fleet) announce(t *task) {
	if !t.ended() || f.placementOf(t.Task, t.driver) == contradicted {
		return
	}
	view := f.merged(t)
	if view.Verdict.Reason == t.announced {
		return
	}
	if t.announced == "" {
		f.endings.PushBack(t)
		f.trimEndings()
	}
	f.emit(Announce{Task: view, Refined: t.announced != ""})
	t.announced = view.Verdict.Reason
}

// trimEndings keeps an ending that only an operation's answer has told of, since the next snapshot would bring it as news.
func (f *Fleet) trimEndings() {
	for f.endings.Len() > maxEndings {
		if t, ok := f.endings.Remove(f.endings.Front()).(*task); ok && !t.removed && t.Settled && t.loss == nil &&
			t.driver.progress.HadTask(t.Task) {
			f.dropTask(t)
		}
	}
}

func (f *Fleet) ask(t *task, request wire.Message) {
	f.attempt(t, &t.effort, Ask{t.driver.id, t.ID, request})
}

func (f *Fleet) settle(t *task) {
	if why := f.knownWhy(t); why != nil {
		f.ask(t, link.Settle{TaskID: t.ID, Why: *why})
	} else {
		f.attempt(t, &t.effort, Inquire{t.ID, t.AllocID, t.Namespace})
	}
}

// Inquired takes the outcome of Inquire. The allocation is nil if Nomad has none, and so is the node.
func (f *Fleet) Inquired(action Inquire, alloc *cause.Allocation, node *cause.Node, err error) {
	t := f.tasks[action.TaskID]
	if t == nil {
		return
	}
	if f.finish(t, &t.effort, err); err != nil || t.why != nil || t.State != link.Ended {
		return
	}
	if alloc == nil {
		t.why = new(verdict.New(verdict.Stopped, verdict.FromNomad, f.now, "Nomad shows no record of the allocation"))
	} else if why, ok := cause.OfStop(*alloc, node, t.run()); ok {
		t.why = &why
	} else if t.inquiries++; t.inquiries < maxInquiries {
		t.notBefore = f.now.Add(eventPatience << (t.inquiries - 1))
	} else {
		t.why = new(verdict.New(verdict.Stopped, verdict.FromNomad, f.now, "Nomad's servers show no reason for the stop"))
	}
}

// Answered takes the outcome of Ask.
func (f *Fleet) Answered(action Ask, answer link.Task, err error) {
	if err == nil {
		f.TaskReported(action.DriverID, answer)
	}
	t := f.tasks[action.TaskID]
	if t != nil {
		outcome := err
		if err == nil && t.stillNeeds(action.Request) {
			outcome = errNoEffect
		}
		f.finish(t, &t.effort, outcome)
		f.reviewTaskAndSlot(t)
	}
	if request, ok := action.Request.(link.Claim); ok {
		f.granted(request, t, answer, err)
	}
}

// stillNeeds reports whether the task is in the state that an operation was meant to take it out of.
func (t *task) stillNeeds(request wire.Message) bool {
	switch request := request.(type) {
	case link.Claim, link.Retire:
		return t.State != link.Claimed && t.State != link.Ended
	case link.Amend:
		return t.State == link.Claimed && !t.Lease.Confirmed
	case link.Settle:
		return !t.Settled || request.Override && (t.Verdict == nil || t.Verdict.Reason != request.Why.Reason)
	default:
		return t.State != link.Ended
	}
}
