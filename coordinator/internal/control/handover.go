package control

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"nereus/coordinator/internal/fleet"
	"nereus/coordinator/internal/linkserver"
	"nereus/coordinator/internal/nomad"
	"nereus/shared/link"
	"nereus/shared/wire"
)

// ErrHandedOver says that this coordinator will not reach a node again, since its driver dials the successor.
var ErrHandedOver = wire.Failf(wire.Unavailable, "the runner's node is now linked to this coordinator's successor")

// LinkedDrivers returns the ids of the drivers that follow Redial, and of the released ones, which keep only one link.
func (c *Coordinator) LinkedDrivers() (redialling, released []string) {
	for _, l := range c.allLinks() {
		if l.Version >= link.PeersVersion {
			redialling = append(redialling, l.DriverID)
		} else {
			released = append(released, l.DriverID)
		}
	}
	return redialling, released
}

// Redial asks drivers to link to a successor too. Whether they do shows there.
func (c *Coordinator) Redial(ctx context.Context, drivers []string) {
	c.onLinks(drivers, func(l *linkserver.Link) { _, _ = linkserver.Call[wire.Done](ctx, l, link.Redial{}) })
}

// Unlink makes drivers dial again, at the cost of the streams through them.
func (c *Coordinator) Unlink(_ context.Context, drivers []string) {
	c.onLinks(drivers, (*linkserver.Link).Close)
}

func (c *Coordinator) onLinks(drivers []string, act func(*linkserver.Link)) {
	var acting sync.WaitGroup
	for _, l := range c.allLinks() {
		if slices.Contains(drivers, l.DriverID) {
			acting.Go(func() { act(l) })
		}
	}
	acting.Wait()
}

// HandOver gives up the lead for good. From now on nothing waits for a link to come back.
//
// A driver whose handshake was under way when the listener passed on has linked here, and was not asked to redial. So every
// link that LinkedDrivers did not name is closed.
func (c *Coordinator) HandOver(redialled []string) {
	c.Resign()
	c.update(func(*fleet.Fleet) { c.spreadNews() })
	for _, l := range c.allLinks() {
		if !slices.Contains(redialled, l.DriverID) {
			l.Close()
		}
	}
}

// Announcing ends once the coordinator has handed over and lacks a link. That driver dials the successor, so the feed here
// would never have its endings, and readers must move there.
func (c *Coordinator) Announcing() context.Context { return c.announcing }

// handedOver needs mu.
func (c *Coordinator) handedOver() bool { return c.standing.self.Stage == nomad.Replaced }

// HasServingPeers reports whether another coordinator would go on serving beside a successor.
func (c *Coordinator) HasServingPeers() (found bool) {
	c.view(func(*fleet.Fleet) {
		found = slices.ContainsFunc(c.standing.Peers, func(peer nomad.Member) bool { return peer.Stage == nomad.Serving })
	})
	return found
}

// CheckNomad returns why a successor could not work with Nomad, as with a wrong token or a broken job template. A token may
// also hide the others from it, so it must be told whether there are any.
func (c *Coordinator) CheckNomad(ctx context.Context, besideOthers bool) error {
	if _, err := c.options.Nomad.Cluster(ctx); err != nil {
		return err
	}
	return c.await(ctx, func(*fleet.Fleet) error {
		if besideOthers && c.standing.Alone != nil {
			return fmt.Errorf("it cannot run beside the other coordinators, because %w", c.standing.Alone)
		}
		if c.standing.tookPart { // which is Ready
			return nil
		}
		return fmt.Errorf("%w: the environments cannot be read: %s", fleet.ErrNomadUnreachable, c.nomadStatus.get().Problem)
	})
}

// AwaitLinks returns the drivers that have not linked by the context's deadline, and why the latest handshake failed.
func (c *Coordinator) AwaitLinks(ctx context.Context, drivers []string) (missing []string, refusal string) {
	missing = slices.Clone(drivers)
	_ = c.await(ctx, func(*fleet.Fleet) error {
		if missing = slices.DeleteFunc(missing, func(id string) bool { return c.links[id] != nil }); len(missing) > 0 {
			return fleet.ErrNodeUnreachable
		}
		return nil
	})
	last, _ := c.server.LastRefusal()
	return missing, last.Reason
}
