package fleet

import (
	"iter"
	"slices"
	"time"

	"nereus/coordinator/internal/cause"
	"nereus/shared/link"
)

// Entry is the directory's account of a runner or a plain task. Its verdict is merged from all that is known.
type Entry struct {
	link.Task
	DriverID string
	// Linked says that its driver can be asked.
	Linked bool
	// Purged is its allocation as last seen, once its slot is gone, unless Nereus itself ended it.
	Purged *cause.Allocation
}

func (d *Directory) entry(t *task) Entry {
	entry := Entry{Task: d.merged(t), Linked: t.linked(), Purged: t.purged}
	if t.driver != nil {
		entry.DriverID = t.driver.id
	}
	return entry
}

// Task is a view of a runner or plain task that the fleet holds, live or ended.
func (d *Directory) Task(id string) (Entry, bool) {
	t := d.tasks[id]
	if t == nil || t.isStandIn() || d.placementOf(t.Task, t.driver) == contradicted {
		return Entry{}, false
	}
	return d.entry(t), true
}

// Tasks is a view of all runners and plain tasks, in no order. The fleet may change between two of them.
func (d *Directory) Tasks() iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		for id := range d.tasks {
			if entry, ok := d.Task(id); ok && !yield(entry) {
				return
			}
		}
	}
}

// TasksNamed is a view of the tasks whose own id, allocation id or job id is id. It leaves out the runners that
// a slot has left behind it.
func (d *Directory) TasksNamed(id string) (entries []Entry) {
	ids := slices.Concat([]string{id}, d.tasksByAlloc.ids(id), d.tasksByJob.ids(id))
	slices.Sort(ids)
	for _, id := range slices.Compact(ids) {
		if entry, ok := d.Task(id); ok {
			entries = append(entries, entry)
		}
	}
	return entries
}

// Merge is a view of a record that a driver has just given, with what the fleet knows beyond it. It returns false if the
// task is not that driver's, or if it lives and was never reported.
func (d *Directory) Merge(driverID string, record link.Task) (Entry, bool) {
	held, known := d.Task(record.ID)
	switch {
	case !known:
		ended := record.State == link.Ended && record.Verdict != nil && d.placementOf(record, d.drivers[driverID]) != contradicted
		return Entry{Task: record, DriverID: driverID, Linked: true}, ended
	case held.DriverID != driverID:
		return Entry{}, false
	case record.Revision < held.Revision || record.JobID != held.JobID || !wellFormed(record):
		return held, true
	}
	// Even at the same revision the record is newer, since a lease's last activity changes without a report.
	updated := *d.tasks[record.ID]
	updated.Task = record
	return d.entry(&updated), true
}

// LinkChanged is a view of when a driver last linked or unlinked, or the zero time if it has not.
func (d *Directory) LinkChanged(driverID string) (at time.Time) {
	if host := d.drivers[driverID]; host != nil && host.peer.DriverID != "" {
		at = host.since
	}
	return at
}

// Node is a Nomad client, a driver, or as is normal both.
type Node struct {
	// ID, Name, Status and Eligibility are Nomad's.
	ID, Name, Status, Eligibility string
	Draining                      bool
	// HasDriver, Healthy and Health are the driver's fingerprint in Nomad.
	HasDriver, Healthy bool
	Health             string

	DriverID string
	Release  string
	Linked   bool
	// Since is when Linked last changed.
	Since  time.Time
	Report link.Node

	// Idle and Used count its runners, and Vacant its open slots that have none.
	Idle, Used, Vacant int
}

// Nodes is a view of all nodes, in no order. The fleet may change between two of them.
func (d *Directory) Nodes() iter.Seq[Node] {
	return func(yield func(Node) bool) {
		for _, n := range d.nomad.nodes {
			fingerprint := n.Drivers.Nereus
			view := Node{
				ID: n.ID, Name: n.Name, Status: n.Status, Eligibility: n.SchedulingEligibility, Draining: n.Draining(),
				HasDriver: fingerprint.Detected, Healthy: fingerprint.Healthy, Health: fingerprint.HealthDescription,
			}
			if host := d.drivers[n.driverID]; host != nil {
				view = host.describe(view)
			}
			if !yield(view) {
				return
			}
		}
		for _, host := range d.drivers {
			if host.linked && len(d.nomad.nodesByDriver[host.id]) == 0 && !yield(host.describe(Node{Name: host.report.Hostname})) {
				return
			}
		}
	}
}

func (d *driver) describe(n Node) Node {
	n.DriverID, n.Release, n.Linked, n.Since, n.Report = d.id, d.peer.Release, d.linked, d.since, d.report
	n.Idle, n.Used, n.Vacant = d.live[link.Idle], d.live[link.Claimed], d.vacancies
	return n
}
