package fleet

import (
	"nereus/shared/link"
	"nereus/shared/verdict"
)

// Nomad cannot refuse the write of a leader that has been replaced, so a purge may land at any later time. That is harmless
// for a slot that its driver has closed. But a leader also purges slots that no driver has reported, such as one that finds
// no room, and a runner may yet start in those. So no coordinator offers a runner until its slot is admitted, and only the
// term that dispatched a slot admits it: no other can know that no purge is on its way.

// admit lets a slot of this term into its pool, and gives up one that an earlier term has left outside.
func (r *Reconciler) admit(s *slot) {
	switch t := s.survey.occupant; {
	case !s.survey.Unadmitted || s.survey.useless() || !t.linked():
	case s.dispatchedIn(r.lead.term):
		r.attempt(slotSubject(s.id), &t.admitting, Ask{t.driver.id, t.ID, link.Admit{RunnerID: t.ID}})
	default:
		r.inventory.dismiss(s, verdict.Surplus, "the coordinator that dispatched its slot stopped leading before it was ready")
	}
}

func (r *Reconciler) takeAdmission(action Ask, answer link.Task, err error) {
	if err == nil {
		r.runners.TaskReported(action.DriverID, answer)
	}
	if t := r.runners.tasks[action.TaskID]; t != nil {
		if err == nil && !t.admitted() && !t.ended() {
			err = errNoEffect
		}
		r.finish(slotSubject(t.JobID), &t.admitting, err)
	}
}
