package fleet

import (
	"fmt"
	"time"
)

// firstLinkPatience is how long after the start the grace may be put off while no driver has linked.
//
// A coordinator that restarts with a wrong link secret or an expired certificate hears from no node at all. If Nomad
// sees those nodes healthy, the fault is most likely the coordinator's own, and an operator can mend it without loss.
const firstLinkPatience = time.Hour

// awaitsFirstLink reports whether no driver has linked since the start, although this one looks healthy to Nomad.
func (d *Directory) awaitsFirstLink(host *driver) bool {
	for id := range d.nomad.nodesByDriver[host.id] {
		if n := d.nomad.nodes[id]; !d.anyLinked && n.Ready() && n.Drivers.Nereus.Healthy {
			return true
		}
	}
	return false
}

// graceEnd returns when an unlinked driver is given up. A grace that was put off begins anew when that ends, so that
// an operator has the time to mend one node after another.
func (d *Directory) graceEnd(host *driver) time.Time {
	extended := d.started.Add(firstLinkPatience)
	if !host.gracePutOff {
		extended = earliest(extended, host.graceResumed.Add(d.settings.NodeGrace))
	}
	return latest(d.unreachedSince(host).Add(d.settings.NodeGrace), extended)
}

func (d *Directory) reviewGrace(host *driver) {
	if putOff := d.awaitsFirstLink(host); putOff != host.gracePutOff {
		d.putOffDrivers += oneIf(putOff) - oneIf(host.gracePutOff)
		host.gracePutOff, host.graceResumed = putOff, d.now
		d.driverChanged(host)
	}
	host.neverLinks = host.peer.DriverID == "" && d.due(driverSubject(host.id), d.started.Add(d.settings.linkPatience()))
	// The grace may begin anew, as when a peer turns out to reach the driver.
	if past := !host.linked && d.due(driverSubject(host.id), d.graceEnd(host)); past != host.pastGrace {
		host.pastGrace = past
		d.takeOpenSlots(host, nil)
		d.driverChanged(host)
	}
}

// JournalOutOfReach is a view of why an ending that no linked driver knows may still be on record. It is nil if it cannot.
// Unlike Uncertainty it counts nodes without slots, since a journal outlasts them.
func (d *Directory) JournalOutOfReach() error {
	for _, host := range d.drivers {
		if !host.linked && !host.pastGrace && !host.neverLinks || host.onlyPeersReach {
			return fmt.Errorf("%w, and may remember it", ErrNodeUnreachable)
		}
	}
	return nil
}

// LinkProblem is a view that says that no driver has linked since the start although Nomad sees some as healthy.
// Otherwise it is empty.
func (d *Directory) LinkProblem() string {
	if d.putOffDrivers == 0 {
		return ""
	}
	return fmt.Sprintf("no driver has linked since the coordinator started, although Nomad sees %d as healthy; check the "+
		"link's secret, certificate and address (their runners are not given up before %s)",
		d.putOffDrivers, formatTime(d.started.Add(max(firstLinkPatience, d.settings.NodeGrace))))
}

// withLinkProblem adds the likely cause to an error about nodes that are out of reach.
func (d *Directory) withLinkProblem(err error) error {
	if problem := d.LinkProblem(); problem != "" {
		return fmt.Errorf("%w: %s", err, problem)
	}
	return err
}
