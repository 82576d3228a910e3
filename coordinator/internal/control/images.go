package control

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"nereus/coordinator/internal/fleet"
	"nereus/coordinator/internal/linkserver"
	"nereus/coordinator/internal/nomad"
	"nereus/shared/link"
	"nereus/shared/wire"
)

const (
	// refreshPatience is how long a put waits for nodes to look at its image, so that a claim right after it gets the
	// new one. A pull that takes longer goes on.
	refreshPatience = time.Second
	refreshTimeout  = time.Hour
	// putsShared bounds the puts in a presence. A put waits for the peers, so they miss none unless so many come at once.
	putsShared = 16
)

// refreshImageEverywhere has each node replace its idle runners if the tag of an environment's image has moved. The put
// is kept for the drivers that are unlinked now, and for the peers.
func (c *Coordinator) refreshImageEverywhere(ctx context.Context, env fleet.Environment) {
	var refreshes []<-chan struct{}
	c.update(func(*fleet.Fleet) {
		c.puts[env.ID] = nomad.ImagePut{Environment: env.ID, Image: env.Image, At: time.Now()}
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
		if put.At.After(since) && !refreshed[put.Image] {
			refreshed[put.Image] = true
			c.refreshImage(l, put.Image)
		}
	}
}

// latestPuts needs mu.
func (c *Coordinator) latestPuts() []nomad.ImagePut {
	puts := slices.SortedFunc(maps.Values(c.puts), func(a, b nomad.ImagePut) int {
		return cmp.Or(b.At.Compare(a.At), cmp.Compare(a.Environment, b.Environment))
	})
	return puts[:min(len(puts), putsShared)]
}

// takePeersPuts passes a put that a peer has taken on to the drivers which that peer does not reach. It forgets the
// puts of environments that any coordinator has deleted. The caller holds mu.
func (c *Coordinator) takePeersPuts(f *fleet.Fleet) {
	deleted := func(environment int, _ nomad.ImagePut) bool {
		_, exists := f.Pool(environment)
		return !exists
	}
	maps.DeleteFunc(c.puts, deleted)
	for _, peer := range c.standing.Peers {
		for _, put := range peer.Puts {
			if !put.At.After(c.puts[put.Environment].At) || put.At.Before(c.started) || deleted(put.Environment, put) {
				continue
			}
			c.puts[put.Environment] = put
			for id, l := range c.links {
				if !slices.Contains(peer.Drivers, id) {
					c.refreshImage(l, put.Image)
				}
			}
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
