package uplink

import (
	"cmp"
	"context"
	"slices"
	"time"

	"nereus/shared/link"
)

// maxCoordinators bounds the coordinators that are remembered, since each restart of one brings a new id.
const maxCoordinators = 64

// coordinator is one run of a coordinator that has been linked.
type coordinator struct {
	id      string
	grace   time.Duration
	version int
	link    *openLink // nil while it is not linked
}

// known needs mu.
func (c *Client) known(id string) *coordinator {
	if i := slices.IndexFunc(c.coordinators, func(known *coordinator) bool { return known.id == id }); i >= 0 {
		return c.coordinators[i]
	}
	return nil
}

// adopt takes a session that an endpoint has answered, and returns the link to its coordinator. If that one is linked
// already, as through another of its addresses, the session is closed before its snapshot and so disturbs nothing.
func (c *Client) adopt(ctx context.Context, e *endpoint, session *link.Session, welcome link.Welcome) *openLink {
	c.mu.Lock()
	peer := c.known(welcome.Coordinator)
	if peer == nil {
		peer = c.remember(welcome, session.Version)
	}
	isNew := peer.link == nil
	if isNew {
		peer.link = newOpenLink(session)
	}
	l := peer.link
	e.reached, e.problem = peer, ""
	c.mu.Unlock()

	c.node.LinksChanged()
	if !isNew {
		session.Close()
		return l
	}
	c.log.Info("linked to the coordinator", "address", e.address, "coordinator", peer.id)
	c.workers.Go(func() {
		err := c.serve(ctx, l, welcome.Resume)
		c.mu.Lock()
		peer.link, c.lastUnlinked = nil, time.Now()
		c.mu.Unlock()
		if l.end(err); ctx.Err() == nil {
			c.node.LinksChanged()
		}
	})
	return l
}

// remember needs mu.
func (c *Client) remember(welcome link.Welcome, version int) *coordinator {
	if i := slices.IndexFunc(c.coordinators, c.isGone); i >= 0 && len(c.coordinators) >= maxCoordinators {
		c.coordinators = slices.Delete(c.coordinators, i, i+1)
	}
	peer := &coordinator{id: welcome.Coordinator, grace: welcome.Grace, version: version}
	c.coordinators = append(c.coordinators, peer)
	return peer
}

// Coordinator says how long a coordinator waits for this node, which is 0 before the first link, and whether it is gone
// for good. One that merely does not answer is not: the network may be at fault.
func (c *Client) Coordinator(id string) (grace time.Duration, gone bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if peer := c.known(id); peer != nil {
		return peer.grace, c.isGone(peer)
	}
	if len(c.coordinators) == 0 {
		return 0, false
	}
	// An earlier driver knew it. It may be at any address that has not answered yet.
	unresolved := slices.ContainsFunc(c.names, func(n *name) bool { return len(n.endpoints) == 0 })
	return c.latest().grace, !unresolved && !c.anyEndpointReached(nil)
}

// isGone says that a coordinator is not linked and cannot be dialled: another now answers at each of its addresses, or
// they have left their name. It needs mu.
func (c *Client) isGone(peer *coordinator) bool {
	return peer.link == nil && !c.anyEndpointReached(peer)
}

func (c *Client) anyEndpointReached(peer *coordinator) bool {
	return slices.ContainsFunc(c.names, func(n *name) bool {
		return slices.ContainsFunc(n.endpoints, func(e *endpoint) bool { return e.reached == peer })
	})
}

func (c *Client) latest() *coordinator { return c.coordinators[len(c.coordinators)-1] }

// Version returns the highest version among the links. Without any it is that of the latest coordinator, and before the
// first this driver's own.
func (c *Client) Version() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.coordinators) == 0 {
		return link.Version
	}
	return cmp.Or(c.linkedVersion(), c.latest().version)
}

// EnvironmentImages returns the images of all environments. They are known only while some coordinator is linked, and each
// that is has named them.
func (c *Client) EnvironmentImages() (names []string, known bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, peer := range c.coordinators {
		if peer.link == nil {
			continue
		}
		keep := peer.link.images.Load()
		if keep == nil || keep.Incomplete {
			return nil, false
		}
		names, known = append(names, keep.Images...), true
	}
	slices.Sort(names)
	return slices.Compact(names), known
}

// linkedVersion is 0 without a link. It needs mu.
func (c *Client) linkedVersion() (highest int) {
	for _, peer := range c.coordinators {
		if peer.link != nil {
			highest = max(highest, peer.version)
		}
	}
	return highest
}
