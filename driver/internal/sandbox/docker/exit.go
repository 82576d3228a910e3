package docker

import (
	"cmp"
	"context"
	"slices"
	"syscall"
	"time"

	"nereus/driver/internal/ending"
	"nereus/driver/internal/sandbox"
)

func (c *container) Wait(ctx context.Context) error {
	select {
	case <-c.state.Reached(sandbox.Exited):
	case <-ctx.Done():
		return ctx.Err()
	}
	// Both calls only add evidence, so either may fail.
	seen := c.observed()
	if seen.stopped == nil && !seen.removed {
		if found, err := c.host.engine.Inspect(ctx, c.reference()); !found.Running {
			c.noteInspection(found, err, time.Now())
		}
	}
	if c.observed().dieEvent == nil { // the events were missed, or have not arrived yet
		history, _ := c.host.engine.History(ctx, c.reference(), c.config.Created)
		for _, event := range history {
			c.noteEvent(event)
		}
	}
	return ctx.Err()
}

func (c *container) Explain(ctx context.Context, facts ending.Task) ending.Task {
	seen := c.observed()
	facts.Exit, facts.Removed, facts.Kills, facts.Memory = cmp.Or(seen.stopped, seen.dieEvent), seen.removed, seen.kills, c.Memory()
	facts.Shutdown = c.group().Shutdown(ctx) // first, since a Docker that stops may keep the next question waiting
	if stopUnderWay := !facts.Now.After(facts.StopLapses); !stopUnderWay {
		lastRunning := slices.MaxFunc([]time.Time{seen.running, c.record().Time}, time.Time.Compare)
		facts.EngineDown = c.host.downSince(ctx, seen.kills, lastRunning)
	}
	return facts
}

// DownSince is downSince for a container that has just been found stopped, and whose events nobody follows.
func (h *Host) DownSince(ctx context.Context, lastRunning time.Time) time.Time {
	return h.downSince(ctx, []ending.Kill{{Signal: int(syscall.SIGTERM), Time: time.Now()}}, lastRunning)
}

// downSince returns when the engine took its containers down, if that was after one of them was last seen to run.
// Otherwise it returns zero.
func (h *Host) downSince(ctx context.Context, kills []ending.Kill, lastRunning time.Time) time.Time {
	// An engine that shuts down signals its containers just as `docker stop` would. But first it stops listening.
	askedToStop := slices.ContainsFunc(kills, func(kill ending.Kill) bool { return kill.Signal != int(syscall.SIGKILL) })
	if askedToStop && !h.engine.Accepting(ctx) && !h.info().LiveRestore {
		return kills[len(kills)-1].Time
	}
	info, err := h.Info(ctx)
	if restarted := info.Started(); err == nil && restarted.After(lastRunning) {
		if info, _ := h.refreshInfo(ctx); !info.LiveRestore {
			return restarted
		}
	}
	return time.Time{}
}
