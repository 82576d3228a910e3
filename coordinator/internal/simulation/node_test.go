package simulation

import (
	"fmt"
	"slices"
	"time"

	"nereus/coordinator/internal/cause"
	"nereus/coordinator/internal/fleet"
	"nereus/shared/lifecycle"
	"nereus/shared/link"
	"nereus/shared/verdict"
	"nereus/shared/wire"
)

// node models a Nomad client with its driver.
type node struct {
	w        *world
	driverID string
	record   cause.Node
	// released says that its driver is from before slots could stay open.
	released bool
	// Each counts the faults under way.
	nomadCut, linkCut, failingStarts, dyingRunners int

	allocs  []*allocation      // that the client has not finished with
	running map[string]*runner // the latest of each allocation
	journal map[string]*runner
	link    *connection // nil while unlinked
	// unlinked is when the link last broke.
	unlinked time.Time
	// revision is the highest that the driver has given.
	revision uint64
}

type runner struct {
	link.Task
	node  *node
	alloc *allocation
	// predecessor is the runner before it in an open slot.
	predecessor *runner
	// truth is why Nomad stopped it, if it did.
	truth verdict.Reason
}

// connection delivers reports in order, until it breaks.
type connection struct {
	to          *coordinator
	lastArrival time.Time
}

func newNode(w *world, number int) *node {
	n := &node{w: w, driverID: fmt.Sprint("driver", number), released: w.unlucky(0.3), running: map[string]*runner{}, journal: map[string]*runner{}}
	n.record = cause.Node{ID: fmt.Sprint("node", number), Name: fmt.Sprint("node", number), Status: "ready", ModifyIndex: w.nomad.write()}
	n.record.Drivers.Nereus.Attributes = map[string]string{link.DriverIDAttribute: n.driverID}
	return n
}

func (n *node) hasRoom() bool {
	live := 0
	for _, a := range n.allocs {
		live += count(a.Live())
	}
	return live < nodeCapacity && !n.record.Ineligible() && n.record.Ready()
}

// sync is the client acting on what the servers want, and telling them what became of it.
func (n *node) sync() {
	if n.nomadCut > 0 || n.w.nomad.down > 0 {
		return
	}
	for _, a := range n.allocs {
		switch r := n.running[a.ID]; {
		case r == nil && a.Live():
			n.startSlot(a)
		case r != nil && r.State != link.Ended && a.Stopping():
			r.truth = a.truth
			n.end(r, verdict.New(verdict.Stopped, verdict.FromDriver, n.w.now, "Nomad stopped it"))
		case a.slot.Open && a.Stopping():
			_ = n.closeSlot(a) // it is open
		case r == nil || r.State == link.Ended && !a.slot.Open:
			a.ClientStatus = "complete"
			delete(n.running, a.ID)
			n.w.nomad.changed(a)
		case r.State != link.Starting:
			n.announce(r)
		}
	}
	n.allocs = slices.DeleteFunc(n.allocs, func(a *allocation) bool { return a.Finished() })
}

func (n *node) addEvent(a *allocation, event cause.TaskEvent) {
	event.Time = n.w.now.UnixNano()
	events := append(slices.Clone(a.TaskStates[fleet.TaskName].Events), event)
	a.TaskStates = map[string]cause.TaskState{fleet.TaskName: {State: "running", Events: events}}
	n.w.nomad.changed(a)
}

func (n *node) startRunner(a *allocation) {
	w := n.w
	environment, _, _ := fleet.ParseJobID(a.JobID)
	r := &runner{node: n, alloc: a, Task: link.Task{
		ID: w.name(fmt.Sprint(environment, "-")), State: link.Starting, Runner: true, Environment: environment,
		Name: fleet.TaskName, AllocID: a.ID, JobID: a.JobID, NodeID: n.record.ID, Created: w.now,
	}}
	n.running[a.ID], n.journal[r.ID], w.history.runners[r.ID] = r, r, r
	n.changed(r)
	w.after(w.upTo(time.Second), func() {
		switch {
		case r.State != link.Starting:
		case n.failingStarts > 0:
			r.NodeFault = w.unlucky(0.5)
			n.end(r, verdict.New(verdict.StartFailed, verdict.FromDocker, w.now, "no space left"))
		default:
			n.changedIf(r, lifecycle.Ready(&r.Task))
			if n.dyingRunners > 0 {
				n.end(r, verdict.New(verdict.Failed, verdict.FromDriver, w.now, "its supervisor died"))
			}
		}
	})
}

