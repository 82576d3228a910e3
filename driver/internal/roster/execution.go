package roster

import (
	"slices"
	"time"

	"nereus/driver/internal/journal"
	"nereus/shared/lifecycle"
	"nereus/shared/link"
	"nereus/shared/wire"
)

const (
	// MaxExecutions bounds one runner's records. One that has ended makes room for a new one.
	MaxExecutions = 256
	// latestEndings is how many of them are never dropped for that, since their clients may still ask.
	latestEndings = 64
)

// Execution returns the record of an execution.
func (e *Entry) Execution(id string) (journal.Execution, bool) {
	e.roster.mu.Lock()
	defer e.roster.mu.Unlock()
	if i := e.indexOf(id); i >= 0 {
		return *e.executions[i], true
	}
	return journal.Execution{}, false
}

// Executions returns the records of all executions, oldest first. They must not be changed.
func (e *Entry) Executions() []*journal.Execution {
	e.roster.mu.Lock()
	defer e.roster.mu.Unlock()
	return slices.Clone(e.executions)
}

// PutExecution stores a record lazily, and returns the stored one. A record that has ended is never replaced. It fails if
// the runner has ended, or has too many executions that have not. The calls for one entry must not overlap.
func (e *Entry) PutExecution(execution journal.Execution) (journal.Execution, error) {
	e.roster.mu.Lock()
	defer e.roster.mu.Unlock()
	i := e.indexOf(execution.ID)
	switch {
	case i >= 0 && e.executions[i].Phase == wire.Ended:
		return *e.executions[i], nil
	case e.task.State == link.Ended:
		return execution, lifecycle.Gone(e.task.Task)
	case i < 0:
		if len(e.executions) >= MaxExecutions && !slices.ContainsFunc(e.executions, hasEnded) {
			return execution, wire.Failf(wire.TooMany, "a runner can have at most %d executions that have not ended", MaxExecutions)
		}
		i, e.executions = len(e.executions), append(e.executions, nil)
		e.roster.byOtherID.add(execution.ID, e)
	}
	e.store(i, &execution)
	e.trimExecutions() // after the store, so that a crash cannot leave the journal of a full runner with fewer records
	return execution, nil
}

// JudgedBefore reports whether an execution that has no record, and ended at that time, had one that was dropped. The
// supervisor may remember it for longer than the driver, and it must not be judged again.
func (e *Entry) JudgedBefore(ended time.Time) bool {
	e.roster.mu.Lock()
	defer e.roster.mu.Unlock()
	clockWentBack := e.forgottenUntil.After(time.Now())
	return !ended.After(e.forgottenUntil) && !clockWentBack
}

// restoreExecution adds a record from the journal.
func (e *Entry) restoreExecution(execution *journal.Execution) {
	e.executions = append(e.executions, execution)
	e.roster.byOtherID.add(execution.ID, e)
	e.roster.revision = max(e.roster.revision, execution.Revision)
	// A full runner may have dropped any record. Endings are judged and stored in about their order, so all those up
	// to the latest one in the journal were judged.
	if len(e.executions) >= MaxExecutions && slices.ContainsFunc(e.executions, hasEnded) {
		e.forgottenUntil = slices.MaxFunc(e.endedExecutions(), byEnd).Verdict.Time
	}
}

func hasEnded(execution *journal.Execution) bool { return execution.Phase == wire.Ended }

func wasExpected(ended *journal.Execution) bool { return ended.Verdict.Expected }

func byEnd(a, b *journal.Execution) int { return a.Verdict.Time.Compare(b.Verdict.Time) }

func (e *Entry) endedExecutions() []*journal.Execution {
	return slices.DeleteFunc(slices.Clone(e.executions), func(execution *journal.Execution) bool { return !hasEnded(execution) })
}

func (e *Entry) indexOf(id string) int {
	for i, execution := range slices.Backward(e.executions) {
		if execution.ID == id {
			return i
		}
	}
	return -1
}

// trimExecutions drops the records past MaxExecutions.
func (e *Entry) trimExecutions() {
	for len(e.executions) > MaxExecutions {
		dropped := e.leastNeeded()
		if dropped == nil {
			return
		}
		e.forgetExecutions(func(execution *journal.Execution) bool { return execution == dropped })
	}
}

// leastNeeded returns the ended execution to drop first. That is the earliest ordinary one, unless it is among the
// latestEndings. Next comes the earliest of the detached ones, whose results are fetched later, or of the unexpected
// ones: of the kind that has more, so that neither pushes out the other.
func (e *Entry) leastNeeded() *journal.Execution {
	var ordinary, detached, unexpected earliest
	for _, execution := range e.executions {
		switch {
		case !hasEnded(execution):
		case !wasExpected(execution):
			unexpected.add(execution)
		case execution.Detached:
			detached.add(execution)
		default:
			ordinary.add(execution)
		}
	}
	switch {
	case ordinary.count > 0 && (e.endedAfter(ordinary.first) >= latestEndings || ordinary.count >= max(detached.count, unexpected.count)):
		return ordinary.first
	case detached.count >= unexpected.count:
		return detached.first
	default:
		return unexpected.first
	}
}

// earliest finds the first to end among some executions.
type earliest struct {
	first *journal.Execution
	count int
}

func (e *earliest) add(execution *journal.Execution) {
	if e.count++; e.first == nil || byEnd(execution, e.first) < 0 {
		e.first = execution
	}
}

func (e *Entry) endedAfter(some *journal.Execution) (count int) {
	for _, other := range e.executions {
		if other != some && hasEnded(other) && byEnd(other, some) >= 0 {
			count++
		}
	}
	return count
}

// forgetExecutions drops the records that match, which must have ended.
func (e *Entry) forgetExecutions(match func(*journal.Execution) bool) {
	e.executions = slices.DeleteFunc(e.executions, func(execution *journal.Execution) bool {
		if !match(execution) {
			return false
		}
		if ended := execution.Verdict.Time; ended.After(e.forgottenUntil) {
			e.forgottenUntil = ended
		}
		e.roster.byOtherID.remove(execution.ID, e)
		e.roster.noteForgotten(link.Revisions{Execution: execution.Revision})
		e.roster.journal.Later(journal.DeleteExecution(execution))
		return true
	})
}

func (e *Entry) store(i int, execution *journal.Execution) {
	justEnded := hasEnded(execution) && (e.executions[i] == nil || !hasEnded(e.executions[i]))
	if justEnded {
		execution.Revision = e.roster.nextRevision()
		e.roster.publish(link.Report{Execution: &execution.Execution})
	}
	e.executions[i] = execution
	e.roster.journal.Later(journal.PutExecution(execution))
}

// cutExecutions ends the executions of an ended runner, and makes those that it cut off follow its verdict.
func (e *Entry) cutExecutions() {
	for i, execution := range e.executions {
		if cut := execution.AfterRunner(e.task.Verdict); cut.Verdict != execution.Verdict {
			changed := *execution
			changed.Execution = cut
			e.store(i, &changed)
		}
	}
}
