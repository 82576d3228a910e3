package fleet

import (
	"cmp"
	"slices"
	"time"
)

// staleAfter is how long others may reach a driver that this coordinator does not, before it stops believing its records
// of that driver. It is more than a dead node's links can take to end one after another, and the peers to say so.
const staleAfter = 15 * time.Second

// Peer is another coordinator that lives, as it describes itself in Nomad.
type Peer struct {
	Instance string
	Leads    bool
	// Drivers are the ids of those that are linked to it.
	Drivers []string
}

// SetPeers takes all the other coordinators.
func (d *Directory) SetPeers(peers []Peer) {
	hadPeers, reached := d.hasPeers(), map[string]bool{}
	if hadPeers {
		d.lastHadPeers = d.now
	}
	d.peers = slices.SortedFunc(slices.Values(peers), func(a, b Peer) int { return cmp.Compare(a.Instance, b.Instance) })
	for i := range d.peers {
		d.peers[i].Drivers = slices.Sorted(slices.Values(d.peers[i].Drivers))
		for _, id := range d.peers[i].Drivers {
			reached[d.ensureDriver(id).id] = true
		}
	}
	for _, id := range sortedKeys(d.drivers) {
		host := d.drivers[id]
		changed := host.peerReaches != reached[id]
		if changed {
			host.peerReaches, host.peerReachChanged = reached[id], d.now
		}
		if !host.linked && (changed || hadPeers != d.hasPeers()) {
			d.driverChanged(host)
		}
	}
	for _, id := range sortedKeys(d.nomad.environments) {
		d.agenda.add(poolSubject(id))
	}
	d.agenda.add(noticeSubject)
}

func (d *Directory) hasPeers() bool { return len(d.peers) > 0 }

func (d *Directory) hadPeersSince(at time.Time) bool {
	return d.hasPeers() || !d.lastHadPeers.Before(at)
}

// Alone is a view of whether there is no other coordinator.
func (d *Directory) Alone() bool { return !d.hasPeers() }

// PeerReaches is a view of whether another coordinator is linked to a driver.
func (d *Directory) PeerReaches(driverID string) bool {
	return d.drivers[driverID] != nil && d.drivers[driverID].peerReaches
}

// LacksALinkFor is a view of whether some driver has been linked only to other coordinators for that long.
func (d *Directory) LacksALinkFor(length time.Duration) bool {
	if d.reachedOnlyByPeers == 0 {
		return false
	}
	for _, host := range d.drivers {
		if host.onlyPeersReach && d.now.Sub(latest(host.since, host.peerReachChanged)) >= length {
			return true
		}
	}
	return false
}

func (d *Directory) isPeer(instance string) bool {
	return slices.ContainsFunc(d.peers, func(p Peer) bool { return p.Instance == instance })
}

// leadingPeer returns the instance that says that it leads, if any.
func (d *Directory) leadingPeer() string {
	if i := slices.IndexFunc(d.peers, func(p Peer) bool { return p.Leads }); i >= 0 {
		return d.peers[i].Instance
	}
	return ""
}

// othersMayHaveUsed reports whether another coordinator may have filled or claimed on an unlinked driver, unseen by this
// one. What the peers say of their links is too late to rule that out.
func (d *Directory) othersMayHaveUsed(host *driver) bool { return d.hadPeersSince(host.since) }

// unreachedSince returns since when no coordinator is known to have reached an unlinked driver. A leader answers for that
// only while it has watched its peers without a break, as a lone one does only since its start.
func (d *Directory) unreachedSince(host *driver) time.Time {
	switch {
	case host.peerReaches:
		return d.now
	case d.othersMayHaveUsed(host):
		return latest(latest(host.since, host.peerReachChanged), d.lead.unbrokenSince)
	default:
		return host.since
	}
}

// reviewPeersReach forgets what lives on a driver that only others reach: they claim, release and refill there. This
// coordinator is then as after a start. It knows that it does not know, and names no runner as lost that has long ended.
func (d *Directory) reviewPeersReach(host *driver) {
	only := host.peerReaches && !host.linked
	d.reachedOnlyByPeers += oneIf(only) - oneIf(host.onlyPeersReach)
	host.onlyPeersReach = only
	if !only || host.forgotten || !d.due(driverSubject(host.id), latest(host.since, host.peerReachChanged).Add(staleAfter)) {
		return
	}
	host.forgotten = true
	for _, id := range sortedKeys(host.tasks) {
		// Only this coordinator knows that the client of an unconfirmed lease has heard of it.
		if t := host.tasks[id]; !t.ended() && (t.handover == notHanded || t.Lease != nil && t.Lease.Confirmed) {
			d.dropTask(t)
		}
	}
	d.takeOpenSlots(host, nil)
	d.driverChanged(host)
}
