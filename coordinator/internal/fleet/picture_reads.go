package fleet

import (
	"time"

	"nereus/coordinator/internal/cause"
)

// eventPatience is how long to wait for an event that should come, before asking Nomad directly.
const eventPatience = 300 * time.Millisecond

// Reread has the job of a slot or an environment read again. It serves events that do not tell a purge from a stop.
func (p *Picture) Reread(job string) {
	environment, isSlot, ok := ParseJobID(job)
	switch s := p.slots[job]; {
	case ok && !isSlot:
		p.rereadEnvironment(environment, p.Mark())
	case s != nil:
		s.rereadAfter = p.Mark()
		p.agenda.add(slotSubject(job))
	}
}

func (p *Picture) rereadEnvironment(id int, after Mark) {
	e := p.ensureEnvironment(id)
	e.rereadAfter = max(e.rereadAfter, after)
	p.agenda.add(poolSubject(id))
}

func (p *Picture) reviewEnvironment(id int) {
	if e := p.environments[id]; e != nil && e.rereadAfter > e.learnt && p.listed && !e.reading.busy {
		p.attempt(poolSubject(id), &e.reading, ReadEnvironment{id, p.Mark()})
	}
}

// EnvironmentRead takes the outcome of ReadEnvironment; the definition is nil if Nomad has none.
func (p *Picture) EnvironmentRead(action ReadEnvironment, definition *Definition, err error) {
	e := p.ensureEnvironment(action.Environment)
	if p.finish(poolSubject(e.id), &e.reading, err); err == nil {
		p.Defined(action.Began, e.id, definition)
	}
}

// readSlotIfNeeded reads a slot when that was asked for. It also reads one whose job or allocation no event has brought,
// ever more rarely. With allocationMissing, a driver has reported an allocation that the slot lacks.
func (p *Picture) readSlotIfNeeded(s *slotRecord, allocationMissing bool) {
	if !p.listed || s.gone || s.purgeUnderWay || s.reading.busy {
		return
	}
	subject, lacking := slotSubject(s.id), s.job == nil || len(s.allocs) == 0 || allocationMissing
	if s.rereadAfter > s.lastRead || lacking && p.due(subject, s.readAt.Add(eventPatience<<min(s.reads, 4))) {
		p.attempt(subject, &s.reading, ReadSlot{s.id, p.Mark()})
	}
}

// SlotReading is Nomad's state of one slot.
type SlotReading struct {
	Job         *Job // nil if there is none
	Allocations []cause.Allocation
	Nodes       []cause.Node
	// Unplaced is why the scheduler gave it no allocation, and LacksRoom says that other work is in its way.
	Unplaced  string
	LacksRoom bool
}

// SlotRead takes the outcome of ReadSlot.
func (p *Picture) SlotRead(action ReadSlot, reading SlotReading, err error) {
	s := p.slots[action.Slot]
	if s == nil {
		return
	}
	if p.finish(slotSubject(s.id), &s.reading, err); err != nil {
		return
	}
	read := source{at: action.Began}
	s.lastRead, s.readAt, s.unplaced, s.lacksRoom = action.Began, p.now, reading.Unplaced, reading.LacksRoom
	s.reads++
	if reading.Job != nil {
		p.takeJob(read, *reading.Job)
	} else if read.isReadSince(s.learnt) {
		s.gone = true
	}
	for _, n := range reading.Nodes {
		p.takeNode(read, n)
	}
	for _, alloc := range reading.Allocations {
		p.takeAllocation(read, alloc)
	}
	for i := range s.allocs {
		if a := &s.allocs[i]; a.missingFrom(read) {
			a.DesiredStatus, a.ClientStatus = "stop", "complete" // Nomad has collected it, or forgotten it in a restore
		}
	}
}
