package roster

import (
	"cmp"
	"context"
	"sync"
	"time"

	"nereus/driver/internal/journal"
	"nereus/shared/lifecycle"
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

	// The rest is guarded by roster.mu. A record is replaced and never changed, so journal and reports can share it.
	task       *journal.Task
	executions []*journal.Execution // oldest first
	holders    int                  // the queues of endings that hold it, the open slot whose latest runner it is, and its pending snapshot
	forgotten  bool                 // it is no longer in the roster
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
	_, _, _ = e.update(durability, func(task *journal.Task) effect { change(task); return unreported })
}

// effect is what a change has done to a record.
type effect int

const (
	unchanged  effect = iota
	unreported        // it is stored, and the coordinator need not hear of it
	reported
)

func reportIf(changed bool) effect {
	if changed {
		return reported
	}
	return unchanged
}

// update lets change work on a copy of the record, and stores that. It returns the task as it then is, and whether it
// was changed.
func (e *Entry) update(durability Durability, change func(*journal.Task) effect) (link.Task, bool, error) {
	e.changing.Lock()
	defer e.changing.Unlock()
	before := e.Task()
	task := before
	outcome := change(&task)
	if outcome == unchanged {
		return before.Task, false, nil
	}
	if outcome == reported {
		task.Revision = e.roster.takeRevision()
	}
	if durability != Lazy {
		if err := e.roster.write(durability, journal.PutTask(&task), journal.PutTask(&before)); err != nil {
			return before.Task, false, err
		}
	}
	e.replace(&task, durability, outcome)
	return task.Task, true, nil
}

// write waits for a change to reach the disk. It fails only if that is Required.
func (r *Roster) write(durability Durability, change, undo journal.Change) error {
	err := r.journal.Write(change)
	if err == nil || durability != Required {
		return nil
	}
	r.journal.Later(undo) // the journal would otherwise write the refused change later
	return Unwritable(err)
}

// Unwritable is the failure of an operation that needs the journal while that has a problem.
func Unwritable(problem error) error {
	return wire.Failf(wire.Unavailable, "the node's journal cannot be written: %v", problem)
}

// replace makes a change take effect.
func (e *Entry) replace(task *journal.Task, durability Durability, outcome effect) {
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
	if before.FinalSnapshot.Pending() && !task.FinalSnapshot.Pending() {
		r.letGo(e)
	}
}

// Apply carries out a request of the link as lifecycle.Apply does, and returns the task as it then is.
func (e *Entry) Apply(request wire.Message, now time.Time) (task link.Task, changed bool, err error) {
	var refusal error
	task, changed, err = e.update(durabilityOf(request), func(task *journal.Task) effect {
		changed, refusal = lifecycle.Apply(&task.Task, request, now)
		return reportIf(changed)
	})
	return task, changed, cmp.Or(refusal, err)
}

func durabilityOf(request wire.Message) Durability {
	switch request := request.(type) {
	case link.End:
		return Attempted // a client can release its runner also when the disk is full
	case link.Amend:
		if request.Inactivity == nil {
			return Lazy // if the confirmation is lost, the next use of the runner repeats it
		}
	}
	return Required
}

// Ready makes a starting task Idle or Running, and reports whether it was starting.
func (e *Entry) Ready() bool {
	_, changed, _ := e.update(Lazy, func(task *journal.Task) effect { return reportIf(lifecycle.Ready(&task.Task)) })
	return changed
}

// SetStepRoom says what the runner's isolated steps share.
func (e *Entry) SetStepRoom(room *link.StepRoom) {
	if room != nil {
		e.addAbility(func(task *journal.Task) { task.StepRoom = room })
	}
}

// SetImageDigest says that the runner can take and restore snapshots.
func (e *Entry) SetImageDigest(digest link.Digest) {
	e.addAbility(func(task *journal.Task) { task.ImageDigest = digest })
}

// addAbility notes what a runner can do. While it is starting, the report that it is ready tells of that.
func (e *Entry) addAbility(add func(*journal.Task)) {
	_, _, _ = e.update(Lazy, func(task *journal.Task) effect {
		if add(task); task.State == link.Starting {
			return unreported
		}
		return reported
	})
}

// AdvanceFinalSnapshot records what has become of the snapshot that a runner was to leave.
func (e *Entry) AdvanceFinalSnapshot(to link.FinalSnapshot) {
	_, _, _ = e.update(Attempted, func(task *journal.Task) effect { return reportIf(lifecycle.AdvanceFinalSnapshot(&task.Task, to)) })
}

// KeepAlive restarts the inactivity timeout of a claimed runner, and does not count as a client's use.
func (e *Entry) KeepAlive(now time.Time) {
	_, _, _ = e.update(Lazy, func(task *journal.Task) effect {
		if lifecycle.KeepAlive(&task.Task, now) {
			return unreported
		}
		return unchanged
	})
}

// Use notes that a client has used the runner, and reports whether it is still claimed.
func (e *Entry) Use(now time.Time) bool {
	_, claimed, _ := e.update(Lazy, func(task *journal.Task) effect {
		before := task.Lease
		switch {
		case !lifecycle.Use(&task.Task, now):
			return unchanged
		case before.Confirmed:
			return unreported // only the time of the last use has changed
		default:
			return reported
		}
	})
	return claimed
}

// End ends a task, unless it has ended before.
func (e *Entry) End(v verdict.Verdict) (link.Task, bool) {
	return e.EndIf(v, func(*journal.Task) bool { return true })
}

// EndIf ends a task if due says so. Nothing else can change the task between that decision and the end.
func (e *Entry) EndIf(v verdict.Verdict, due func(*journal.Task) bool) (link.Task, bool) {
	task, changed, _ := e.update(Attempted, func(task *journal.Task) effect {
		return reportIf(due(task) && lifecycle.End(&task.Task, v))
	})
	return task, changed
}

// FailStart ends a task that did not start.
func (e *Entry) FailStart(v verdict.Verdict, nodeFault bool) {
	_, _, _ = e.update(Attempted, func(task *journal.Task) effect {
		task.NodeFault = nodeFault
		return reportIf(lifecycle.End(&task.Task, v))
	})
}

// Settle refines an ending that is not yet settled.
func (e *Entry) Settle(durability Durability, why verdict.Verdict) (link.Task, bool, error) {
	return e.update(durability, func(task *journal.Task) effect { return reportIf(lifecycle.Settle(&task.Task, why)) })
}
