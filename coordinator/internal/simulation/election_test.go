package simulation

import (
	"maps"
	"slices"
	"time"

	"nereus/coordinator/internal/fleet"
)

const (
	roundInterval = 2 * time.Second
	// lockLife is how long a lock, or a coordinator's presence, lasts without a renewal.
	lockLife = 10 * time.Second
)

// roster models the locked variables in which coordinators meet.
type roster struct {
	// term is the latest that has begun, and leader holds it while it is present.
	term    uint64
	leader  string
	members map[string]*member
}

type member struct {
	// drivers has the time from which each has been listed.
	drivers map[string]time.Time
	expires time.Time
}

// present returns nil for a coordinator whose presence has expired.
func (n *nomad) present(instance string) *member {
	if m := n.roster.members[instance]; m != nil && (n.down > 0 || n.w.now.Before(m.expires)) {
		return m
	}
	return nil
}

// renew is Nomad's side of a round. It returns the coordinator's term, or 0, and its peers.
func (n *nomad) renew(c *coordinator, drivers []string, mayTakeOver bool) (term uint64, peers []fleet.Peer) {
	r, now := &n.roster, n.w.now
	maps.DeleteFunc(r.members, func(instance string, _ *member) bool { return n.present(instance) == nil || instance == c.predecessor })
	if r.members[r.leader] == nil {
		r.leader = ""
	}
	me := &member{drivers: map[string]time.Time{}, expires: now.Add(lockLife)}
	for _, id := range drivers {
		me.drivers[id] = now
		if before := r.members[c.instance]; before != nil && !before.drivers[id].IsZero() {
			me.drivers[id] = before.drivers[id]
		}
	}
	r.members[c.instance] = me
	// A takeover does not wait for the leader to hear of it, so two may believe that they lead.
	if r.leader == "" || mayTakeOver && len(drivers) > len(r.members[r.leader].drivers) {
		r.leader, r.term = c.instance, fleet.TermWithoutLock+n.write()
		n.w.history.terms++
		n.w.logf("%s leads in term %d", c.instance, r.term)
	}
	for _, instance := range slices.Sorted(maps.Keys(r.members)) {
		if instance != c.instance {
			peers = append(peers, fleet.Peer{Instance: instance, Leads: instance == r.leader, Drivers: slices.Sorted(maps.Keys(r.members[instance].drivers))})
		}
	}
	if r.leader == c.instance {
		term = r.term
	}
	return term, peers
}

// holdRound renews a coordinator's presence and lead. One that has had more links than the leader for a while takes over.
func (c *coordinator) holdRound() {
	w, drivers := c.w, slices.Sorted(maps.Keys(c.links))
	until, mayTakeOver := w.now.Add(lockLife), c.roundsAhead > 3
	var term uint64
	var peers []fleet.Peer
	var newLoss bool
	c.call(func(n *nomad) error {
		term, peers = n.renew(c, drivers, mayTakeOver)
		for id := range n.losses {
			newLoss = newLoss || !c.knowsLoss[id]
		}
		return nil
	}, func(f *fleet.Fleet, err error) {
		c.after(roundInterval, c.holdRound)
		if err != nil {
			return
		}
		if c.roundsAhead++; !slices.ContainsFunc(peers, func(p fleet.Peer) bool { return p.Leads && len(p.Drivers) < len(drivers) }) {
			c.roundsAhead = 0
		}
		if newLoss || term != 0 && term != c.term {
			c.list(func(error) {})
		}
		c.term, c.peers = term, peers
		f.SetPeers(peers)
		f.Lead(term, until)
	})
}

// knowsPeerOn reports whether the coordinator has heard that another reaches a node.
func (c *coordinator) knowsPeerOn(n *node) bool {
	return slices.ContainsFunc(c.peers, func(p fleet.Peer) bool { return slices.Contains(p.Drivers, n.driverID) })
}
