package runner

import (
	"fmt"
	"time"

	"nereus/driver/internal/journal"
	"nereus/shared/wire"
)

// defaultGrace stands in for the coordinator's until the first link.
const defaultGrace = 5 * time.Minute

// hold is the state of an execution's clients. It exists while there are any, or while the program runs without.
type hold struct {
	attachments int
	lostAt      time.Time
	timer       *time.Timer
	cancelling  bool
}

func (h *hold) disarm() {
	if h.timer != nil {
		h.timer.Stop()
		h.timer = nil
	}
}

// hold counts an attachment until the returned function is called.
func (r *Runner) hold(id string) (release func()) {
	count := func(change int) {
		r.mu.Lock()
		defer r.mu.Unlock()
		h := r.holdOf(id)
		h.attachments, h.lostAt = h.attachments+change, time.Now()
		record, _ := r.Entry.Execution(id)
		record.ID = id
		r.review(record)
	}
	count(1)
	return func() { count(-1) }
}

func (r *Runner) holdOf(id string) *hold {
	if r.holds[id] == nil {
		r.holds[id] = &hold{lostAt: time.Now()}
	}
	return r.holds[id]
}

// Relinked looks again at every running program, because the coordinator may be another.
func (r *Runner) Relinked() {
	r.forRunning(func(*journal.Execution) {})
}

func (r *Runner) forRunning(change func(*journal.Execution)) {
	for _, record := range r.Entry.Executions() {
		if record.Phase == wire.Running {
			r.intend(record.ID, change)
		}
	}
}

// review cancels a program that has lost its client for good, or that the driver has decided to end. It needs mu.
func (r *Runner) review(record journal.Execution) {
	h := r.holdOf(record.ID)
	h.disarm()
	if record.Phase != wire.Running || r.ctx.Err() != nil {
		if h.attachments == 0 {
			delete(r.holds, record.ID)
		}
		return
	}
	if record.Cancel == nil && !record.Detached {
		if record.Cancel = r.abandoned(record, h); record.Cancel != nil {
			_, _ = r.Entry.PutExecution(record) // fails only if the runner has ended, which ends the program too
		}
	}
	if record.Cancel != nil && !h.cancelling {
		h.cancelling = true
		go r.cancel(record.ID)
	}
}

// abandoned returns why no client can come back to a program. If one still may, it sets the timer for when not.
func (r *Runner) abandoned(record journal.Execution, h *hold) *journal.Cancel {
	welcome := r.Welcome()
	if welcome.Coordinator == "" {
		welcome.Grace = defaultGrace
	} else if record.Session.Coordinator != welcome.Coordinator {
		return &journal.Cancel{Cause: "its client was connected to a coordinator that has ended", Expected: true}
	}
	if h.attachments > 0 {
		return nil
	}
	if left := welcome.Grace - time.Since(h.lostAt); left > 0 {
		h.timer = time.AfterFunc(left, func() { r.intend(record.ID, func(*journal.Execution) {}) })
		return nil
	}
	return &journal.Cancel{Cause: fmt.Sprintf("no client was attached for %s", welcome.Grace), Expected: true}
}

// cancel has the supervisor kill a program, and insists.
func (r *Runner) cancel(id string) {
	for {
		_, err := r.ask(id, wire.Control{ID: id, Cancel: true}, nil)
		if wire.CodeOf(r.blame(err)) != wire.Unavailable || !r.pause(retryPause) {
			return
		}
	}
}
