package fleet

import (
	"cmp"
	"slices"
	"time"

	"nereus/coordinator/internal/cause"
	"nereus/shared/lifecycle"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

// survey is the facts about a slot at one moment, with what is needed to act on them. Taking one changes nothing.
type survey struct {
	slotFacts
	// validUntil is when a fact will change even without news, or zero.
	validUntil time.Time
	// vacantSince is when the slot was dispatched, placed, or last had a runner.
	vacantSince time.Time

	live     []*task
	occupant *task
	// lastEnded is the latest of its runners that have ended.
	lastEnded *task
	// sandbox is that of its latest runner.
	sandbox link.Sandbox
	// open has more than one only if Nomad has added an allocation.
	open []*openSlot
	// spent says that a runner has ended in it, and that no other is to follow.
	spent bool
	// unwanted is the whole verdict whose reason is Unwanted.
	unwanted *verdict.Verdict
	// failure is how its first runner failed before anyone could claim it, and nodeFault says that another node would not
	// have. FailedRefill is a later runner that did so.
	failure      *verdict.Verdict
	nodeFault    bool
	failedRefill *task

	// unlinked, uncounted and unseen are described at blindSpots.
	unlinked, uncounted, unseen bool
	// unreported are the allocations on nodes past their grace that may hold a runner which no driver has named.
	unreported []cause.Allocation
	// allocationMissing says that a driver reports a task whose allocation Nomad has not shown.
	allocationMissing bool
	// newerThanEnvironment says that the slot does not match what is known of its environment, which may be out of date.
	newerThanEnvironment bool
}

// startFailures are the reasons that, in a runner that was never claimed, count as a failed start.
var startFailures = []verdict.Reason{verdict.StartFailed, verdict.Failed, verdict.OOMKilled, verdict.Completed}

// failedUnused reports whether a runner's ending counts as a failed start. So does a kill right after the start, which
// would otherwise be repeated as fast as runners can be made.
func failedUnused(t *task, ending *verdict.Verdict) bool {
	killedAtOnce := ending.Reason == verdict.KilledExternally && ending.Time.Sub(t.Started) < retryDelay
	return t.Lease == nil && (killedAtOnce || slices.Contains(startFailures, ending.Reason))
}

func startFailure(ending verdict.Verdict) string {
	return "a runner failed to start: " + ending.String()
}

// reached reports whether a time has come, and else limits the survey's validity to it.
func (v *survey) reached(now, at time.Time) bool {
	if now.Before(at) && (v.validUntil.IsZero() || at.Before(v.validUntil)) {
		v.validUntil = at
	}
	return !now.Before(at)
}

func (i *Inventory) surveyOf(s *slot) survey {
	v := survey{vacantSince: s.survey.vacantSince, sandbox: s.survey.sandbox}
	v.Placed, v.Blocked = len(s.allocs) > 0, s.unplaced != ""
	for _, o := range i.runners.openByJob[s.id] {
		if placement := i.runners.placementIn(o.JobID, o.AllocID, o.driver); placement != contradicted {
			v.open, v.Open, v.Verified = append(v.open, o), true, placement == verified
			v.allocationMissing = v.allocationMissing || placement == unverified
		}
	}
	for _, id := range i.runners.tasksByJob.ids(s.id) {
		i.surveyTask(&v, i.runners.tasks[id])
	}
	for _, alloc := range s.allocs {
		i.surveyAllocation(&v, s, alloc)
	}
	// Lists leave out finished allocations, so only a read shows what became of another instance's slot.
	if !v.Placed && s.origin != dispatchedHere && s.lastRead == 0 {
		v.MayHideRunner, v.unseen = true, s.predatesList
	}
	v.MayHideRunner = v.MayHideRunner || i.mayHaveBeenAdmitted(&v, s)
	if v.occupant != nil || s.survey.occupant != nil || v.Open != s.survey.Open {
		v.vacantSince = i.now
	}
	if t := cmp.Or(v.occupant, v.lastEnded); t != nil {
		v.sandbox = cmp.Or(t.Sandbox, link.Docker)
	}
	if v.occupant != nil {
		i.surveyOccupant(&v, s)
	} else {
		i.surveyVacancy(&v, s)
	}
	v.Verified = v.Verified && s.job != nil
	v.Ending = (v.Ending || s.gone || s.job != nil && s.job.Over) && s.dismissed == nil
	v.Draining = i.drainingNode(s) != nil
	surveyEnvironment(&v, s)
	if v.unwanted = i.whyUnwanted(s, &v); v.unwanted != nil {
		v.Unwanted = v.unwanted.Reason
	}
	return v
}

// admissionPatience is how long after the start of a term the runners that its predecessor admits have all been reported.
// That one may believe in its lead for up to 15 s more, and a link on which a report takes 10 s has ended.
const admissionPatience = 25 * time.Second

// mayHaveBeenAdmitted reports whether an earlier leader may have admitted a runner of which this one has yet to hear.
func (i *Inventory) mayHaveBeenAdmitted(v *survey, s *slot) bool {
	switch reported := i.lead.began.Add(admissionPatience); {
	case !i.lead.locked() || s.dispatchedIn(i.lead.term) || s.origin == foreign || v.occupant != nil || v.Open || v.spent:
		return false
	case v.Placed:
		return slices.ContainsFunc(s.allocs, allocationRecord.Live) && !v.reached(i.now, reported)
	case i.runners.hadPeersSince(i.lead.began):
		return s.readAt.Before(reported)
	default:
		return s.lastRead < i.lead.beganAt
	}
}

func (i *Inventory) surveyTask(v *survey, t *task) {
	placement := i.runners.placementOf(t.Task, t.driver)
	if placement == contradicted || !t.Runner {
		return
	}
	v.allocationMissing = v.allocationMissing || placement == unverified && !t.Settled
	if !t.ended() {
		v.live = append(v.live, t)
		if standing := t.asOccupant(); standing > v.Occupant {
			v.Occupant, v.occupant, v.Verified = standing, t, placement == verified
		}
		return
	}
	final := t.loss != nil || t.Settled || t.driver.pastGrace
	v.VerdictUnstored = v.VerdictUnstored || !final || t.hasOpenLoss() && t.loss.mustLast
	if placement != verified {
		return
	}
	if v.lastEnded == nil || !t.Created.Before(v.lastEnded.Created) {
		v.lastEnded = t
	}
	ended := i.runners.merged(t)
	v.spent = v.spent || final && (endsSlotForGood(ended) || !v.Open && ended.Verdict.Reason != verdict.Restarted)
	switch {
	case !failedUnused(t, ended.Verdict):
	case t.refill:
		v.failedRefill = t
	default:
		v.failure, v.nodeFault = ended.Verdict, t.NodeFault
	}
}

// surveyVacancy is for a slot in which no runner is known to live.
func (i *Inventory) surveyVacancy(v *survey, s *slot) {
	v.Ending = v.Placed && !slices.ContainsFunc(s.allocs, allocationRecord.Live)
	if v.Open && !v.open[0].driver.linked {
		v.Reach = i.reachAfter(v, v.open[0].driver.since)
	}
	switch {
	case !v.Open || !v.open[0].hadRunner:
		v.Overdue = v.reached(i.now, v.vacantSince.Add(i.settings.PlacementTimeout))
	case v.open[0].filling:
		v.Occupant, v.Refill = startingRunner, true
	default:
		o := v.open[0]
		// An ending that closes the slot is reported before the closing is.
		v.Vacant = v.lastEnded == nil || lifecycle.Vacant(o.Slot, v.lastEnded.Task)
		packing := v.lastEnded != nil && lifecycle.AwaitsPacking(v.lastEnded.Task)
		v.Paused = o.busy || packing || !v.reached(i.now, latest(o.notBefore, s.stock.setbacks[o.driver.id].until))
		v.Unfit = o.driver.report.Problem != "" || o.driver.report.ClaimProblem != ""
		n := i.nodeOf(s)
		v.Needless = v.reached(i.now, v.vacantSince.Add(i.settings.ShrinkAfter)) || n != nil && n.Ineligible()
	}
}

func (t *task) asOccupant() occupant {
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

func (i *Inventory) surveyAllocation(v *survey, s *slot, alloc allocationRecord) {
	v.vacantSince = latest(v.vacantSince, alloc.firstSeen)
	host := i.runners.hostOf(alloc.NodeID)
	if alloc.Finished() {
		if why, ok := cause.OfFailedStart(alloc.Allocation, TaskName); ok && v.failure == nil {
			v.failure = &why
		}
		// The driver may yet report a stop that only this allocation explains, as when its node is drained and then rebooted.
		v.VerdictUnstored = v.VerdictUnstored || !host.linked && !v.spent && !v.reached(i.now, i.runners.graceEnd(host))
		return
	}
	if host.linked {
		return
	}
	// Another instance may have handed out the slot's runner, and only the node's driver could say so.
	neverReported := host.forgotten || host.peer.DriverID == "" && s.origin != dispatchedHere
	mayHide := neverReported || i.runners.othersMayHaveUsed(host)
	switch id := presumedRunner(s.environment.id, alloc.Allocation); {
	case !v.reached(i.now, i.runners.graceEnd(host)):
		v.unlinked, v.MayHideRunner, v.unseen = true, v.MayHideRunner || mayHide, v.unseen || neverReported
		v.uncounted = v.uncounted || neverReported && !i.runners.lostRunnerIn(alloc.ID)
	case !mayHide || id == "" || i.runners.tasks[id] != nil || i.runners.lostRunnerIn(alloc.ID):
	case !slices.ContainsFunc(v.live, func(t *task) bool { return t.AllocID == alloc.ID }):
		// It stays a blind spot until its loss is known, for which a follower must wait.
		v.unreported, v.VerdictUnstored, v.unlinked = append(v.unreported, alloc.Allocation), true, true
	}
	if v.occupant == nil {
		v.Reach = i.reachAfter(v, latest(host.since, alloc.firstSeen))
	}
}

func (i *Inventory) surveyOccupant(v *survey, s *slot) {
	t := v.occupant
	if !t.linked() {
		v.unlinked, v.Reach = true, i.reachAfter(v, t.driver.since)
	}
	v.Refill, v.Unadmitted = t.refill, s.term > TermWithoutLock && !t.admitted()
	v.Paused = t.driver.report.ClaimProblem != "" || t.busy || !v.reached(i.now, t.notBefore)
	if alloc := s.allocation(t.AllocID); alloc != nil {
		v.Ending = !alloc.Live()
	}
}

func (i *Inventory) reachAfter(v *survey, unlinked time.Time) reach {
	if v.reached(i.now, unlinked.Add(i.settings.linkPatience())) {
		return away
	}
	return brieflyAway
}

// surveyEnvironment finds whether the slot has outlived its environment, perhaps into a new one of the same id. The
// absence of an environment counts only if it was learnt after the slot.
func surveyEnvironment(v *survey, s *slot) {
	switch e := s.environment; {
	case s.job == nil || s.gone:
	case e.definition != nil:
		v.Deleted = s.job.CreateIndex < e.definition.CreateIndex
		v.newerThanEnvironment = s.job.Revision != e.definition.Revision && s.job.CreateIndex > e.definition.JobModifyIndex
	case e.learnt < s.firstLearnt:
		v.newerThanEnvironment = true
	default:
		v.Deleted = true
	}
}

// whyUnwanted returns the verdict for a runner that must not be offered, now or later.
func (i *Inventory) whyUnwanted(s *slot, v *survey) *verdict.Verdict {
	switch definition, draining := s.environment.definition, i.drainingNode(s); {
	case s.dismissed != nil:
		return s.dismissed
	case s.origin == foreign:
		return new(i.because(verdict.Surplus, "its slot was not dispatched by the coordinator"))
	case v.spent || len(s.allocs) > 1:
		return new(i.because(verdict.Surplus, "Nomad started it in a slot that has had its runner"))
	case definition != nil && definition.Halted != "":
		return new(i.because(verdict.Surplus, definition.Halted))
	case definition != nil && s.job != nil && s.job.Revision != definition.Revision:
		return new(i.because(verdict.Outdated, "the environment has changed"))
	case draining != nil:
		return new(i.because(verdict.Drained, "it was idle on a draining node").With(draining.DrainEvidence()))
	case s.surplus != nil && s.surplus == v.occupant:
		return new(i.because(verdict.Surplus, surplusFact))
	default:
		return nil
	}
}

const surplusFact = "the pool had more idle runners than its size"

// nodeOf returns the node on which the slot was placed, if that is known.
func (i *Inventory) nodeOf(s *slot) *nodeRecord {
	if len(s.allocs) == 0 {
		return nil
	}
	return i.nomad.nodes[s.allocs[0].NodeID]
}

// drainingNode returns the slot's node if that drains.
func (i *Inventory) drainingNode(s *slot) *nodeRecord {
	if n := i.nodeOf(s); n != nil && n.Draining() {
		return n
	}
	return nil
}
