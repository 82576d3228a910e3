package simulation

import (
	"slices"
	"time"

	"nereus/coordinator/internal/cause"
	"nereus/coordinator/internal/fleet"
	edge "nereus/coordinator/internal/nomad"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

const nodeCapacity = 9

// nomad models the servers.
type nomad struct {
	w *world
	// down and stalled count the outages under way, of the servers and of their scheduler alone.
	down, stalled int
	index         uint64
	// old makes it behave as 1.6, which has no locks, replaces a stopped allocation and does not mark `alloc stop`.
	old bool
	// eventLoss is the share of events that never arrive.
	eventLoss float64

	definitions map[int]fleet.Definition
	jobs        map[string]*job
	allocs      map[string]*allocation
	losses      map[string]link.Task
	roster      roster
}

type job struct {
	fleet.Job
	stopped bool
	// wanted says that the scheduler owes it an allocation, and blocked that it has found no room.
	wanted, blocked bool
	allocs          []*allocation
}

type allocation struct {
	cause.Allocation
	node *node
	// slot and announced are its driver's: whether it is open, and what Nomad was last told of it.
	slot      link.Slot
	announced cause.EventDetails
	// truth is why the servers stopped it.
	truth verdict.Reason
	// ambiguous says that Nomad's records no longer prove the truth.
	ambiguous bool
}

func newNomad(w *world) *nomad {
	return &nomad{
		w: w, old: w.rng.IntN(4) == 0, eventLoss: []float64{0, 0.1, 0.5, 1}[w.rng.IntN(4)],
		roster:      roster{members: map[string]*member{}},
		definitions: map[int]fleet.Definition{}, jobs: map[string]*job{}, allocs: map[string]*allocation{}, losses: map[string]link.Task{},
	}
}

func (n *nomad) write() uint64 {
	n.index++
	return n.index
}

// publish drops, repeats and reorders events. A stream that is silent stays so in the calm.
func (n *nomad) publish(event edge.Event) {
	w := n.w
	for _, c := range w.coordinators() {
		if n.eventLoss == 1 || c.seat.nomadCut > 0 || w.unlucky(n.eventLoss) {
			continue
		}
		for range 1 + count(w.unlucky(0.1)) {
			w.soon(func() { c.update(event.Apply) })
		}
	}
}

func count(yes bool) int {
	if yes {
		return 1
	}
	return 0
}

func (n *nomad) dispatch(environment int, ticket string) (string, error) {
	definition, ok := n.definitions[environment]
	if !ok || definition.Halted != "" {
		return "", fleet.ErrNomadRefused
	}
	for _, j := range inOrder(n.jobs) {
		if j.Ticket == ticket {
			return j.ID, nil
		}
	}
	return n.addJob(definition, ticket).ID, nil
}

func (n *nomad) addJob(parent fleet.Definition, ticket string) *job {
	index := n.write()
	j := &job{wanted: !n.w.unlucky(0.02), Job: fleet.Job{ // now and then its evaluation is lost
		ID: fleet.JobID(parent.ID) + n.w.name("/dispatch-"), Revision: parent.Revision, Ticket: ticket,
		CreateIndex: index, ModifyIndex: index,
	}}
	n.jobs[j.ID] = j
	n.publish(edge.Event{Slot: new(j.Job)})
	n.w.soon(n.schedule)
	return j
}

func (n *nomad) schedule() {
	if n.down+n.stalled > 0 {
		return
	}
	for _, j := range inOrder(n.jobs) {
		if !j.wanted {
			continue
		}
		host, ok := pick(n.w, slices.DeleteFunc(slices.Clone(n.w.nodes), func(host *node) bool { return !host.hasRoom() }))
		if j.blocked = !ok; !ok {
			continue
		}
		a := &allocation{node: host, Allocation: cause.Allocation{
			ID: n.w.name("alloc"), JobID: j.ID, NodeID: host.record.ID, DesiredStatus: "run", ClientStatus: "pending",
			CreateTime: n.w.now.UnixNano(),
		}}
		j.wanted, j.allocs, n.allocs[a.ID], host.allocs = false, append(j.allocs, a), a, append(host.allocs, a)
		n.changed(a)
	}
}

func (n *nomad) changed(a *allocation) {
	a.ModifyIndex, a.ModifyTime = n.write(), n.w.now.UnixNano()
	n.publish(edge.Event{Allocation: new(a.Allocation)})
	if j := n.jobs[a.JobID]; j != nil {
		j.Over = j.stopped || !j.wanted && !slices.ContainsFunc(j.allocs, func(a *allocation) bool { return a.Live() })
		j.ModifyIndex = a.ModifyIndex
	}
	n.w.soon(a.node.sync)
	if !a.Live() {
		n.w.soon(n.schedule)
	}
}

func (n *nomad) stopAllocation(a *allocation, truth verdict.Reason, migrate bool) {
	if !a.Live() {
		return
	}
	a.truth, a.DesiredStatus = truth, "stop"
	if truth == verdict.Preempted {
		a.DesiredStatus = "evict"
	}
	a.DesiredTransition = cause.Transition{Migrate: migrate, Reschedule: migrate && truth == verdict.Stopped && !n.old}
	if j := n.jobs[a.JobID]; j != nil && !j.stopped && migrate && n.old {
		j.wanted = true
	}
	n.changed(a)
}

func (n *nomad) deregister(id string, purge bool) {
	j := n.jobs[id]
	if j == nil {
		return
	}
	j.stopped, j.wanted, j.Over, j.ModifyIndex = true, false, true, n.write()
	for _, a := range j.allocs {
		n.stopAllocation(a, verdict.Stopped, false)
	}
	if purge {
		delete(n.jobs, id)
	}
	n.publish(edge.Event{Reread: id})
}

func (n *nomad) nodeChanged(host *node) {
	host.record.ModifyIndex = n.write()
	n.publish(edge.Event{Node: new(host.record)})
	n.w.soon(n.schedule)
}

func (n *nomad) setEligibility(host *node, eligibility string) {
	host.record.SchedulingEligibility = eligibility
	n.nodeChanged(host)
}

func (n *nomad) setDrain(host *node, status string) {
	drain := cause.Drain{StartedAt: n.w.now.Truncate(time.Second), UpdatedAt: n.w.now.Truncate(time.Second), Status: status}
	if status != "draining" {
		drain.StartedAt = host.record.LastDrain.StartedAt
	}
	host.record.LastDrain = &drain
	n.nodeChanged(host)
}

func (n *nomad) list() fleet.Listing {
	listing := fleet.Listing{Definitions: inOrder(n.definitions), Losses: inOrder(n.losses)}
	for _, j := range inOrder(n.jobs) {
		listing.Jobs = append(listing.Jobs, j.Job)
	}
	for _, host := range n.w.nodes {
		listing.Nodes = append(listing.Nodes, host.record)
		for _, a := range host.allocs {
			if !a.Finished() {
				listing.Allocations = append(listing.Allocations, a.Allocation)
			}
		}
	}
	return listing
}

func (n *nomad) readSlot(id string) (reading fleet.SlotReading) {
	j := n.jobs[id]
	if j == nil {
		return reading
	}
	reading.Job = new(j.Job)
	for _, a := range j.allocs {
		reading.Allocations, reading.Nodes = append(reading.Allocations, a.Allocation), append(reading.Nodes, a.node.record)
	}
	if j.blocked && len(j.allocs) == 0 {
		reading.Unplaced, reading.LacksRoom = "memory exhausted", true
	}
	return reading
}

func (n *nomad) definition(environment int) *fleet.Definition {
	if definition, ok := n.definitions[environment]; ok {
		return &definition
	}
	return nil
}
