package fleet

import (
	"cmp"
	"maps"
	"slices"

	"nereus/coordinator/internal/cause"
	"nereus/shared/link"
)

// Mark is a moment in the order of what the fleet has learnt.
//
// A read of Nomad's leader overrules all that was known before it began, absence included; against later news, the
// higher Raft index wins. So a slow answer undoes nothing, and a restored snapshot, whose indexes go back, is believed.
type Mark uint64

// Mark returns the present moment. Take one before each read.
func (f *Fleet) Mark() Mark {
	f.tick++
	return f.tick
}

// news is the origin of a piece of Nomad's state.
type news struct {
	at    Mark
	event bool
}

func (n news) overrules(learnt Mark) bool { return !n.event && n.at >= learnt }

func (n news) replaces(learnt Mark, index, knownIndex uint64) bool {
	return n.overrules(learnt) || index > knownIndex
}

// Job is Nomad's record of a slot.
type Job struct {
	ID               string
	Revision, Ticket string
	// Over says that the job was stopped, or that all its allocations have ended.
	Over                     bool
	CreateIndex, ModifyIndex uint64
}

// Listing is all of Nomad's state that concerns the fleet.
type Listing struct {
	Definitions []Definition
	Jobs        []Job
	// Allocations leaves out finished ones, which pile up.
	Allocations []cause.Allocation
	Nodes       []cause.Node
	// Losses are the runners that RecordLoss stored. Those for which HoldsLoss is true may be left out.
	Losses []link.Task
}

// Listed takes a complete listing.
func (f *Fleet) Listed(began Mark, listing Listing) {
	read := news{at: began}
	for _, n := range listing.Nodes {
		f.takeNode(read, n)
	}
	// Of two slots with one ticket, the older is the true one.
	jobs := slices.SortedFunc(slices.Values(listing.Jobs), func(a, b Job) int { return cmp.Compare(a.CreateIndex, b.CreateIndex) })
	for _, job := range jobs {
		f.takeJob(read, job)
	}
	for _, alloc := range listing.Allocations {
		f.takeAllocation(read, alloc)
	}
	for _, definition := range listing.Definitions {
		f.takeDefinition(read, definition.ID, &definition)
	}
	f.noteAbsent(read)
	for _, runner := range listing.Losses {
		f.takeLoss(runner)
	}
	if !f.listed {
		f.listed, f.tickets.inherited = true, nil
		for _, id := range slices.Sorted(maps.Keys(f.slots)) {
			f.agenda.add(f.slots[id])
		}
	}
}

// noteAbsent draws the conclusions from what a listing lacks.
func (f *Fleet) noteAbsent(read news) {
	var unlisted []string
	for id, s := range f.slots {
		if s.learnt < read.at || slices.ContainsFunc(s.allocs, func(a allocation) bool { return a.missingFrom(read) }) {
			unlisted = append(unlisted, id)
		}
	}
	slices.Sort(unlisted)
	for _, id := range unlisted {
		s := f.slots[id]
		s.gone, s.doubted = s.gone || s.learnt < read.at, f.Mark()
		f.agenda.add(s)
	}
	for _, id := range slices.Sorted(maps.Keys(f.pools)) {
		p := f.pools[id]
		if p.learnt < read.at {
			f.takeDefinition(read, id, nil)
		}
		if f.agenda.add(p); p.definition == nil && p.learnt == read.at && p.empty() {
			f.agenda.remove(p)
			delete(f.pools, id)
		}
	}
	maps.DeleteFunc(f.nodes, func(id string, n *node) bool { return n.learnt < read.at && len(f.slotsByNode[id]) == 0 })
	f.forgetDrivers()
}

// JobChanged takes an event about a slot.
func (f *Fleet) JobChanged(job Job) { f.takeJob(news{f.Mark(), true}, job) }

// AllocationChanged takes an event about an allocation.
func (f *Fleet) AllocationChanged(a cause.Allocation) { f.takeAllocation(news{f.Mark(), true}, a) }

// NodeChanged takes an event about a node.
func (f *Fleet) NodeChanged(n cause.Node) { f.takeNode(news{f.Mark(), true}, n) }

// Doubt has a job read again. It serves events that do not tell a purge from a stop.
func (f *Fleet) Doubt(job string) {
	environment, isSlot, ok := ParseJobID(job)
	switch s := f.slots[job]; {
	case ok && !isSlot:
		p := f.pool(environment)
		p.doubted = f.Mark()
		f.agenda.add(p)
	case s != nil:
		s.doubted = f.Mark()
		f.agenda.add(s)
	}
}

// SlotReading is Nomad's state of one slot.
type SlotReading struct {
	Job         *Job // nil if there is none
	Allocations []cause.Allocation
	Nodes       []cause.Node
	// Unplaced is why the scheduler gave it no allocation.
	Unplaced string
}

