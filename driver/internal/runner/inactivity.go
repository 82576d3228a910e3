package runner

import (
	"fmt"
	"time"

	"nereus/driver/internal/journal"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

// noteUse restarts the inactivity timeout. It fails if the runner has ended.
func (r *Runner) noteUse() error {
	if !r.Entry.Use(time.Now()) {
		return r.whyNotServed()
	}
	return nil
}

// armInactivity sets the timer to the present deadline. A use moves the deadline and leaves the timer alone, which is
// cheaper: when it fires early, it is set again.
func (r *Runner) armInactivity() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.inactivity != nil {
		r.inactivity.Stop()
	}
	if lease := r.Entry.Task().Lease; lease != nil && lease.Inactivity > 0 && r.ctx.Err() == nil {
		r.inactivity = time.AfterFunc(time.Until(lease.LastActive.Add(lease.Inactivity)), r.endIfInactive)
	}
}

// stayActive keeps the runner from being inactive until done is called. Its timeout starts anew then.
func (r *Runner) stayActive() (done func()) {
	r.busy.Add(1)
	return func() {
		r.Entry.KeepAlive(time.Now())
		r.busy.Add(-1)
	}
}

func (r *Runner) programsKeepAlive() bool {
	lease := r.Entry.Task().Lease
	return lease != nil && lease.KeepAlive == link.WhileExecuting
}

func (r *Runner) isBusy() bool {
	if !r.programsKeepAlive() {
		return r.busy.Load() > 0
	}
	_ = r.awaitRecords() // without the supervisor's word, the journal's must do
	return r.busy.Load() > 0 || r.hasRunningProgram()
}

func (r *Runner) endIfInactive() {
	if r.isBusy() {
		r.Entry.KeepAlive(time.Now())
	}
	if r.ctx.Err() != nil {
		return
	}
	now, lease := time.Now(), r.Entry.Task().Lease
	fact := fmt.Sprintf("the runner was not used for %s", lease.Inactivity)
	r.Entry.EndIf(verdict.New(verdict.Inactive, verdict.FromDriver, now, fact), func(task *journal.Task) bool {
		return task.Lease.Inactivity > 0 && !now.Before(task.Lease.LastActive.Add(task.Lease.Inactivity))
	})
	r.armInactivity()
}
