package roster

import (
	"context"
	"sync"
	"time"

	"nereus/driver/internal/journal"
	"nereus/shared/link"
	"nereus/shared/verdict"
	"nereus/shared/wire"
)

// Durability says how a change reaches the disk.
type Durability int

// The durabilities.
const (
	// Lazy takes effect at once, and is written soon after.
	Lazy Durability = iota
	// Attempted is written first, but takes effect also if that fails.
	Attempted
	// Required takes effect only once it is written.
	Required
)

// Entry is one task's place in the roster. It stays usable after the roster has forgotten it.
type Entry struct {
	roster *Roster
	life   context.Context
	cancel context.CancelFunc
	// changing is held from reading the task until its change has taken effect, which makes each change atomic.
	changing sync.Mutex

	// These are guarded by roster.mu. Records are replaced and never changed, so journal and reports share them.
	task       *journal.Task
	executions []*journal.Execution // oldest first
	forgotten  bool
	// forgottenUntil is a time up to which every execution that ended was judged, whether or not its record is still here.
	// It is zero until a record has been dropped.
	forgottenUntil time.Time
}

func (r *Roster) newEntry(task *journal.Task) *Entry {
	entry := &Entry{roster: r, task: task}
	entry.life, entry.cancel = context.WithCancel(context.Background())
	return entry
}

// Life is done once the task has ended, whoever ended it.
func (e *Entry) Life() context.Context { return e.life }

// Task returns the record as it now is.
func (e *Entry) Task() journal.Task {
	e.roster.mu.Lock()
	defer e.roster.mu.Unlock()
	return *e.task
}

// Note changes what only the driver needs to know of a task, and sends no report.
func (e *Entry) Note(durability Durability, change func(*journal.Task)) {
	_, _, _ = e.update(durability, func(task *journal.Task) effect { change(task); return noted })
}

// effect is what a change has done to a record.
type effect int

const (
	refused effect = iota
	noted
	reported
)

// update lets change work on a copy, and returns the task as it then is, with whether it was changed.
func (e *Entry) update(durability Durability, change func(*journal.Task) effect) (link.Task, bool, error) {
	e.changing.Lock()
	defer e.changing.Unlock()
	before := e.Task()
	task := before
	if task.Lease != nil {
		task.Lease = new(*task.Lease)
	}
	outcome := change(&task)
	if outcome == refused {
		return before.Task, false, nil
	}
	if outcome == reported {
		task.Revision = e.roster.takeRevision()
	}
	if durability != Lazy {
		if err := e.roster.journal.Write(journal.PutTask(&task)); err != nil && durability == Required {
			e.roster.journal.Later(journal.PutTask(&before))
			return before.Task, false, wire.Failf(wire.Unavailable, "the node's journal cannot be written: %v", err)
		}
	}
	e.apply(&task, durability, outcome)
	return task.Task, true, nil
}

func (e *Entry) apply(task *journal.Task, durability Durability, outcome effect) {
	r := e.roster
	r.mu.Lock()
	defer r.mu.Unlock()
	before := e.task
	e.task = task
	if e.forgotten {
		r.journal.Later(journal.DeleteTask(task.ID))
		return
	}
	if durability == Lazy {
		r.journal.Later(journal.PutTask(task))
	}
	if task.Verdict != before.Verdict {
		e.cutExecutions()
	}
	if outcome == reported {
		r.publish(link.Report{Task: &task.Task})
	}
	if task.State == link.Ended && before.State != link.Ended {
		r.retain(e)
	}
}

// Ready makes a starting task Idle or Running, and reports whether it was starting.
func (e *Entry) Ready() bool {
	_, changed, _ := e.update(Lazy, func(task *journal.Task) effect {
		if task.State != link.Starting {
			return refused
		}
		task.State = link.Running
		if task.Runner {
			task.State = link.Idle
		}
		return reported
	})
	return changed
}

// Claim grants the lease if the runner is idle.
func (e *Entry) Claim(lease link.Lease, now time.Time) (link.Task, bool, error) {
	return e.update(Required, func(task *journal.Task) effect {
		if task.State != link.Idle {
			return refused
		}
		lease.Granted, lease.LastActive, lease.Confirmed = now, now, false
		task.State, task.Lease = link.Claimed, &lease
		return reported
	})
}

// Amend confirms the lease. With inactivity it also sets that timeout and restarts it.
func (e *Entry) Amend(inactivity *time.Duration, now time.Time) (link.Task, bool, error) {
	durability := Lazy
	if inactivity != nil {
		durability = Required
	}
	return e.update(durability, func(task *journal.Task) effect {
		if task.State != link.Claimed || task.Lease.Confirmed && inactivity == nil {
			return refused
		}
		task.Lease.Confirmed = true
		if inactivity != nil {
			task.Lease.Inactivity, task.Lease.LastActive = *inactivity, now
		}
		return reported
	})
}

// Touch notes that a client has used the runner, and reports whether it is still claimed.
func (e *Entry) Touch(now time.Time) bool {
	_, claimed, _ := e.update(Lazy, func(task *journal.Task) effect {
		if task.State != link.Claimed {
			return refused
		}
		task.Lease.LastActive = now
		if task.Lease.Confirmed {
			return noted
		}
		task.Lease.Confirmed = true
		return reported
	})
	return claimed
}

// Retire ends a runner that is not claimed.
func (e *Entry) Retire(v verdict.Verdict) (link.Task, bool, error) {
	return e.update(Required, func(task *journal.Task) effect {
		if task.State == link.Claimed || !task.Runner {
			return refused
		}
		return end(task, v)
	})
}

// End ends a task, unless it has ended before.
func (e *Entry) End(v verdict.Verdict) (link.Task, bool) {
	return e.EndIf(v, func(*journal.Task) bool { return true })
}

// EndIf ends a task if it is due, in one step with that decision.
func (e *Entry) EndIf(v verdict.Verdict, due func(*journal.Task) bool) (link.Task, bool) {
	task, changed, _ := e.update(Attempted, func(task *journal.Task) effect {
		if !due(task) {
			return refused
		}
		return end(task, v)
	})
	return task, changed
}

// FailStart ends a task that did not start.
func (e *Entry) FailStart(v verdict.Verdict, nodeFault bool) {
	_, _, _ = e.update(Attempted, func(task *journal.Task) effect {
		task.NodeFault = nodeFault
		return end(task, v)
	})
}

func end(task *journal.Task, v verdict.Verdict) effect {
	if task.State == link.Ended {
		return refused
	}
	task.State, task.Verdict, task.Settled = link.Ended, &v, v.Reason != verdict.Stopped
	return reported
}

// Settle refines an ending that is not yet settled.
func (e *Entry) Settle(durability Durability, why verdict.Verdict) (link.Task, bool, error) {
	return e.update(durability, func(task *journal.Task) effect {
		if task.State != link.Ended || task.Settled {
			return refused
		}
		task.Verdict, task.Settled = new(task.Verdict.Refine(why)), true
		return reported
	})
}

// Override puts why in the place of any verdict, which becomes evidence. It ends a task that still lives.
func (e *Entry) Override(why verdict.Verdict) (link.Task, bool, error) {
	return e.update(Required, func(task *journal.Task) effect {
		if own := task.Verdict; own != nil {
			if task.Settled && own.Reason == why.Reason {
				return refused
			}
			seen := verdict.Evidence{Source: verdict.FromDriver, Time: own.Time, Fact: "on its node it ended as " + own.String()}
			why = why.With(own.Evidence...).With(seen)
		}
		task.State, task.Verdict, task.Settled = link.Ended, &why, true
		return reported
	})
}