// SlotRead takes the outcome of ReadSlot.
func (f *Fleet) SlotRead(action ReadSlot, reading SlotReading, err error) {
	s := f.slots[action.Slot]
	if s == nil {
		return
	}
	if f.finish(s, &s.reading, err); err != nil {
		return
	}
	read := news{at: action.Began}
	s.lastRead, s.readAt, s.unplaced = action.Began, f.now, reading.Unplaced
	s.reads++
	if reading.Job != nil {
		f.takeJob(read, *reading.Job)
	} else if read.overrules(s.learnt) {
		s.gone = true
	}
	for _, n := range reading.Nodes {
		f.takeNode(read, n)
	}
	for _, alloc := range reading.Allocations {
		f.takeAllocation(read, alloc)
	}
	for i := range s.allocs {
		if a := &s.allocs[i]; a.missingFrom(read) {
			a.DesiredStatus, a.ClientStatus = "stop", "complete" // collected, or forgotten in a restore
		}
	}
}

// EnvironmentRead takes the outcome of ReadEnvironment; the definition is nil if Nomad has none.
func (f *Fleet) EnvironmentRead(action ReadEnvironment, definition *Definition, err error) {
	p := f.pool(action.Environment)
	if f.finish(p, &p.reading, err); err == nil {
		f.Defined(action.Began, action.Environment, definition)
	}
}

// Defined takes a read of an environment, or with a fresh mark, what a write has just made of it.
func (f *Fleet) Defined(began Mark, environment int, definition *Definition) {
	f.takeDefinition(news{at: began}, environment, definition)
}

func (f *Fleet) takeDefinition(n news, environment int, definition *Definition) {
	p := f.pool(environment)
	if !n.overrules(p.learnt) {
		return
	}
	before := p.definition
	p.definition, p.learnt = definition, n.at
	f.agenda.add(p)
	if before != nil && definition != nil && before.JobModifyIndex == definition.JobModifyIndex {
		return
	}
	p.trouble, p.boost = trouble{}, boost{}
	for _, id := range slices.Sorted(maps.Keys(p.slots)) {
		f.agenda.add(p.slots[id])
	}
}

func (f *Fleet) takeJob(n news, job Job) {
	s := f.slot(job.ID, n.at)
	if s == nil {
		return
	}
	if s.origin == unexamined {
		f.admit(s, job.Ticket)
	}
	if s.job == nil || n.replaces(s.learnt, job.ModifyIndex, s.job.ModifyIndex) {
		if s.job == nil || *s.job != job || s.gone {
			f.agenda.add(s)
		}
		s.job, s.gone = &job, s.gone && !n.overrules(s.learnt)
	}
	s.learnt = max(s.learnt, n.at)
}

func (f *Fleet) takeAllocation(n news, alloc cause.Allocation) {
	if f.slots[alloc.JobID] == nil && !alloc.Live() {
		return // the last news of a purged slot
	}
	s := f.slot(alloc.JobID, n.at)
	if s == nil {
		return
	}
	known := s.allocation(alloc.ID)
	if known == nil {
		s.allocs = append(s.allocs, allocation{placed: f.now})
		known = &s.allocs[len(s.allocs)-1]
		f.slotsByNode.add(alloc.NodeID, s.id)
	}
	if n.replaces(known.learnt, alloc.ModifyIndex, known.ModifyIndex) && alloc.ModifyIndex != known.ModifyIndex {
		known.Allocation = alloc
		f.reviewSlotAndTasks(s)
	}
	known.learnt = max(known.learnt, n.at)
}

func (f *Fleet) takeNode(n news, update cause.Node) {
	known := f.nodes[update.ID]
	if known == nil {
		known = &node{}
		f.nodes[update.ID] = known
	}
	if n.replaces(known.learnt, update.ModifyIndex, known.ModifyIndex) && update.ModifyIndex != known.ModifyIndex {
		if update.Drivers.Nereus.Healthy && !known.Drivers.Nereus.Healthy {
			f.retryBlocked()
		}
		known.Node, known.driverID = update, cmp.Or(update.DriverID(), known.driverID)
		if known.driverID != "" {
			d := f.driver(known.driverID)
			d.nodeID = update.ID
			f.agenda.add(d)
		}
		f.reviewNode(update.ID)
	}
	known.learnt = max(known.learnt, n.at)
}

func (f *Fleet) reviewNode(id string) {
	for _, slotID := range f.slotsByNode.ids(id) {
		f.reviewSlotAndTasks(f.slots[slotID])
	}
}

func (f *Fleet) reviewSlotAndTasks(s *slot) {
	f.agenda.add(s)
	for _, id := range f.tasksByJob.ids(s.id) {
		f.agenda.add(f.tasks[id])
	}
}
