package control

import (
	"context"
	"slices"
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

// refreshImageEverywhere has each node replace its idle runners if the image's tag has moved.
func (c *Coordinator) refreshImageEverywhere(ctx context.Context, image string) {
	var refreshes []<-chan struct{}
	c.read(func(f *fleet.Fleet) {
		for _, node := range f.Nodes() {
			if l := c.links[node.DriverID]; l != nil {
				refreshes = append(refreshes, c.refreshImage(l, image))
			} else if stale := c.staleImages[node.DriverID]; node.DriverID != "" && !slices.Contains(stale, image) {
				c.staleImages[node.DriverID] = append(stale, image)
			}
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
