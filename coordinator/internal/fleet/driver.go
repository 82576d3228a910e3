package fleet

import (
	"maps"
	"slices"
	"time"

	"nereus/shared/link"
)

type driver struct {
	agendaEntry
	id     string
	peer   link.Peer
	report link.Node
	// nodeID is the node on which Nomad has seen this driver.
	nodeID string
	// linked is set once a link's snapshot is in. Since is when that last changed.
	linked bool
	since  time.Time
	// expired says that it has been unlinked for longer than the grace.
	expired bool
	// gracePutOff is set while awaitsFirstLink holds, and graceResumed is when that last changed.
	gracePutOff  bool
	graceResumed time.Time
	progress     link.Progress
	tasks        map[string]*task
}

func (f *Fleet) driver(id string) *driver {
	d := f.drivers[id]
	if d == nil {
		d = &driver{agendaEntry: agendaEntry{rank: driverRank}, id: id, since: f.now, tasks: map[string]*task{}}
		f.drivers[id] = d
		f.agenda.add(d)
	}
	return d
}

// Linked takes the snapshot that opens a link.
func (f *Fleet) Linked(peer link.Peer, report link.Node, snapshot []link.Task) {
	d := f.driver(peer.DriverID)
	if !f.anyLinked {
		f.anyLinked = true
		for _, id := range slices.Sorted(maps.Keys(f.drivers)) {
			f.agenda.add(f.drivers[id])
		}
	}
	f.linkedDrivers += count(!d.linked)
	d.peer, d.report, d.linked, d.expired, d.since = peer, report, true, false, f.now
	missing := maps.Clone(d.tasks)
	for _, t := range snapshot {
		delete(missing, t.ID)
		forgotten := f.tasks[t.ID] == nil && t.Verdict != nil && d.progress.HadTask(t)
		f.takeTask(d, t, true)
		if held := f.tasks[t.ID]; forgotten && held != nil {
			held.announced = t.Verdict.Reason
			f.endings.PushBack(held)
		}
	}
	for _, t := range snapshot {
		d.progress.NoteTask(t)
	}
	// A driver that cannot resume never tells of the executions that ended while it was unlinked.
	if !peer.Resumes() && slices.ContainsFunc(snapshot, func(t link.Task) bool { return t.Lease != nil }) {
		f.emit(Gap{})
	}
	for _, id := range slices.Sorted(maps.Keys(missing)) {
		// A snapshot leaves out old endings. The driver can still be asked for them.
		if t := missing[id]; t.loss != nil {
			t.loss.journalled = true
		} else if !t.Settled {
			f.dropTask(t)
		}
	}
	f.reviewDriver(d)
}

// Unlinked takes the end of a link.
func (f *Fleet) Unlinked(driverID string) {
	d := f.driver(driverID)
	f.linkedDrivers -= count(d.linked)
	d.linked, d.since = false, f.now
	f.reviewDriver(d)
}

// Resume returns what a driver's next link should ask for.
func (f *Fleet) Resume(driverID string) *link.Resume {
	var progress link.Progress
	if d := f.drivers[driverID]; d != nil {
		progress = d.progress
	}
	return progress.Resume(min(f.now.Sub(f.started), f.settings.Retention))
}

// Reported takes a report that follows a link's snapshot.
func (f *Fleet) Reported(driverID string, report link.Report) {
	switch d := f.driver(driverID); {
	case report.Task != nil:
		d.progress.NoteTask(*report.Task)
		f.takeTask(d, *report.Task, false)
	case report.Node != nil:
		d.report = *report.Node
		f.reviewDriver(d)
	case report.Gap:
		f.emit(Gap{})
	case report.Execution != nil && report.Execution.Verdict != nil && d.progress.NoteExecution(*report.Execution):
		if runner, held := f.Task(report.Execution.RunnerID); !held {
			f.emit(Gap{})
		} else if runner.DriverID == driverID {
			f.emit(Announce{Task: runner.Task, Execution: new(report.Execution.AfterRunner(runner.Verdict))})
		}
	}
}

// TaskReported takes a driver's record of a task from the answer to an operation.
func (f *Fleet) TaskReported(driverID string, t link.Task) { f.takeTask(f.driver(driverID), t, false) }

func (f *Fleet) reviewDriver(d *driver) {
	f.agenda.add(d)
	for _, id := range slices.Sorted(maps.Keys(d.tasks)) {
		f.reviewTaskAndSlot(d.tasks[id])
	}
	f.reviewNode(d.nodeID)
}

func (d *driver) review(f *Fleet) {
	f.reviewGrace(d)
	if !d.linked && !d.expired && f.due(d, f.graceEnd(d)) {
		d.expired = true
		f.reviewDriver(d)
	}
}

// driverOf returns the driver on a node, or nil if Nomad has not shown one.
func (f *Fleet) driverOf(nodeID string) *driver {
	if n := f.nodes[nodeID]; n != nil {
		return f.drivers[n.driverID]
	}
	return nil
}

// forgetDrivers drops the drivers that are past their grace, once neither a task nor a node refers to them. It
// waits for the retention time, so that a driver that returns later has no ending to announce again.
func (f *Fleet) forgetDrivers() {
	for _, id := range slices.Sorted(maps.Keys(f.drivers)) {
		switch d := f.drivers[id]; {
		case f.driverOf(d.nodeID) == d:
		case d.gracePutOff:
			f.agenda.add(d)
		case d.expired && len(d.tasks) == 0 && !f.now.Before(d.since.Add(f.settings.Retention)):
			f.agenda.remove(d)
			delete(f.drivers, id)
		}
	}
}

// HasDriver reports whether the fleet remembers a driver.
func (f *Fleet) HasDriver(driverID string) bool { return f.drivers[driverID] != nil }
