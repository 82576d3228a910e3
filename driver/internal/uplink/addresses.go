package uplink

import (
	"cmp"
	"context"
	"math/rand/v2"
	"net"
	"slices"
	"time"

	"nereus/shared/retry"
)

const (
	// The pause between attempts. The longest bounds how soon a restarted coordinator has heard from all its nodes.
	firstPause, longestPause = 20 * time.Millisecond, time.Second
	// resolveInterval trades how soon a coordinator that joins a name has its links against questions to the resolver.
	resolveInterval = 5 * time.Second
)

// name is one configured address, whose host may stand for several.
type name struct {
	address   string
	endpoints []*endpoint
	problem   string // of the last lookup
}

// endpoint is one IP address and port that a name stands for.
type endpoint struct {
	host, address string
	stopDialling  context.CancelFunc
	// reached is the coordinator that last answered there, or nil.
	reached *coordinator
	problem string
}

func (e *endpoint) linked() bool { return e.reached != nil && e.reached.link != nil }

func (n *name) linked() bool { return slices.ContainsFunc(n.endpoints, (*endpoint).linked) }

// problems says why a name leads to no link. Some of its endpoints may never answer, such as the IPv6 one of localhost.
func (n *name) problems() (problems []string) {
	if n.linked() {
		return nil
	}
	if n.problem != "" {
		problems = append(problems, n.problem)
	}
	for _, e := range n.endpoints {
		if e.problem != "" {
			problems = append(problems, e.address+": "+e.problem)
		}
	}
	return problems
}

// keepResolving follows a name. While that leads to no link it asks more often, since its coordinator may have moved.
func (c *Client) keepResolving(ctx context.Context, n *name) {
	for resolved := (time.Time{}); ctx.Err() == nil; _ = retry.Wait(ctx, longestPause) {
		c.mu.Lock()
		linked := n.linked()
		c.mu.Unlock()
		if linked && time.Since(resolved) < resolveInterval {
			continue
		}
		resolved = time.Now()
		if dropped := c.resolve(ctx, n); dropped {
			c.node.LinksChanged()
		}
	}
}

// resolve starts to dial a name's new endpoints, and reports whether it has dropped any. Their links stay until they end.
// A lookup that fails drops none.
func (c *Client) resolve(ctx context.Context, n *name) (dropped bool) {
	host, port, _ := net.SplitHostPort(n.address) // the configuration has been checked
	ips, err := c.lookUp(ctx, cmp.Or(host, "localhost"))
	c.mu.Lock()
	defer c.mu.Unlock()
	if err != nil {
		if ctx.Err() == nil {
			c.noteProblem(&n.problem, n.address, err)
		}
		return false
	}
	n.problem = ""
	var addresses []string
	for _, ip := range ips {
		address := net.JoinHostPort(ip, port)
		addresses = append(addresses, address)
		if !slices.ContainsFunc(n.endpoints, func(e *endpoint) bool { return e.address == address }) {
			listed, stop := context.WithCancel(ctx)
			e := &endpoint{host: host, address: address, stopDialling: stop}
			n.endpoints = append(n.endpoints, e)
			c.workers.Go(func() { c.keepDialling(ctx, listed, e) })
		}
	}
	n.endpoints = slices.DeleteFunc(n.endpoints, func(e *endpoint) bool {
		if slices.Contains(addresses, e.address) {
			return false
		}
		e.stopDialling()
		dropped = true
		return true
	})
	return dropped
}

// keepDialling keeps the coordinator at an endpoint linked, for as long as that is listed. A link lasts until ctx ends.
func (c *Client) keepDialling(ctx, listed context.Context, e *endpoint) {
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		session, welcome, err := c.connect(listed, e)
		if err == nil {
			began := time.Now()
			err = c.adopt(ctx, e, session, welcome).awaitNextDial(listed)
			if time.Since(began) > longestPause { // a link that is dropped at once must not be dialled in a hot loop
				pause = firstPause
			}
		}
		if err != nil && listed.Err() == nil {
			c.mu.Lock()
			c.noteProblem(&e.problem, e.address, err)
			c.mu.Unlock()
		}
		// The random part keeps all nodes from dialling a restarted coordinator at the same moment.
		if retry.Wait(listed, pause/2+rand.N(pause/2)) != nil {
			return
		}
	}
}

// noteProblem logs a problem unless it is the same as the last. It needs mu.
func (c *Client) noteProblem(last *string, address string, err error) {
	if problem := withoutLocalAddress(err); problem != *last {
		*last = problem
		c.log.Warn("not linked to the coordinator; trying again", "address", address, "error", problem)
	}
}
