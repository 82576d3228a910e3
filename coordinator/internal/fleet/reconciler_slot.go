package fleet

import (
	"fmt"
	"strings"
	"time"

	"nereus/shared/link"
	"nereus/shared/verdict"
)

// stopPatience is how long Nomad's client gets to stop the runner of a slot that Nomad no longer has.
const stopPatience = 10 * time.Second

// slotProgress is what the reconciler remembers of a slot between reviews.
type slotProgress struct {
	// phase is the one that it had at the last review.
	phase phase
	// failureCounted says that its failed start has been held against its pool.
	failureCounted bool
	// goneSince is when a review first found that Nomad no longer has it.
	goneSince time.Time
	purging   pacer
	// purgeAsked says that a purge may land at any time.
	purgeAsked bool
	// proposing paces the writes of losses that hold only once they are stored.
	proposing pacer
}

func (r *Reconciler) reconcileSlot(id string) {
	s := r.inventory.slots[id]
	if s == nil {
		delete(r.slots, id)
		return
	}
	progress := r.slots[id]
	if progress == nil {
		progress = &slotProgress{}
		r.slots[id] = progress
	}
	r.dismissIfForgotten(s, progress)
	if !r.nomad.listed {
		return
	}
	r.loseRunnersIn(s, progress)
	r.admit(s)
	r.judgeStart(s, progress)
	progress.phase = s.phase
	r.shareRoom(s)

	plan := planSlot(s.survey.slotFacts)
	for _, t := range s.survey.live {
		switch {
		case !t.linked():
		case plan.End:
			r.runners.ask(t, link.End{RunnerID: t.ID, Verdict: r.because(verdict.Released, DeletedFact)})
		case plan.Retire && t.State != link.Claimed:
			r.runners.ask(t, link.Retire{RunnerID: t.ID, Verdict: *s.survey.unwanted})
		}
	}
	if plan.Close || plan.Purge {
		r.inventory.dismiss(s, verdict.Surplus, "its slot was given up before it was ready")
	}
	for _, o := range s.survey.open {
		if plan.Close && o.driver.linked {
			r.runners.askSlot(o, link.CloseSlot{AllocID: o.AllocID})
		}
	}
	if plan.Purge {
		r.attempt(slotSubject(id), &progress.purging, Purge{id})
		s.purgeUnderWay, progress.purgeAsked = progress.purging.busy, true
	}
}

// dismissIfForgotten gives up waiting for Nomad's stop. After a restore a client may never hear of it, because it ignores
// a server whose indexes are behind its own.
func (r *Reconciler) dismissIfForgotten(s *slot, progress *slotProgress) {
	if r.hasLasted(slotSubject(s.id), s.gone, &progress.goneSince, stopPatience) {
		r.inventory.dismiss(s, verdict.Stopped, "Nomad no longer has its slot")
	}
}

// judgeStart tells the pool how the start of a slot's first runner went, which steers its back-off and what it shows as its problem.
func (r *Reconciler) judgeStart(s *slot, progress *slotProgress) {
	definition, found := s.environment.definition, &s.survey
	if definition == nil || s.job == nil || s.job.Revision != definition.Revision || s.dismissed != nil {
		return
	}
	switch p := r.ensurePool(s.environment.id); {
	case found.failure != nil && !progress.failureCounted:
		progress.failureCounted = true
		p.trouble.noteFailure(r.now, startFailure(*found.failure), found.nodeFault)
	case s.phase == idle && progress.phase == starting && !found.Refill:
		p.trouble.failure, p.trouble.failures = "", 0
		p.startTook = r.now.Sub(s.firstSeen)
	case s.phase == blocked:
		p.trouble.unplaced = unplacedFact(s)
	case found.Overdue && !found.Blocked && !found.MayHideRunner:
		p.trouble.unplaced = fmt.Sprintf("Nomad started no runner in slot %s within %s", s.id, r.settings.PlacementTimeout)
	case found.Placed && (progress.phase == pending || progress.phase == blocked):
		p.trouble.unplaced = ""
	default:
		return
	}
	r.agenda.add(poolSubject(s.environment.id))
}

func unplacedFact(s *slot) string {
	fact := "Nomad cannot place a runner: " + s.unplaced
	if strings.Contains(s.unplaced, link.UnlinkedAttribute) {
		fact += "; that constraint keeps slots off a node whose link is down"
	}
	return fact
}

// Purged takes the outcome of Purge.
func (r *Reconciler) Purged(action Purge, err error) {
	progress, s := r.slots[action.Slot], r.nomad.slots[action.Slot]
	if progress == nil || s == nil {
		return
	}
	r.finish(slotSubject(s.id), &progress.purging, err)
	if s.purgeUnderWay = false; err == nil {
		s.gone, s.learnt = true, r.nomad.Mark()
	}
}
