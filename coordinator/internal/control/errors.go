package control

import (
	"errors"
	"fmt"

	"nereus/coordinator/internal/fleet"
	"nereus/shared/verdict"
)

// GoneError says, on knowledge, that there is no such claimed runner.
type GoneError struct {
	RunnerID string
	// Verdict is nil if no node remembers the runner.
	Verdict *verdict.Verdict
	// Record is the runner's last, if there is one.
	Record fleet.Entry
}

// Gone returns the error for a task that is no claimed runner, or no longer.
func Gone(task fleet.Entry) *GoneError {
	return &GoneError{RunnerID: task.ID, Verdict: task.Verdict, Record: task}
}

func (e *GoneError) Error() string {
	if e.Verdict == nil {
		return fmt.Sprintf("runner %.100q is unknown", e.RunnerID)
	}
	return fmt.Sprintf("runner %s has ended: %s", e.RunnerID, e.Verdict)
}

// outOfReach tells the errors that may pass, because they only say that someone could not be asked.
func outOfReach(err error) bool {
	return errors.Is(err, fleet.ErrNodeUnreachable) && !errors.Is(err, ErrAskAnother) || errors.Is(err, fleet.ErrNomadUnreachable)
}
