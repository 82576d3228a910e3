// Package stats turns a container's counters into the rates that Nomad shows.
package stats

import (
	"context"
	"time"

	"nereus/driver/internal/engine"
)

// Usage is a sample, with the CPU used since the one before. Percentages are of one core.
type Usage struct {
	engine.Sample
	Percent, UserPercent, SystemPercent float64
}

// Between returns the usage from one sample to the next. A first sample has no rates.
func Between(before, now engine.Sample) Usage {
	elapsed := now.Time.Sub(before.Time)
	if before.Time.IsZero() || elapsed <= 0 {
		return Usage{Sample: now}
	}
	percent := func(used time.Duration) float64 { return 100 * max(used, 0).Seconds() / elapsed.Seconds() }
	return Usage{now, percent(now.CPU - before.CPU), percent(now.UserCPU - before.UserCPU), percent(now.SystemCPU - before.SystemCPU)}
}

// Follow sends a container's usage at once and then at each interval, until ctx ends, gone is closed or send fails. It
// skips a sample that it cannot get: Nomad would only open the stream again.
func Follow(
	ctx context.Context, gone <-chan struct{}, sample func(context.Context) (engine.Sample, error), interval time.Duration, send func(Usage) error,
) error {
	ticks := time.NewTicker(interval)
	defer ticks.Stop()
	for before := (engine.Sample{}); ; {
		if now, err := sample(ctx); err == nil && !now.Time.IsZero() {
			if err := send(Between(before, now)); err != nil {
				return err
			}
			before = now
		}
		select {
		case <-ctx.Done():
			return nil
		case <-gone:
			return nil
		case <-ticks.C:
		}
	}
}
