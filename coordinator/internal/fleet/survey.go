package fleet

import (
	"slices"
	"time"

	"nereus/coordinator/internal/cause"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

// survey gathers the facts about a slot, with what is needed to act on its plan.
type survey struct {
	slotFacts
	live     []*task
	occupant *task
	// spent says that a runner has ended in it for good.
	spent bool
	// unverified says that a driver reports a task whose allocation Nomad has not shown.
	unverified bool
	inGrace    bool
	// uncounted says that it is an earlier instance's, on a node that has not linked to this one.
	uncounted bool
	unwanted  verdict.Verdict
	// failure is how its runner failed before anyone could claim it.
	failure   *verdict.Verdict
	nodeFault bool
}

var ownFailures = []verdict.Reason{verdict.StartFailed, verdict.Failed, verdict.OOMKilled, verdict.Completed}

func (f *Fleet) survey(s *slot) survey {
	var v survey
	v.Placed, v.Blocked = len(s.allocs) > 0, s.unplaced != ""
	for _, id := range f.tasksByJob.ids(s.id) {
		f.surveyTask(&v, f.tasks[id])
	}
	for i := range s.allocs {
		f.surveyAllocation(&v, s, &s.allocs[i])
	}
	// Lists leave out finished allocations, so only a read shows what became of another instance's slot.
	if !v.Placed && s.origin != dispatchedHere && s.lastRead == 0 {
		v.Hidden = true
	}
	if v.occupant != nil {
		s.vacantSince = f.now
		f.surveyOccupant(&v, s)
	} else {
		if s.occupant != nil {
			s.vacantSince = f.now
		}
		v.Overdue = f.due(s, s.vacantSince.Add(f.settings.PlacementTimeout))
		v.Ending = v.Placed && !slices.ContainsFunc(s.allocs, allocation.Live)
	}
	v.Ending = (v.Ending || s.gone || s.job != nil && s.job.Over) && s.dismissed == nil
	v.Deleted, v.Draining = f.orphaned(s), f.drainingNode(s) != nil
	if why := f.unwanted(s, v); why != nil {
		v.Unwanted, v.unwanted = why.Reason, *why
	}
	return v
}

func (f *Fleet) surveyTask(v *survey, t *task) {
	placement := f.placementOf(t.Task, t.driver)
	if placement == contradicted || !t.Runner {
		return
	}
	v.unverified = v.unverified || placement == unverified && !t.Settled
	if !t.ended() {
		v.live = append(v.live, t)
		if standing := t.standing(); standing > v.Occupant {
			v.Occupant, v.occupant, v.Verified = standing, t, placement == verified
		}
		return
	}
	if t.loss != nil {
		v.Held = v.Held || t.loss.owed && !t.loss.closed
	} else {
		v.Held = v.Held || !t.Settled && !t.driver.expired
	}
	ending := f.merged(t).Verdict
	if placement == verified && ending.Reason != verdict.Restarted && (t.Settled || t.loss != nil || t.driver.expired) {
		v.spent = true
	}
	if placement == verified && t.Lease == nil && slices.Contains(ownFailures, ending.Reason) {
		v.failure, v.nodeFault = ending, t.NodeFault
	}
}

func (t *task) standing() occupant {
	switch {
	case t.State == link.Claimed:
		return claimedRunner
	case t.handover == granting:
		return reservedRunner
	case t.State == link.Idle:
		return idleRunner
	default:
		return startingRunner
	}
}

func (f *Fleet) surveyAllocation(v *survey, s *slot, alloc *allocation) {
	if alloc.placed.After(s.vacantSince) {
		s.vacantSince = alloc.placed
	}
	if alloc.Finished() {
		if why, ok := cause.OfFailedStart(alloc.Allocation, TaskName); ok && v.failure == nil {
			v.failure = &why
		}
		return
	}
	host := f.driverOf(alloc.NodeID)
	if host == nil {
		host = &driver{since: f.started}
	}
	if host.linked {
		return
	}
	unheard := host.peer.DriverID == "" && s.origin != dispatchedHere
	if !f.due(s, f.graceEnd(host)) {
		v.inGrace, v.Hidden, v.uncounted = true, v.Hidden || unheard, v.uncounted || unheard
	} else if unheard && f.listed {
		f.loseUnreported(s, alloc, host)
		v.Held = v.Held || f.HoldsLoss(alloc.RunnerID(TaskName))
	}
	if v.occupant == nil {
		v.Reach = f.reachAfter(s, latest(host.since, alloc.placed))
	}
}

func (f *Fleet) surveyOccupant(v *survey, s *slot) {
	t := v.occupant
	if !t.linked() {
		v.inGrace, v.Reach = true, f.reachAfter(s, t.driver.since)
	}
	v.Verified = v.Verified && s.job != nil
	v.Paused = t.driver.report.ClaimProblem != "" || t.busy || !f.due(s, t.notBefore)
	if alloc := s.allocation(t.AllocID); alloc != nil {
		v.Ending = !alloc.Live()
	}
}

func (f *Fleet) reachAfter(s *slot, unlinked time.Time) reach {
	if f.due(s, unlinked.Add(f.settings.linkPatience())) {
		return away
	}
	return brieflyAway
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

func earliest(a, b time.Time) time.Time {
	if a.Before(b) {
		return a
	}
	return b
}

// orphaned reports whether the slot has outlived its environment, perhaps into a new one of the same id. The absence of
// an environment counts only if it was learnt after the slot; otherwise the environment is read again.
func (f *Fleet) orphaned(s *slot) bool {
	p := s.pool
	switch {
	case s.job == nil || s.gone:
		return false
	case p.definition != nil:
		return s.job.CreateIndex < p.definition.CreateIndex
	case p.learnt < s.firstSeen:
		p.doubted = max(p.doubted, s.firstSeen)
		f.agenda.add(p)
		return false
	default:
		return true
	}
}

// unwanted returns the verdict for a runner that must not be offered, now or later.
func (f *Fleet) unwanted(s *slot, v survey) *verdict.Verdict {
	definition := s.pool.definition
	switch {
	case s.dismissed != nil:
		return s.dismissed
	case s.origin == foreign:
		return new(f.because(verdict.Surplus, "its slot was not dispatched by the coordinator"))
	case v.spent || len(s.allocs) > 1:
		return new(f.because(verdict.Surplus, "Nomad started it in a slot that has had its runner"))
	case definition != nil && definition.Halted != "":
		return new(f.because(verdict.Surplus, definition.Halted))
	case definition != nil && s.job != nil && s.job.Revision != definition.Revision:
		return f.outdated(s)
	}
	if n := f.drainingNode(s); n != nil {
		return new(f.because(verdict.Drained, "it was idle on a draining node").With(n.DrainEvidence()))
	}
	return nil
}

// drainingNode returns the node on which the slot was placed, if that drains.
func (f *Fleet) drainingNode(s *slot) *node {
	if len(s.allocs) > 0 {
		if n := f.nodes[s.allocs[0].NodeID]; n != nil && n.Draining() {
			return n
		}
	}
	return nil
}

// outdated judges a slot of another revision. If the slot is the newer of the two, the environment is read again.
func (f *Fleet) outdated(s *slot) *verdict.Verdict {
	p := s.pool
	if s.job.CreateIndex > p.definition.JobModifyIndex {
		p.doubted = max(p.doubted, s.firstSeen)
		f.agenda.add(p)
	}
	return new(f.because(verdict.Outdated, "the environment has changed"))
}
