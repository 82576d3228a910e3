package docker

import (
	"errors"
	"slices"
	"time"

	"nereus/driver/internal/cgroup"
	"nereus/driver/internal/ending"
	"nereus/driver/internal/engine"
	"nereus/driver/internal/sandbox"
)

// maxKills bounds the kill events that are kept of a container. Only the last ones can have ended it.
const maxKills = 8

// observations are what Docker has said of a container, in events, inspections and lists.
type observations struct {
	// running is the latest time at which it was seen to run.
	running time.Time
	// files and defect are from the inspections in which it ran. Only a container with a disk limit has files.
	files  *writableFiles
	defect error

	kills []ending.Kill
	// dieEvent and stopped are two accounts of its exit. The second, from an inspection, has more detail.
	dieEvent, stopped *ending.Exit
	removed           bool
}

func (o observations) state() sandbox.State {
	switch {
	case o.dieEvent != nil || o.stopped != nil || o.removed:
		return sandbox.Exited
	case !o.running.IsZero():
		return sandbox.Running
	}
	return sandbox.Unseen
}

// observe adds to the observations, and advances the state to match.
func (c *container) observe(add func(*observations)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	add(&c.seen)
	c.state.Advance(c.seen.state())
}

func (c *container) observed() observations {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.seen
}

func (c *container) noteEvent(event engine.Event) {
	if event.Action == engine.ActionOOM {
		c.noteMemory() // the meter dates a kill by the first reading that shows it
		if c.config.OnMemory != nil {
			time.AfterFunc(cgroup.KillDelay, c.noteMemory) // on cgroup v1, the event can precede the kill
		}
	}
	c.observe(func(o *observations) {
		switch {
		case o.dieEvent != nil: // someone may start the container again, but the sandbox's life is over
		case event.Action == engine.ActionKill:
			o.kills = slices.Concat(o.kills[max(len(o.kills)-maxKills+1, 0):], []ending.Kill{{Signal: event.Signal, Time: event.Time}})
		case event.Action == engine.ActionDie:
			o.dieEvent = &ending.Exit{Code: event.ExitCode, Time: event.Time}
		case event.Action == engine.ActionDestroy:
			o.removed = true
		}
	})
}

func (c *container) noteMemory() {
	if memory := c.Memory(); c.config.OnMemory != nil && c.State() != sandbox.Exited {
		c.config.OnMemory(memory)
	}
}

func (c *container) noteRunning(at time.Time) {
	if c.config.OnMemory != nil {
		c.noteMemory() // the event of a kill may have been lost
	}
	c.observe(func(o *observations) {
		if at.After(o.running) {
			o.running = at
		}
	})
}

// noteInspection takes the outcome of an inspection that began at that time.
func (c *container) noteInspection(found engine.Container, err error, at time.Time) {
	switch {
	case errors.Is(err, engine.ErrNotFound):
		c.observe(func(o *observations) { o.removed = true })
	case err != nil: // Docker cannot tell
	case !found.Running:
		exit := &ending.Exit{Code: found.ExitCode, Time: found.Finished, OOMFlag: found.OOMKilled}
		c.observe(func(o *observations) { o.stopped = exit })
	default:
		var defect error
		if c.config.Networked {
			defect = c.host.preparer.Network.Check(found)
		}
		if meter := c.currentMeter(); meter != nil {
			meter.Follow(found.ID, found.Pid)
		}
		c.locateFiles(found)
		c.observe(func(o *observations) { o.defect = defect })
		c.noteRunning(at)
	}
}
