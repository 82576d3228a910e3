package fleet

import (
	"container/list"
	"fmt"
	"slices"
	"time"

	"nereus/coordinator/internal/cause"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

type slot struct {
	agendaEntry
	id   string
	pool *pool

	job  *Job
	gone bool // Nomad has no such job
	// goneSince is when a review first found it gone.
	goneSince time.Time
	learnt    Mark
	origin    origin
	allocs    []allocation
	// unplaced is why the scheduler found no room for it.
	unplaced string

	firstSeen Mark
	created   time.Time
	// vacantSince is when it was dispatched, placed, or last had a runner.
	vacantSince       time.Time
	doubted, lastRead Mark
	readAt            time.Time
	reads             int
	reading, purging  effort

	// dismissed is set once this instance has decided to end the slot, which it then never offers again.
	dismissed *verdict.Verdict
	// judged says that its start has been counted as a success or a failure.
	judged bool

	// What its last review put in the pool's books.
	phase           phase
	element         *list.Element
	occupant        *task
	inGrace, hidden bool
	uncounted       bool
}

type allocation struct {
	cause.Allocation
	learnt Mark
	placed time.Time
}

func (a allocation) missingFrom(read news) bool { return a.learnt < read.at && !a.Finished() }

// slot returns the slot of that id, which it makes if need be, or nil if the id is not a slot's.
func (f *Fleet) slot(id string, at Mark) *slot {
	if s := f.slots[id]; s != nil {
		return s
	}
	environment, isSlot, ok := ParseJobID(id)
	if !ok || !isSlot {
		return nil
	}
	s := &slot{
		agendaEntry: agendaEntry{rank: slotRank}, id: id, pool: f.pool(environment),
		learnt: at, firstSeen: at, created: f.now, vacantSince: f.now, readAt: f.now,
	}
	f.slots[id], s.pool.slots[id] = s, s
	f.agenda.add(s)
	return s
}

func (f *Fleet) dropSlot(s *slot) {
	f.enter(s, leaving)
	f.setAway(s, false, false, false)
	for _, alloc := range s.allocs {
		f.slotsByNode.remove(alloc.NodeID, s.id)
	}
	for _, id := range f.tasksByJob.ids(s.id) {
		if t := f.tasks[id]; !t.routine() && s.allocation(t.AllocID) != nil {
			t.purged = new(s.allocation(t.AllocID).Allocation)
		}
	}
	f.agenda.remove(s)
	delete(f.slots, s.id)
	delete(s.pool.slots, s.id)
}

func (s *slot) allocation(id string) *allocation {
	if s == nil {
		return nil
	}
	if i := slices.IndexFunc(s.allocs, func(a allocation) bool { return a.ID == id }); i >= 0 {
		return &s.allocs[i]
	}
	return nil
}

func (s *slot) review(f *Fleet) {
	f.dismissIfForgotten(s)
	survey := f.survey(s)
	if s.gone && survey.Occupant == nobody {
		f.dropSlot(s)
		return
	}
	s.occupant = survey.occupant
	f.setAway(s, survey.inGrace, survey.Hidden, survey.uncounted)
	if !f.listed {
		if survey.Occupant == claimedRunner {
			f.enter(s, used)
		} else {
			f.enter(s, leaving)
		}
		return
	}
	f.readIfLacking(s, survey)
	plan := planSlot(survey.slotFacts)
	f.judgeStart(s, survey, plan)
	f.enter(s, plan.Phase)
	for _, t := range survey.live {
		switch {
		case !t.linked():
		case plan.End:
			f.ask(t, link.End{RunnerID: t.ID, Verdict: f.because(verdict.Released, DeletedFact)})
		case plan.Retire && t.State != link.Claimed:
			f.ask(t, link.Retire{RunnerID: t.ID, Verdict: survey.unwanted})
		}
	}
	if plan.Purge {
		f.dismiss(s, "its slot was given up before it was ready")
		f.attempt(s, &s.purging, Purge{s.id})
	}
}

func (f *Fleet) because(reason verdict.Reason, fact string) verdict.Verdict {
	return verdict.New(reason, verdict.FromCoordinator, f.now, fact)
}

func (f *Fleet) dismiss(s *slot, fact string) {
	if s.dismissed == nil {
		s.dismissed = new(f.because(verdict.Surplus, fact))
		f.enter(s, leaving)
		f.agenda.add(s)
	}
}

// dismissIfForgotten gives up waiting for Nomad's stop. After a restore a client may never hear of it, because it ignores
// a server whose indexes are behind its own.
func (f *Fleet) dismissIfForgotten(s *slot) {
	switch {
	case !s.gone:
		s.goneSince = time.Time{}
		return
	case s.goneSince.IsZero():
		s.goneSince = f.now
	}
	if s.dismissed == nil && f.due(s, s.goneSince.Add(stopPatience)) {
		s.dismissed = new(f.because(verdict.Stopped, "Nomad no longer has its slot"))
	}
}

// readIfLacking asks Nomad for what its events should have brought, ever more rarely.
func (f *Fleet) readIfLacking(s *slot, survey survey) {
	if s.gone || s.purging.busy || s.reading.busy {
		return
	}
	lacking := s.job == nil || len(s.allocs) == 0 || survey.unverified
	if s.doubted > s.lastRead || lacking && f.due(s, s.readAt.Add(eventPatience<<min(s.reads, 4))) {
		f.attempt(s, &s.reading, ReadSlot{s.id, f.Mark()})
	}
}

// judgeStart tells the pool how the start of a runner went, which steers its back-off and what it shows as its problem.
func (f *Fleet) judgeStart(s *slot, survey survey, plan slotPlan) {
	p := s.pool
	switch {
	case p.definition == nil || s.job == nil || s.job.Revision != p.definition.Revision || s.dismissed != nil:
	case survey.failure != nil && !s.judged:
		s.judged = true
		p.trouble.noteFailure(f.now, "a runner failed to start: "+survey.failure.String(), survey.nodeFault)
	case plan.Phase == idle && s.phase == starting:
		p.trouble.failure, p.trouble.failures = "", 0
		p.startTook = f.now.Sub(s.created)
	case plan.Phase == blocked:
		p.trouble.unplaced = "Nomad cannot place a runner: " + s.unplaced
	case survey.Overdue && !survey.Blocked && !survey.Hidden:
		p.trouble.unplaced = fmt.Sprintf("Nomad started no runner in slot %s within %s", s.id, f.settings.PlacementTimeout)
	case survey.Placed && (s.phase == pending || s.phase == blocked):
		p.trouble.unplaced = ""
	}
}

// enter moves a slot to the back of its pool's list for a phase.
func (f *Fleet) enter(s *slot, next phase) {
	if s.phase == next {
		return
	}
	if s.phase != leaving {
		s.pool.members[s.phase].Remove(s.element)
	}
	if s.phase, s.element = next, nil; next != leaving {
		s.element = s.pool.members[next].PushBack(s)
	}
	f.agenda.add(s.pool)
}

func (f *Fleet) setAway(s *slot, inGrace, hidden, uncounted bool) {
	f.awaySlots += count(inGrace) - count(s.inGrace)
	s.pool.hidden += count(hidden) - count(s.hidden)
	f.uncountedSlots += count(uncounted) - count(s.uncounted)
	s.pool.uncounted += count(uncounted) - count(s.uncounted)
	s.inGrace, s.hidden, s.uncounted = inGrace, hidden, uncounted
}

func count(yes bool) int {
	if yes {
		return 1
	}
	return 0
}

// Purged takes the outcome of Purge.
func (f *Fleet) Purged(action Purge, err error) {
	if s := f.slots[action.Slot]; s != nil {
		if f.finish(s, &s.purging, err); err == nil {
			s.gone, s.learnt = true, f.Mark()
		}
	}
}
