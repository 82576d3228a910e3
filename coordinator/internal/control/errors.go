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
}

func (e *GoneError) Error() string {
	if e.Verdict == nil {
		return fmt.Sprintf("runner %.100q is unknown", e.RunnerID)
	}
	return fmt.Sprintf("runner %s has ended: %s", e.RunnerID, e.Verdict)
}

func uncertain(err error) bool {
	return errors.Is(err, fleet.ErrNodeUnreachable) || errors.Is(err, fleet.ErrNomadUnreachable)
}

func unreachable(runner fleet.Runner) error {
	return fmt.Errorf("%w: runner %s is on node %s, whose driver is not linked", fleet.ErrNodeUnreachable, runner.ID, runner.NodeName)
}