// restart is `nomad alloc restart`.
func (n *node) restart(r *runner) {
	n.addEvent(r.alloc, cause.TaskEvent{Type: "Restart Signaled"})
	r.truth = verdict.Restarted
	n.end(r, verdict.New(verdict.Stopped, verdict.FromDriver, n.w.now, "Nomad stopped it"))
	n.addEvent(r.alloc, cause.TaskEvent{Type: "Restarting"})
	n.startSlot(r.alloc)
}

func (n *node) end(r *runner, ending verdict.Verdict) {
	n.changedIf(r, lifecycle.End(&r.Task, ending))
}

func (n *node) confirm(r *runner) { n.changedIf(r, lifecycle.Amend(&r.Task, nil, n.w.now)) }

func (n *node) changedIf(r *runner, changed bool) {
	if changed {
		n.changed(r)
	}
}

func (n *node) changed(r *runner) {
	n.revision++
	r.Revision = n.revision
	n.w.logf("%s: runner %s in %s is %s %v", n.driverID, r.ID, r.JobID, r.State, r.Verdict)
	report := r.Task
	n.send(func(f *fleet.Fleet) { f.Reported(n.driverID, link.Report{Task: &report}) })
	if n.running[r.AllocID] == r && lifecycle.EndsSlot(report) {
		_ = n.closeSlot(r.alloc) // it may be closed already
	}
	n.w.soon(n.sync)
}

func (n *node) send(report func(*fleet.Fleet)) {
	l := n.link
	if l == nil {
		return
	}
	if arrival := n.w.now.Add(n.w.latency()); arrival.After(l.lastArrival) {
		l.lastArrival = arrival
	}
	n.w.at(l.lastArrival, func() {
		if n.link == l {
			l.to.update(report)
		}
	})
}

func (n *node) dial() {
	c := n.w.coordinator
	if c == nil || n.link != nil || n.linkCut > 0 {
		return
	}
	n.link = &connection{to: c}
	var snapshot link.Snapshot
	for _, a := range inOrder(n.w.nomad.allocs) {
		if a.node != n {
			continue
		}
		if c.heardOpen[a.ID] = a.slot.Open; a.slot.Open {
			snapshot.Slots = append(snapshot.Slots, a.slot)
		}
	}
	for _, r := range inOrder(n.journal) {
		if !r.Settled || n.w.now.Sub(r.Verdict.Time) < 30*time.Second {
			snapshot.Tasks = append(snapshot.Tasks, r.Task)
		}
	}
	n.w.logf("%s links", n.driverID)
	c.update(func(f *fleet.Fleet) { f.Linked(link.Peer{DriverID: n.driverID}, snapshot) })
}

func (n *node) hangUp() {
	if l := n.link; l != nil {
		n.link, n.unlinked = nil, n.w.now
		l.to.update(func(f *fleet.Fleet) { f.Unlinked(n.driverID) })
	}
}

// serve carries out an operation by the driver's own rules, and checks what the coordinator has brought about by it.
func (n *node) serve(id string, request wire.Message) (link.Task, error) {
	switch request := request.(type) {
	case link.Fill:
		return n.serveSlot(request.AllocID, request)
	case link.CloseSlot:
		return n.serveSlot(request.AllocID, request)
	}
	r := n.journal[id]
	if r == nil {
		return link.Task{}, wire.Failf(wire.Gone, "unknown")
	}
	task := r.Task
	changed, err := lifecycle.Apply(&task, request, n.w.now)
	if err != nil {
		return link.Task{}, err
	}
	if changed {
		n.checkChange(r, request)
		r.Task = task
		n.changed(r)
	}
	return r.Task, nil
}

// checkChange is given the runner as it was before the request.
func (n *node) checkChange(r *runner, request wire.Message) {
	switch request := request.(type) {
	case link.End:
		n.w.checkEnd(r, request.Verdict)
	case link.Settle:
		if !request.Override {
			n.w.checkWhy(r, request.Why)
		} else if r.State != link.Ended {
			n.w.checkEnd(r, request.Why)
		}
	}
}
