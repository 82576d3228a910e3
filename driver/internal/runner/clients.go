package runner

import (
	"cmp"
	"fmt"
	"time"

	"nereus/driver/internal/journal"
	"nereus/shared/retry"
	"nereus/shared/wire"
)

// A program that is not detached runs for one client. When the link breaks, that client's coordinator attaches again,
// so a lost connection must not end the program. This file cancels it once no client can come back.

// defaultGrace stands in for the coordinator's grace until the first link.
const defaultGrace = 5 * time.Minute

// clients is what the driver knows of one execution's clients. It exists while any is attached, or the program runs.
type clients struct {
	attached   int
	lastChange time.Time
	graceTimer *time.Timer
	cancelSent bool
}

func (c *clients) stopTimer() {
	if c.graceTimer != nil {
		c.graceTimer.Stop()
		c.graceTimer = nil
	}
}

// countAttachment counts a client of the execution until the returned function is called.
func (r *Runner) countAttachment(id string) (detach func()) {
	count := func(change int) {
		r.mu.Lock()
		defer r.mu.Unlock()
		c := r.clientsOf(id)
		c.attached, c.lastChange = c.attached+change, time.Now()
		record, _ := r.Entry.Execution(id)
		record.ID = id // a new execution has no record yet
		r.cancelIfDue(record)
	}
	count(1)
	return func() { count(-1) }
}

func (r *Runner) clientsOf(id string) *clients {
	if r.clients[id] == nil {
		r.clients[id] = &clients{lastChange: time.Now()}
	}
	return r.clients[id]
}

// LinksChanged cancels the programs whose client was connected to a coordinator that is now gone.
func (r *Runner) LinksChanged() {
	r.changeRunning(func(*journal.Execution) {})
}

// cancelIfDue cancels a program that has lost its client for good, or that the driver has decided to end. It needs mu.
func (r *Runner) cancelIfDue(record journal.Execution) {
	c := r.clientsOf(record.ID)
	c.stopTimer()
	if record.Phase != wire.Running || r.ctx.Err() != nil {
		if c.attached == 0 {
			delete(r.clients, record.ID)
		}
		return
	}
	if record.Cancel == nil && !record.Detached {
		if record.Cancel = r.whyAbandoned(record, c); record.Cancel != nil {
			_, _ = r.Entry.PutExecution(record) // fails only if the runner has ended, which ends the program too
		}
	}
	if record.Cancel != nil && !c.cancelSent {
		c.cancelSent = true
		go r.sendCancel(record.ID)
	}
}

// whyAbandoned returns why no client can come back to a program. If one still may, it returns nil and sets the timer for
// the end of the grace.
func (r *Runner) whyAbandoned(record journal.Execution, c *clients) *journal.Cancel {
	grace, gone := r.Coordinator(record.Session.Coordinator)
	if gone {
		return &journal.Cancel{Cause: "its client was connected to a coordinator that has ended", Expected: true}
	}
	if c.attached > 0 {
		return nil
	}
	grace = cmp.Or(grace, defaultGrace)
	if left := grace - time.Since(c.lastChange); left > 0 {
		c.graceTimer = time.AfterFunc(left, func() { r.changeUnended(record.ID, func(*journal.Execution) {}) })
		return nil
	}
	return &journal.Cancel{Cause: fmt.Sprintf("no client was attached for %s", grace), Expected: true}
}

// sendCancel has the supervisor kill a program. It tries again for as long as the supervisor is out of reach.
func (r *Runner) sendCancel(id string) {
	outOfReach := func(err error) bool { return wire.CodeOf(err) == wire.Unavailable }
	_ = retry.Policy{First: retryPause, Longest: retryPause}.Do(r.ctx, outOfReach, func() error {
		_, err := r.requestStatus(id, wire.Control{ID: id, Cancel: true}, nil)
		return r.endOnViolation(err)
	})
}
