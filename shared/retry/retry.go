// Package retry paces repeated attempts. How long they go on is for the caller's context to say, so that one deadline
// covers an operation however many layers it passes.
package retry

import (
	"context"
	"time"
)

// Wait waits for the given time. If the context ends first, it returns the context's error.
func Wait(ctx context.Context, length time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(length):
		return nil
	}
}

// Policy says how long to wait between attempts: First at first, and then twice as long each time, up to Longest.
type Policy struct {
	First, Longest time.Duration
}

// Do repeats attempt for as long as it fails with an error for which mayPass holds, and the context lasts. It returns
// the last attempt's error even if the context has ended, since that one names the cause.
func (p Policy) Do(ctx context.Context, mayPass func(error) bool, attempt func() error) error {
	for pause := p.First; ; pause = min(2*pause, p.Longest) {
		err := attempt()
		if err == nil || !mayPass(err) || Wait(ctx, pause) != nil {
			return err
		}
	}
}
