package fleet

import (
	"cmp"
	"slices"
	"time"

	"nereus/coordinator/internal/cause"
)

// Picture is what the fleet knows of Nomad's state. It learns from lists, events and reads of single jobs, which may be
// late, repeated or out of order.
type Picture struct {
	*loop
	lastMark Mark
	// listed says that a complete list has come from Nomad.
	listed bool

	environments  map[int]*environmentRecord
	slots         map[string]*slotRecord
	nodes         map[string]*nodeRecord
	slotsByNode   index
	nodesByDriver index
	tickets       tickets
	// recoveries counts how often the driver on some node has turned healthy.
	recoveries int
}

func newPicture(l *loop) *Picture {
	return &Picture{
		loop: l, tickets: newTickets(l.settings), slotsByNode: index{}, nodesByDriver: index{},
		environments: map[int]*environmentRecord{}, slots: map[string]*slotRecord{}, nodes: map[string]*nodeRecord{},
	}
}

// HasListed is a view of whether a complete list has come from Nomad. Until then there are no pools to show.
func (p *Picture) HasListed() bool { return p.listed }

// Mark is a moment in the order in which the fleet has learnt things.
//
// A list that began at 10:00 may return after an event of 10:01, and must not undo it. Raft indexes alone cannot decide,
// since they go back when an operator restores a snapshot. So a read of Nomad's leader replaces all that was learnt
// before it began, and proves that what it lacks is gone. Against what was learnt later, the higher index wins.
type Mark uint64

// Mark returns the present moment. Take one before each read.
func (p *Picture) Mark() Mark {
	p.lastMark++
	return p.lastMark
}

// source is where a piece of Nomad's state came from: a read that began at a mark, or an event that came at one.
type source struct {
	at    Mark
	event bool
}

func (p *Picture) event() source { return source{at: p.Mark(), event: true} }

func (s source) isReadSince(learnt Mark) bool { return !s.event && s.at >= learnt }

func (s source) replaces(learnt Mark, index, knownIndex uint64) bool {
	return s.isReadSince(learnt) || index > knownIndex
}

type environmentRecord struct {
	id int
	// definition is nil if Nomad has no such environment, or has not been asked.
	definition *Definition
	slots      map[string]*slotRecord
	learnt     Mark
	// rereadAfter asks for a read that begins after this mark.
	rereadAfter Mark
	reading     pacer
}

// Job is Nomad's record of a slot.
type Job struct {
	ID               string
	Revision, Ticket string
	// Over says that the job was stopped, or that all its allocations have ended.
	Over                     bool
	CreateIndex, ModifyIndex uint64
}

type slotRecord struct {
	id          string
	environment *environmentRecord
	// job is nil while only a dispatch's answer, an allocation or a driver has named the slot.
	job *Job
	// gone says that Nomad has no such job.
	gone   bool
	origin origin
	// ticket is the one that it holds, and term the one in which that was issued.
	ticket string
	term   uint64
	// predatesList says that it was known before the first list was complete.
	predatesList bool
	allocs       []allocationRecord
	// unplaced is why the scheduler found no node for it, and lacksRoom says that some would do if they were not full.
	unplaced  string
	lacksRoom bool

	firstLearnt, learnt Mark
	firstSeen           time.Time
	// rereadAfter asks for a read that begins after this mark, and lastRead is when the last one began.
	rereadAfter, lastRead Mark
	readAt                time.Time
	reads                 int
	reading               pacer
	// purgeUnderWay spares the read that the event of this instance's own purge would cause.
	purgeUnderWay bool
}

// dispatchedIn reports whether this instance dispatched the slot in that term.
func (s *slotRecord) dispatchedIn(term uint64) bool {
	return s.origin == dispatchedHere && s.term == term
}

type allocationRecord struct {
	cause.Allocation
	learnt    Mark
	firstSeen time.Time
}

// missingFrom reports whether a read that has been taken in should have had the allocation, and did not.
func (a allocationRecord) missingFrom(read source) bool { return a.learnt < read.at && !a.Finished() }

// allocation returns nil if there is no such allocation, or no such slot.
func (s *slotRecord) allocation(id string) *allocationRecord {
	if s == nil {
		return nil
	}
	if i := slices.IndexFunc(s.allocs, func(a allocationRecord) bool { return a.ID == id }); i >= 0 {
		return &s.allocs[i]
	}
	return nil
}

type nodeRecord struct {
	cause.Node
	learnt Mark
	// driverID outlasts a restart of the driver, during which Nomad may show no fingerprint.
	driverID string
}

// definition returns nil for an environment that is not known to exist.
func (p *Picture) definition(environment int) *Definition {
	if e := p.environments[environment]; e != nil {
		return e.definition
	}
	return nil
}

// driverOn returns the id of a node's driver, or nothing if Nomad has not shown one.
func (p *Picture) driverOn(nodeID string) string {
	if n := p.nodes[nodeID]; n != nil {
		return n.driverID
	}
	return ""
}

func (p *Picture) ensureEnvironment(id int) *environmentRecord {
	e := p.environments[id]
	if e == nil {
		e = &environmentRecord{id: id, slots: map[string]*slotRecord{}}
		p.environments[id] = e
	}
	return e
}

