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
	// version is its driver's version of the link.
	version int
	// Each counts the faults under way.
	nomadCut, failingStarts, dyingRunners int

	allocs  []*allocation      // that the client has not finished with
	running map[string]*runner // the latest of each allocation
	journal map[string]*runner
	routes  []route // by seat
	// lastVouchedFor is when a link last broke of which every leader had to know.
	lastVouchedFor time.Time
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

func newNode(w *world, number int) *node {
	n := &node{
		w: w, driverID: fmt.Sprint("driver", number), version: link.Version,
		running: map[string]*runner{}, journal: map[string]*runner{}, routes: make([]route, len(w.seats)),
	}
	if w.unlucky(0.3 / float64(len(w.seats))) {
		n.version = link.SlotsVersion - w.rng.IntN(2)
	}
	n.record = cause.Node{ID: fmt.Sprint("node", number), Name: fmt.Sprint("node", number), Status: "ready", ModifyIndex: w.nomad.write()}
	n.record.Drivers.Nereus.Attributes = map[string]string{link.DriverIDAttribute: n.driverID}
	return n
}

// released reports whether its driver is from before it could link to several coordinators.
func (n *node) released() bool { return n.version < link.PeersVersion }

func (n *node) opensSlots() bool { return n.version >= link.SlotsVersion }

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

func (n *node) startRunner(a *allocation, predecessor *runner) {
	w := n.w
	environment, _, _ := fleet.ParseJobID(a.JobID)
	r := &runner{node: n, alloc: a, predecessor: predecessor, Task: link.Task{
		ID: w.name(fmt.Sprint(environment, "-")), State: link.Starting, Runner: true, Environment: environment,
		Name: fleet.TaskName, AllocID: a.ID, JobID: a.JobID, NodeID: n.record.ID, Created: w.now,
		Admitted: predecessor != nil && lifecycle.Admitted(predecessor.Task),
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
	n.send(link.Report{Task: &report})
	if n.running[r.AllocID] == r && lifecycle.EndsSlot(report) {
		_ = n.closeSlot(r.alloc) // it may be closed already
	}
	n.w.soon(n.sync)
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
