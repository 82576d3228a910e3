package node

import (
	"fmt"
	"time"
)

const (
	// faultsToTrip is how many starts in a row must fail by the node's fault before the driver reports itself unhealthy.
	faultsToTrip = 3
	// Only a start can show that the fault is over, so after a rest the driver reports itself healthy again. The rest
	// doubles each time that the next start fails too.
	firstRest, longestRest = 30 * time.Second, 5 * time.Minute
)

// breaker counts the starts that have failed by the node's fault since one last succeeded.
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
