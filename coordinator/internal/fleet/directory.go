package fleet

import (
	"container/list"
	"maps"
	"slices"
	"time"

	"nereus/shared/link"
)

// Directory is what the drivers have reported: their links, and the runners and plain tasks on them. It says which
// driver to ask about a runner, and announces each ending once.
type Directory struct {
	*loop
	nomad *Picture

	drivers map[string]*driver
	// anyLinked says that some driver has linked since the start.
	anyLinked                    bool
	linkedDrivers, putOffDrivers int

	// peers are in order of their names, and lastHadPeers is when there last was one.
	peers              []Peer
	lastHadPeers       time.Time
	reachedOnlyByPeers int // drivers

	tasks map[string]*task
	// tasksByJob and tasksByAlloc lack the runners that a slot has left behind it.
	tasksByJob, tasksByAlloc index
	tasksByKey               index // by the hash of an idempotency key
	claimedByCaller          index // runners that their drivers last reported as claimed
	standIns                 index // by their environment's job
	knownFromNomad           index // lost runners that no driver has reported, by node id
	openByJob                map[string][]*openSlot
	// endings and olderMishaps are lists of *task, in the order of their announcements.
	endings, olderMishaps list.List
}

func newDirectory(l *loop, nomad *Picture) *Directory {
	return &Directory{
		loop: l, nomad: nomad, drivers: map[string]*driver{},
		tasks: map[string]*task{}, tasksByJob: index{}, tasksByAlloc: index{}, tasksByKey: index{}, claimedByCaller: index{},
		standIns: index{}, knownFromNomad: index{}, openByJob: map[string][]*openSlot{},
	}
}

type driver struct {
	id       string
	peer     link.Peer // zero until it has linked to this instance
	report   link.Node
	progress link.Progress
	// linked is set once a link's snapshot is in. Since is when that last changed.
	linked bool
	since  time.Time
	// pastGrace says that no coordinator has reached it for longer than the grace.
	pastGrace bool
	// neverLinks says that it has not linked to this instance although it has had the time, as on a node for plain tasks.
	neverLinks bool
	// gracePutOff is set while awaitsFirstLink holds, and graceResumed is when that last changed.
	gracePutOff  bool
	graceResumed time.Time
	// peerReaches says that another coordinator is linked to it, and peerReachChanged is when that last changed.
	peerReaches      bool
	peerReachChanged time.Time
	// onlyPeersReach is set while it counts in reachedOnlyByPeers. Forgotten says that this has lasted so long that its live
	// tasks were dropped.
	onlyPeersReach, forgotten bool

	tasks     map[string]*task
	openSlots map[string]*openSlot // by allocation id
	// live counts its tasks that have not ended, by state.
	live map[link.State]int
	// vacancies counts its vacant slots. The Inventory keeps it.
	vacancies int
}

// servesSeveral reports whether it links to several coordinators, and so relays notices and keeps admissions.
func (d *driver) servesSeveral() bool { return d.peer.Version >= link.PeersVersion }

func (d *Directory) ensureDriver(id string) *driver {
	found := d.drivers[id]
	if found == nil {
		found = &driver{id: id, since: d.now, tasks: map[string]*task{}, openSlots: map[string]*openSlot{}, live: map[link.State]int{}}
		d.drivers[id] = found
		d.agenda.add(driverSubject(id))
	}
	return found
}

// hostOf returns the driver on a node. If Nomad has shown none, it stands in one that has never linked.
func (d *Directory) hostOf(nodeID string) *driver {
	if host := d.drivers[d.nomad.driverOn(nodeID)]; host != nil {
		return host
	}
	return &driver{since: d.started}
}

// Resume returns which endings a driver's next link should bring.
func (d *Directory) Resume(driverID string) *link.Resume {
	var progress link.Progress
	if known := d.drivers[driverID]; known != nil {
		progress = known.progress
	}
	return progress.Resume(min(d.now.Sub(d.started), d.settings.Retention))
}

