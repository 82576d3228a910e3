package fleet

import "time"

// TermWithoutLock is the term of a coordinator that leads because Nomad gives it no lock, and no second may run beside it.
// It fences nothing: its slots need no admission, and a successor adopts them.
const TermWithoutLock = 1

// lead is this coordinator's hold on the right to reconcile.
type lead struct {
	// term rises with each change of leader. It is 0 on a follower.
	term uint64
	// until is how long nobody else can have taken over. After that the term may still go on, as when Nomad was away.
	until time.Time
	// began and beganAt are when the term did.
	began   time.Time
	beganAt Mark
	// unbrokenSince is when the term began, or last went on after a lapse.
	unbrokenSince time.Time
	// trouble is why the latest renewal failed.
	trouble error
}

// leads reports whether the reconciler may act.
func (l *loop) leads() bool { return l.lead.term != 0 && l.now.Before(l.lead.until) }

func (l lead) locked() bool { return l.term > TermWithoutLock }

// Lead says that this coordinator leads in a term, and that no other can before the given time. Term 0 says that it
// follows, as it does at first. A term that comes again after its time has passed has had no other in between.
func (f *Fleet) Lead(term uint64, until time.Time) {
	before, led := f.lead.term, f.leads()
	if term != before {
		f.lead, f.tickets.term = lead{term: term, began: f.now, beganAt: f.Mark()}, term
		f.forgetDecisions()
		f.termChanged()
		if before != 0 {
			f.lastHadPeers = f.now // somebody may have led meanwhile, and gone again
		}
	}
	if f.lead.until = until; term != before || !led && f.leads() {
		f.lead.unbrokenSince = f.now
		f.reviewAll()
	}
}

// Renewed takes the outcome of an attempt to keep the lead, so that a pool which gets no slots can name the cause.
func (f *Fleet) Renewed(err error) { f.lead.trouble = err }

// reviewAll has everything reviewed on which the reconciler may have to act.
func (f *Fleet) reviewAll() {
	for _, id := range sortedKeys(f.drivers) {
		f.agenda.add(driverSubject(id))
	}
	for _, job := range sortedKeys(f.tasksByJob) {
		for _, id := range f.tasksByJob.ids(job) {
			if t := f.tasks[id]; !t.Settled || t.hasOpenLoss() {
				f.agenda.add(t.subject())
			}
		}
	}
	f.reviewSlotsAndPools()
}
