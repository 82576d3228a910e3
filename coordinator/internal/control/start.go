package control

import (
	"context"
	"fmt"
	"time"

	"nereus/coordinator/internal/fleet"
)

const (
	// startWindow is how long after the start views wait for the first list and for the drivers, which redial every second.
	startWindow = 5 * time.Second
	// linkWarningInterval repeats the warning that no driver has linked.
	linkWarningInterval = time.Minute
)

// AwaitStart returns once the coordinator has heard from Nomad and from every node with slots, or has had the time to.
func (c *Coordinator) AwaitStart(ctx context.Context) {
	if left := time.Until(c.started.Add(startWindow)); left > 0 {
		_ = c.await(ctx, left, (*fleet.Fleet).Incomplete) // views say themselves what is still missing
	}
}

// onceListed looks at the fleet if it has the environments.
func (c *Coordinator) onceListed(ctx context.Context, look func(*fleet.Fleet)) error {
	c.AwaitStart(ctx)
	return c.await(ctx, firstListPatience, func(f *fleet.Fleet) error {
		if !f.HasListed() {
			return fmt.Errorf("%w: the environments have not been read yet: %s", fleet.ErrNomadUnreachable, c.nomad.Problem)
		}
		look(f)
		return nil
	})
}

// onceComplete looks at the fleet if it has every live runner.
func (c *Coordinator) onceComplete(ctx context.Context, look func(*fleet.Fleet)) (err error) {
	c.AwaitStart(ctx)
	c.read(func(f *fleet.Fleet) {
		if err = f.Incomplete(); err == nil {
			look(f)
		}
	})
	return err
}

func (c *Coordinator) warnWithoutLinks() {
	for pause, linked := startWindow, false; !linked && c.pause(pause); pause = linkWarningInterval {
		var problem string
		c.read(func(f *fleet.Fleet) { problem, linked = f.LinkProblem(), c.linksMade > 0 })
		if problem != "" {
			c.log.Warn(problem)
		}
	}
}
