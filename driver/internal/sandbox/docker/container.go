package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"nereus/driver/internal/cgroup"
	"nereus/driver/internal/engine"
	"nereus/driver/internal/sandbox"
	"nereus/driver/internal/stage"
)

// container is a sandbox in Docker.
type container struct {
	host   *Host
	config sandbox.Config
	// state follows from what Docker has said; only observe advances it.
	state stage.Ordered[sandbox.State]

	mu      sync.Mutex
	started sandbox.Started
	meter   *cgroup.Meter // nil before Start or Adopt
	seen    observations
}

// NewSandbox is for sandbox.Host.
func (h *Host) NewSandbox(config sandbox.Config) sandbox.Sandbox {
	c := &container{host: h, config: config, started: config.Started}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.open[config.ID] = c
	return c
}

func (c *container) Adopt(started sandbox.Started) {
	c.setRecord(started)
	c.startMeter().Follow(started.ContainerID, 0)
}

func (c *container) Kill(ctx context.Context, signal string) error {
	if signal == "" {
		found, _ := c.host.engine.Inspect(ctx, c.reference()) // a failure shows again below
		signal = cmp.Or(found.StopSignal, "SIGTERM")
	}
	err := c.host.engine.Kill(ctx, c.reference(), signal)
	if errors.Is(err, engine.ErrConflict) || errors.Is(err, engine.ErrNotFound) {
		return fmt.Errorf("%w: %w", sandbox.ErrNotRunning, err)
	}
	return err
}

func (c *container) Remove(ctx context.Context) error {
	return c.host.remove(ctx, c.reference(), c.group().Remove)
}

func (c *container) Close() {
	if meter := c.currentMeter(); meter != nil {
		meter.Close()
	}
	c.host.mu.Lock()
	defer c.host.mu.Unlock()
	if c.host.open[c.config.ID] == c {
		delete(c.host.open, c.config.ID)
	}
}

func (c *container) State() sandbox.State { return c.state.Now() }

func (c *container) Refresh(ctx context.Context) {
	if c.State() == sandbox.Exited {
		return
	}
	asked := time.Now()
	found, err := c.host.engine.Inspect(ctx, c.reference())
	c.noteInspection(found, err, asked)
}

func (c *container) Defect() error { return c.observed().defect }

func (c *container) record() sandbox.Started {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.started
}

func (c *container) setRecord(started sandbox.Started) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.started = started
}

// reference returns the container's id, or its name until that is known.
func (c *container) reference() string {
	return cmp.Or(c.record().ContainerID, containerName(c.config.ID))
}

func (c *container) group() *cgroup.Group { return c.host.tree(c.record().Slice).Group(c.config.ID) }

func (c *container) startMeter() *cgroup.Meter {
	meter := c.group().Meter(c.config.KnownKills)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.meter = meter
	return meter
}

func (c *container) currentMeter() *cgroup.Meter {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.meter
}
