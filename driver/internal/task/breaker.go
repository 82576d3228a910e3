package task

import (
	"fmt"
	"time"
)

const (
	// faultsToTrip is how many starts in a row must fail for the node's sake before it stops attracting more.
	faultsToTrip = 3
	// Only a start can show that the fault is over, so after a rest the node is offered again. The rest doubles with
	// each failed trial.
	firstRest, longestRest = 30 * time.Second, 5 * time.Minute
)

// breaker counts the starts that have failed for the node's sake since one last succeeded.
type breaker struct {
	faults int
	last   error
	rest   time.Duration
	until  time.Time
}

func (b breaker) failed(err error, now time.Time) breaker {
	b.faults, b.last = b.faults+1, err
	if b.faults >= faultsToTrip && !now.Before(b.until) {
		b.rest = min(max(2*b.rest, firstRest), longestRest)
		b.until = now.Add(b.rest)
	}
	return b
}

func (b breaker) problem(now time.Time) error {
	if now.Before(b.until) {
		return fmt.Errorf("tasks fail to start on this node: %w", b.last)
	}
	return nil
}
