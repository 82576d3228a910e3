package runner

import (
	"slices"
	"time"

	"nereus/driver/internal/ending"
	"nereus/driver/internal/journal"
	"nereus/driver/internal/roster"
	"nereus/shared/verdict"
	"nereus/shared/wire"
)

// What a supervisor may send on Watch: its list once, and a few changes of each execution. A new Watch is needed only
// after a fault, and its cost keeps a supervisor from asking for one after another.
const (
	firstAllowance        = 8 * roster.MaxExecutions
	allowancePerExecution = 4
	costOfWatch           = 32
)

// watch follows the executions that no client follows.
func (r *Runner) watch() {
	for {
		// Records made from here on may be newer than the list, so only these can be missed in it.
		before := r.Entry.Executions()
		x, err := r.open(wire.Watch{})
		if err == nil {
			err = r.readWatch(x, before)
			x.close()
			r.allowance.Add(-costOfWatch)
		}
		_ = r.blame(err)
		if !r.pause(retryPause) {
			return
		}
	}
}

func (r *Runner) readWatch(x *exchange, unlisted []*journal.Execution) error {
	for {
		frame, err := x.receive()
		if err != nil {
			return err
		}
		if r.allowance.Add(-1) < 0 {
			return violation("more news of executions than there are executions")
		}
		if frame.Kind == wire.KindDone {
			r.giveUp(unlisted)
			unlisted = nil
			continue
		}
		status, err := decodeStatus(frame, time.Now())
		if err != nil {
			return err
		}
		unlisted = slices.DeleteFunc(unlisted, func(record *journal.Execution) bool { return record.ID == status.ID })
		if _, err := r.observe(status); err != nil {
			return err
		}
	}
}

// giveUp ends the records of executions that the supervisor ended and forgot while no driver was watching.
func (r *Runner) giveUp(unlisted []*journal.Execution) {
	for _, record := range unlisted {
		r.intend(record.ID, func(record *journal.Execution) {
			v := ending.ByDriver(verdict.Cancelled, time.Now(), "it ended while no driver ran, and the supervisor has forgotten how")
			v.Inferred, v.Expected = true, false
			record.Phase, record.Verdict = wire.Ended, &v
		})
	}
}

// observe advances the record of an execution, and makes its verdict when it has ended. A status arrives both on Watch
// and in an answer, in any order.
func (r *Runner) observe(status wire.Status) (journal.Execution, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	record, known := r.Entry.Execution(status.ID)
	if known && (record.Phase == wire.Ended || slices.Index(phases, status.Phase) < slices.Index(phases, record.Phase)) {
		return record, nil
	}
	task := r.Entry.Task()
	if !known {
		record.ID, record.RunnerID, record.Environment, record.Created = status.ID, task.ID, task.Environment, time.Now()
		record.Digest, record.Summary, record.Detached = status.Digest, status.Summary, status.Detached
		if !status.Started.IsZero() {
			record.Created = status.Started
		}
	}
	record.Phase, record.Session, record.Started = status.Phase, status.Session, status.Started
	record.Written, record.Usage = status.Written, status.Usage
	if status.Phase == wire.Ended {
		record.Verdict = new(r.judge(task, record, status))
	}
	record, err := r.Entry.PutExecution(record)
	if wire.CodeOf(err) == wire.TooMany {
		return record, violation("%v", err) // the supervisor's own limits are lower
	}
	if err == nil {
		r.review(record)
	}
	return record, err
}

func (r *Runner) judge(task journal.Task, record journal.Execution, status wire.Status) verdict.Verdict {
	memory := r.Memory()
	if memory.Kills > task.JudgedKills {
		r.Entry.Note(roster.Lazy, func(task *journal.Task) { task.JudgedKills = memory.Kills })
	}
	return ending.OfExecution(ending.Execution{
		Status: status, Memory: memory, MemoryLimit: task.MemoryLimit, SentKill: record.SentKill, Cancel: record.Cancel,
	})
}

// intend changes the record of an execution that has not ended.
func (r *Runner) intend(id string, change func(*journal.Execution)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if record, known := r.Entry.Execution(id); known && record.Phase != wire.Ended {
		change(&record)
		if record, err := r.Entry.PutExecution(record); err == nil {
			r.review(record)
		}
	}
}
