package fleet

import (
	"fmt"

	"nereus/shared/link"
	"nereus/shared/verdict"
)

// handover is how far this instance has come in giving a runner to a client. The states are in order; a handover that
// fails returns to the first.
type handover int

const (
	notHanded  handover = iota
	granting            // the driver is being asked
	delivering          // the client is being told
	delivered
)

// Delivered says whether the client has been told of its runner.
func (c *Claims) Delivered(runnerID string, told bool) {
	if t := c.runners.tasks[runnerID]; t != nil && t.handover == delivering {
		if t.handover = notHanded; told {
			t.handover = delivered
		}
		c.agenda.add(t.subject())
	}
}

// reviewLease confirms a lease that its client heard of, and releases one that it did not. If an instance that is gone
// asked for it, or a retry with its idempotency key may still do so, the client gets the grace to show up.
func (c *Claims) reviewLease(runnerID string) {
	t := c.runners.tasks[runnerID]
	if t == nil || t.ended() || !t.linked() || t.State != link.Claimed {
		return
	}
	if c.notePeersGrant(t); t.Lease.Confirmed {
		return
	}
	switch t.handover {
	case granting, delivering:
	case delivered:
		c.runners.ask(t, link.Amend{RunnerID: t.ID})
	case notHanded:
		if c.runners.isPeer(t.Lease.Coordinator) {
			t.leaseSeen = c.now // only the one that asked knows whether its client has heard
		}
		// A retry may have got this runner from another coordinator, even if this one would choose a newer.
		mayBeRetried := t.Lease.Key != "" && (c.notices.hasCompany() || c.runnerOfKey(t.Lease.Key) == t)
		abandoned := t.Lease.Coordinator == c.settings.Instance && !mayBeRetried
		if abandoned || c.due(t.subject(), t.leaseSeen.Add(c.settings.NodeGrace)) {
			unheard := c.because(verdict.Released, "the answer to its claim never reached a client")
			c.runners.ask(t, link.End{RunnerID: t.ID, Verdict: unheard, UnlessConfirmed: true})
		}
	}
}

// runnerOfKey returns the runner that an idempotency key stands for: one that a client heard of, or else the newest
// that it may yet hear of.
func (c *Claims) runnerOfKey(key string) *task {
	var newest *task
	for _, id := range c.runners.tasksByKey.ids(key) {
		switch t := c.runners.tasks[id]; {
		case c.runners.placementOf(t.Task, t.driver) == contradicted:
		case t.Lease.Confirmed || t.handover >= delivering:
			return t
		case !t.ended() && !t.busy && (newest == nil || t.Lease.Granted.After(newest.Lease.Granted)):
			newest = t
		}
	}
	return newest
}

// Reclaim returns the runner that an earlier claim with the same key was granted; the caller must then follow with
// Delivered. It returns nil if there was none. Claims with one key must not overlap.
func (c *Claims) Reclaim(request Claim) (*link.Task, error) {
	t := c.runnerOfKey(request.Key)
	// A client may have heard of that one from another coordinator, whose confirmation is still on its way.
	_, hasKey := c.runners.tasksByKey[request.Key][request.KeyRunner]
	if given := c.runners.tasks[request.KeyRunner]; hasKey && t != nil && !t.Lease.Confirmed && !given.ended() {
		t = given
	}
	switch {
	case t == nil && !c.nomad.listed:
		return nil, errEnvironmentsUnread
	case t == nil && c.inventory.stockOf(request.Environment).blindSpots.unseen+c.runners.reachedOnlyByPeers > 0:
		return nil, c.runners.withLinkProblem(fmt.Errorf("%w, and may hold the runner of this idempotency key", ErrNodeUnreachable))
	case t == nil:
		return nil, nil
	case t.Lease.Digest != request.Digest:
		return nil, ErrKeyReused
	}
	if t.handover == notHanded {
		t.handover = delivering
	}
	return new(c.runners.merged(t)), nil
}
