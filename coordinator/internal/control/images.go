package control

import (
	"context"
	"time"

	"nereus/coordinator/internal/fleet"
	"nereus/coordinator/internal/linkserver"
	"nereus/shared/link"
	"nereus/shared/wire"
)

const (
	// refreshPatience is how long a put waits for nodes to look at its image, so that a claim right after it gets the
	// new one. A pull that takes longer goes on.
	refreshPatience = time.Second
	refreshTimeout  = time.Hour
)

// imagePut is the latest put of an environment, kept for the drivers that were unlinked at that time.
type imagePut struct {
	image string
	at    time.Time
}

// refreshImageEverywhere has each node replace its idle runners if the tag of an environment's image has moved.
func (c *Coordinator) refreshImageEverywhere(ctx context.Context, env fleet.Environment) {
	var refreshes []<-chan struct{}
	c.update(func(*fleet.Fleet) {
		c.puts[env.ID] = imagePut{env.Image, time.Now()}
		for _, l := range c.links {
			refreshes = append(refreshes, c.refreshImage(l, env.Image))
		}
	})
	ctx, cancel := context.WithTimeout(ctx, refreshPatience)
	defer cancel()
	for _, done := range refreshes {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
}

// refreshImagesPutSince makes up for the puts that a driver has missed. The caller holds mu.
func (c *Coordinator) refreshImagesPutSince(l *linkserver.Link, since time.Time) {
	refreshed := map[string]bool{}
	for _, put := range c.puts {
		if put.at.After(since) && !refreshed[put.image] {
			refreshed[put.image] = true
			c.refreshImage(l, put.image)
		}
	}
}

// refreshImage looks first at the node's own copy, which a registry that hangs must not delay. The caller holds mu.
func (c *Coordinator) refreshImage(l *linkserver.Link, image string) <-chan struct{} {
	done := make(chan struct{})
	if c.life.Err() != nil {
		close(done)
		return done
	}
	c.workers.Go(func() {
		defer close(done)
		ctx, cancel := context.WithTimeout(c.life, refreshTimeout)
		defer cancel()
		_, err := linkserver.Call[wire.Done](ctx, l, link.RefreshImage{Image: image, SkipPull: true})
		if err == nil && c.options.PullOnPut {
			_, err = linkserver.Call[wire.Done](ctx, l, link.RefreshImage{Image: image})
		}
		if err != nil {
			c.log.Info("a node keeps its copy of an image", "image", image, "driver_id", l.DriverID, "error", err)
		}
	})
	return done
}
