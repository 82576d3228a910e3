package roster

import (
	"slices"

	"nereus/driver/internal/journal"
	"nereus/shared/link"
	"nereus/shared/verdict"
	"nereus/shared/wire"
)

// MaxExecutions bounds one runner's records. The oldest that has ended makes room for a new one.
const MaxExecutions = 256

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

// PutExecution stores a record lazily and returns the one that now holds: an ending is final, and an ended runner takes
// no more. It fails if the runner has too many that have not ended. Callers take turns.
func (e *Entry) PutExecution(execution journal.Execution) (journal.Execution, error) {
	e.roster.mu.Lock()
	defer e.roster.mu.Unlock()
	i := e.indexOf(execution.ID)
	switch {
	case i >= 0 && e.executions[i].Phase == wire.Ended:
		return *e.executions[i], nil
	case e.task.State == link.Ended:
		return execution, Gone(e.task.Task)
	case i < 0:
		if !e.makeRoom() {
			return execution, wire.Failf(wire.TooMany, "a runner can have at most %d executions that have not ended", MaxExecutions)
		}
		i, e.executions = len(e.executions), append(e.executions, nil)
	}
	e.store(i, &execution)
	return execution, nil
}

// Gone is the failure of an operation on a task that has ended.
func Gone(task link.Task) wire.Failure {
	return wire.Failf(wire.Gone, "runner %s has ended: %s", task.ID, task.Verdict)
}

func (e *Entry) indexOf(id string) int {
	for i, execution := range slices.Backward(e.executions) {
		if execution.ID == id {
			return i
		}
	}
	return -1
}

func (e *Entry) makeRoom() bool {
	if len(e.executions) < MaxExecutions {
		return true
	}
	oldest := slices.IndexFunc(e.executions, func(x *journal.Execution) bool { return x.Phase == wire.Ended })
	if oldest >= 0 {
		e.roster.journal.Later(journal.DeleteExecution(e.executions[oldest]))
		e.executions = slices.Delete(e.executions, oldest, oldest+1)
	}
	return oldest >= 0
}

func (e *Entry) store(i int, execution *journal.Execution) {
	endedBefore := e.executions[i] != nil && e.executions[i].Phase == wire.Ended
	e.executions[i] = execution
	e.roster.journal.Later(journal.PutExecution(execution))
	if execution.Phase == wire.Ended && !endedBefore {
		e.roster.publish(link.Report{Execution: &execution.Execution})
	}
}

// cutExecutions ends the executions of an ended runner, and makes those that it cut off follow its verdict.
func (e *Entry) cutExecutions() {
	cut := e.task.Verdict.OfExecution()
	for i, execution := range e.executions {
		own := execution.Verdict
		if own != nil && (own.Reason != verdict.RunnerEnded || own.RunnerReason == cut.RunnerReason && len(own.Evidence) == len(cut.Evidence)) {
			continue
		}
		changed := *execution
		changed.Phase, changed.Verdict = wire.Ended, &cut
		e.store(i, &changed)
	}
}
