package runner

import (
	"maps"
	"slices"
	"time"

	"nereus/driver/internal/ending"
	"nereus/driver/internal/journal"
	"nereus/driver/internal/roster"
	"nereus/shared/signals"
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

// readWatch takes the supervisor's list of executions, and then their changes. unlisted are the records that the list
// must have if the supervisor still knows them.
func (r *Runner) readWatch(x *exchange, unlisted []*journal.Execution) error {
	// An exit with 137 is weaker evidence of a kill for memory than a death by SIGKILL. So if both happened while no
	// driver ran, the exit is judged after the list.
	postponed := map[string]wire.Status{}
	for {
		frame, err := x.receive()
		if err != nil {
			return err
		}
		if r.allowance.Add(-1) < 0 {
			return violation("more news of executions than there are executions")
		}
		if frame.Kind == wire.KindDone {
			if err := r.observeAll(slices.SortedFunc(maps.Values(postponed), byEnd)...); err != nil {
				return err
			}
			r.giveUp(unlisted)
			unlisted, postponed = nil, nil
			continue
		}
		status, err := decodeStatus(frame, time.Now())
		if err != nil {
			return err
		}
		expected := len(unlisted)
		unlisted = slices.DeleteFunc(unlisted, func(record *journal.Execution) bool { return record.ID == status.ID })
		if len(unlisted) < expected && status.ExitCode == signals.KilledCode {
			postponed[status.ID] = status
		} else if err := r.observeAll(status); err != nil {
			return err
		}
	}
}

func byEnd(a, b wire.Status) int { return a.Ended.Compare(b.Ended) }

// observeAll takes statuses that nobody has asked for, and so passes over those whose verdict is forgotten.
func (r *Runner) observeAll(statuses ...wire.Status) error {
	for _, status := range statuses {
		if _, err := r.observe(status); err != nil && wire.CodeOf(err) != wire.NotFound {
			return err
		}
	}
	return nil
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
	if !known && status.Phase == wire.Ended && r.Entry.JudgedBefore(status.Ended) {
		return record, wire.Failf(wire.NotFound, "execution %s ended long ago, and its verdict is no longer kept", status.ID)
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
	put := r.Entry.PutExecution
	if status.Phase == wire.Ended {
		put = func(record journal.Execution) (journal.Execution, error) { return r.judge(task, record, status) }
	}
	record, err := put(record)
	if wire.CodeOf(err) == wire.TooMany {
		return record, violation("%v", err) // the supervisor's own limits are lower
	}
	if err == nil {
		r.review(record)
	}
	return record, err
}

// judge gives an ended execution its verdict, and stores it.
func (r *Runner) judge(task journal.Task, record journal.Execution, status wire.Status) (journal.Execution, error) {
	facts := ending.Execution{
		Status: status, Memory: r.Memory(), MemoryLimit: task.MemoryLimit, Sightings: task.KillSightings,
		SentKill: record.SentKill, Cancel: record.Cancel,
		OthersRun: slices.ContainsFunc(r.Entry.Executions(), func(other *journal.Execution) bool {
			return other.Phase == wire.Running && other.ID != record.ID
		}),
	}
	v := ending.OfExecution(facts)
	record.Verdict = &v
	record, err := r.Entry.PutExecution(record)
	// The record is written lazily, so after a crash the next driver judges the same status again. Where it could come
	// to another verdict, this one goes to the disk before its client hears of it: a write takes all that is pending.
	if err == nil && (facts.Memory.Kills > task.JudgedKills || !facts.StatusSuffices()) {
		r.Entry.Note(roster.Attempted, func(task *journal.Task) {
			task.JudgedKills, task.KillSightings = facts.Memory.Kills, facts.SightingsAfter(v)
		})
	}
	return record, err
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
