package runner

import (
	"slices"
	"time"

	"nereus/driver/internal/ending"
	"nereus/driver/internal/journal"
	"nereus/driver/internal/roster"
	"nereus/shared/wire"
)

// observe brings the record of an execution up to a status, and returns it. The same status arrives both on Watch and in
// an answer, in any order, so one that is no news changes nothing. An execution is judged once: if its record has been
// dropped since, the error is NotFound.
func (r *Runner) observe(status wire.Status) (journal.Execution, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	record, known := r.Entry.Execution(status.ID)
	switch {
	case known && (record.Phase == wire.Ended || slices.Index(phases, status.Phase) < slices.Index(phases, record.Phase)):
		return record, nil
	case !known && status.Phase == wire.Ended && r.Entry.JudgedBefore(status.Ended):
		return record, wire.Failf(wire.NotFound, "execution %s ended long ago, and its verdict is no longer kept", status.ID)
	case !known:
		record = r.newRecord(status)
	}
	record.Phase, record.Session, record.Started = status.Phase, status.Session, status.Started
	record.Written, record.Usage, record.LeftProcesses = status.Written, status.Usage, status.LeftProcesses
	var err error
	if status.Phase == wire.Ended {
		if !status.Started.IsZero() && r.programsKeepAlive() {
			r.Entry.KeepAlive(time.Now())
		}
		record, err = r.judge(record, status)
	} else {
		record, err = r.Entry.PutExecution(record)
	}
	if wire.CodeOf(err) == wire.TooMany {
		return record, violation("%v", err) // the supervisor's own limits are lower
	}
	if err == nil {
		r.cancelIfDue(record)
	}
	return record, err
}

func (r *Runner) newRecord(status wire.Status) (record journal.Execution) {
	task := r.Entry.Task()
	record.ID, record.RunnerID, record.Environment = status.ID, task.ID, task.Environment
	record.Digest, record.Summary, record.Detached = status.Digest, status.Summary, status.Detached
	if record.Created = status.Started; record.Created.IsZero() {
		record.Created = time.Now()
	}
	return record
}

// judge gives an ended execution its verdict, and stores it.
func (r *Runner) judge(record journal.Execution, status wire.Status) (journal.Execution, error) {
	task := r.Entry.Task()
	facts := ending.Execution{
		Status: status, Memory: r.Memory(), MemoryLimit: task.MemoryLimit, Sightings: task.KillSightings,
		SentKill: record.SentKill, Cancel: record.Cancel, Shortage: r.disk.shortageSince(status.Started),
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

// changeUnended changes the record of an execution that has not ended, and then cancels its program if that is due.
func (r *Runner) changeUnended(id string, change func(*journal.Execution)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if record, known := r.Entry.Execution(id); known && record.Phase != wire.Ended {
		change(&record)
		if record, err := r.Entry.PutExecution(record); err == nil {
			r.cancelIfDue(record)
		}
	}
}

// changeRunning is changeUnended for every execution that runs.
func (r *Runner) changeRunning(change func(*journal.Execution)) {
	for _, record := range r.Entry.Executions() {
		if record.Phase == wire.Running {
			r.changeUnended(record.ID, change)
		}
	}
}