// Linked takes the snapshot that opens a link.
func (d *Directory) Linked(peer link.Peer, snapshot link.Snapshot) {
	host := d.ensureDriver(peer.DriverID)
	if !d.anyLinked {
		d.anyLinked = true
		for _, id := range sortedKeys(d.drivers) {
			d.agenda.add(driverSubject(id))
		}
	}
	d.linkedDrivers += oneIf(!host.linked)
	host.peer, host.report, host.linked, host.pastGrace, host.since = peer, snapshot.Node, true, false, d.now
	host.forgotten = false
	d.agenda.add(noticeSubject)
	d.takeTasks(host, snapshot.Tasks)
	d.takeOpenSlots(host, snapshot.Slots)
	// A driver that cannot resume never tells of the executions that ended while it was unlinked.
	if !peer.Resumes() && slices.ContainsFunc(snapshot.Tasks, func(t link.Task) bool { return t.Lease != nil }) {
		d.emit(Gap{})
	}
	d.driverChanged(host)
}

func (d *Directory) takeTasks(host *driver, snapshot []link.Task) {
	missing := maps.Clone(host.tasks)
	for _, report := range snapshot {
		delete(missing, report.ID)
		announcedAndDropped := d.tasks[report.ID] == nil && report.Verdict != nil && host.progress.HadTask(report)
		d.takeTask(host, report, true)
		if t := d.tasks[report.ID]; announcedAndDropped && t != nil {
			t.announced = report.Verdict.Reason
			d.endings.PushBack(t)
		}
	}
	for _, report := range snapshot {
		host.progress.NoteTask(report)
	}
	// A snapshot leaves out only settled endings. So a missing task has ended, and its journal needs nothing more.
	for _, id := range sortedKeys(missing) {
		if t := missing[id]; t.loss != nil {
			t.loss.journalled = true
		} else if !t.Settled {
			d.dropTask(t) // its driver can still be asked how it ended
		}
	}
}

// Unlinked takes the end of a link.
func (d *Directory) Unlinked(driverID string) {
	host := d.ensureDriver(driverID)
	d.linkedDrivers -= oneIf(host.linked)
	host.linked, host.since = false, d.now
	d.driverChanged(host)
}

func (d *Directory) takeReport(driverID string, report link.Report) {
	switch host := d.ensureDriver(driverID); {
	case report.Task != nil:
		host.progress.NoteTask(*report.Task)
		d.takeTask(host, *report.Task, false)
	case report.Slot != nil:
		d.takeSlot(host, *report.Slot)
	case report.Node != nil:
		host.report = *report.Node
		d.driverChanged(host)
	case report.Gap:
		d.emit(Gap{})
	case report.Execution != nil && report.Execution.Verdict != nil && host.progress.NoteExecution(*report.Execution):
		if runner, held := d.Task(report.Execution.RunnerID); !held {
			d.emit(Gap{})
		} else if runner.DriverID == driverID {
			t := d.tasks[runner.ID]
			t.executions++
			t.executionWentWrong = t.executionWentWrong || !report.Execution.Verdict.Expected
			d.emit(Announce{Task: runner.Task, Execution: new(report.Execution.AfterRunner(runner.Verdict))})
		}
	}
}

// driverChanged has a driver reviewed, with all that lies on its node.
func (d *Directory) driverChanged(host *driver) {
	d.agenda.add(driverSubject(host.id))
	for _, id := range sortedKeys(host.tasks) {
		d.taskChanged(host.tasks[id])
	}
	for _, id := range sortedKeys(host.openSlots) {
		d.agenda.add(slotSubject(host.openSlots[id].JobID))
	}
	for _, nodeID := range d.nomad.nodesByDriver.ids(host.id) {
		d.nomad.nodeChanged(nodeID)
		for _, id := range d.knownFromNomad.ids(nodeID) { // their slots may be gone
			d.agenda.add(taskSubject(id))
		}
	}
}

func (d *Directory) reviewDriver(id string) {
	hasNode := len(d.nomad.nodesByDriver[id]) > 0
	if d.drivers[id] == nil && !hasNode {
		return
	}
	host := d.ensureDriver(id)
	d.reviewPeersReach(host)
	d.reviewGrace(host)
	// A driver is kept for the retention time, so that one that returns later has no ending to announce again.
	if host.pastGrace && !hasNode && len(host.tasks) == 0 && d.due(driverSubject(id), host.since.Add(d.settings.Retention)) {
		delete(d.drivers, id)
	}
}