// ensureSlot returns the slot of that id, which it makes if need be, or nil if the id is not a slot's.
func (p *Picture) ensureSlot(id string, at Mark) *slotRecord {
	if s := p.slots[id]; s != nil {
		return s
	}
	environment, isSlot, ok := ParseJobID(id)
	if !ok || !isSlot {
		return nil
	}
	s := &slotRecord{id: id, environment: p.ensureEnvironment(environment), firstLearnt: at, learnt: at, firstSeen: p.now, readAt: p.now}
	s.predatesList = !p.listed
	p.slots[id], s.environment.slots[id] = s, s
	p.agenda.add(slotSubject(id))
	return s
}

func (p *Picture) forgetSlot(s *slotRecord) {
	for _, alloc := range s.allocs {
		p.slotsByNode.remove(alloc.NodeID, s.id)
	}
	delete(p.tickets.inherited, s.ticket)
	delete(p.slots, s.id)
	delete(s.environment.slots, s.id)
}

// JobChanged takes an event about a slot.
func (p *Picture) JobChanged(job Job) { p.takeJob(p.event(), job) }

// AllocationChanged takes an event about an allocation.
func (p *Picture) AllocationChanged(a cause.Allocation) { p.takeAllocation(p.event(), a) }

// NodeChanged takes an event about a node.
func (p *Picture) NodeChanged(n cause.Node) { p.takeNode(p.event(), n) }

// Defined takes a read of an environment, or with a fresh mark, what a write has just made of it. The definition is nil
// if Nomad has none.
func (p *Picture) Defined(began Mark, environment int, definition *Definition) {
	e := p.ensureEnvironment(environment)
	if began < e.learnt {
		return
	}
	before := e.definition
	e.definition, e.learnt = definition, began
	p.agenda.add(poolSubject(environment))
	if before == nil || definition == nil || !before.sameForSlots(*definition) {
		for _, id := range sortedKeys(e.slots) {
			p.agenda.add(slotSubject(id))
		}
	}
}

func (p *Picture) takeJob(from source, job Job) {
	s := p.ensureSlot(job.ID, from.at)
	if s == nil {
		return
	}
	p.examine(s, job.Ticket)
	if s.job == nil || from.replaces(s.learnt, job.ModifyIndex, s.job.ModifyIndex) {
		if s.job == nil || *s.job != job || s.gone {
			p.agenda.add(slotSubject(s.id))
		}
		s.job, s.gone = &job, s.gone && !from.isReadSince(s.learnt)
	}
	s.learnt = max(s.learnt, from.at)
}

// examine decides by its ticket where a slot came from, and returns false if that was decided before.
func (p *Picture) examine(s *slotRecord, ticket string) bool {
	if s.origin != unexamined {
		return false
	}
	if s.origin = p.tickets.redeem(ticket); s.origin != foreign {
		s.ticket, s.term = ticket, termOf(ticket)
	}
	p.agenda.add(slotSubject(s.id))
	p.agenda.add(poolSubject(s.environment.id))
	return true
}

func (p *Picture) takeAllocation(from source, alloc cause.Allocation) {
	if p.slots[alloc.JobID] == nil && !alloc.Live() {
		return // the last news of a purged slot
	}
	s := p.ensureSlot(alloc.JobID, from.at)
	if s == nil {
		return
	}
	known := s.allocation(alloc.ID)
	if known == nil {
		s.allocs = append(s.allocs, allocationRecord{firstSeen: p.now})
		known = &s.allocs[len(s.allocs)-1]
		p.slotsByNode.add(alloc.NodeID, s.id)
	}
	if from.replaces(known.learnt, alloc.ModifyIndex, known.ModifyIndex) && alloc.ModifyIndex != known.ModifyIndex {
		known.Allocation = alloc
		p.placementChanged(s.id)
	}
	known.learnt = max(known.learnt, from.at)
}

func (p *Picture) takeNode(from source, update cause.Node) {
	known := p.nodes[update.ID]
	if known == nil {
		known = &nodeRecord{}
		p.nodes[update.ID] = known
	}
	if from.replaces(known.learnt, update.ModifyIndex, known.ModifyIndex) && update.ModifyIndex != known.ModifyIndex {
		if update.Drivers.Nereus.Healthy && !known.Drivers.Nereus.Healthy {
			p.recoveries++
			for _, id := range sortedKeys(p.environments) {
				p.agenda.add(poolSubject(id))
			}
		}
		known.Node = update
		p.setDriver(known, cmp.Or(update.DriverID(), known.driverID))
		p.nodeChanged(update.ID)
	}
	known.learnt = max(known.learnt, from.at)
}

// setDriver records which driver a node has, if any, and has both that and the one before reviewed.
func (p *Picture) setDriver(n *nodeRecord, driverID string) {
	if n.driverID != "" {
		p.nodesByDriver.remove(n.driverID, n.ID)
		p.agenda.add(driverSubject(n.driverID))
	}
	if n.driverID = driverID; driverID != "" {
		p.nodesByDriver.add(driverID, n.ID)
		p.agenda.add(driverSubject(driverID))
	}
}

func (p *Picture) nodeChanged(id string) {
	for _, slotID := range p.slotsByNode.ids(id) {
		p.placementChanged(slotID)
	}
}

func (p *Picture) placementChanged(slotID string) {
	p.agenda.add(placementSubject(slotID))
	p.agenda.add(slotSubject(slotID))
}
