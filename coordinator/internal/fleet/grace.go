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
func (f *Fleet) awaitsFirstLink(d *driver) bool {
	n := f.nodes[d.nodeID]
	return !f.anyLinked && n != nil && n.driverID == d.id && n.Ready() && n.Drivers.Nereus.Healthy
}

// graceEnd returns when an unlinked driver is given up. A grace that was put off begins anew when that ends, so that
// an operator has the time to mend one node after another.
func (f *Fleet) graceEnd(d *driver) time.Time {
	extended := f.started.Add(firstLinkPatience)
	if !d.gracePutOff {
		extended = earliest(extended, d.graceResumed.Add(f.settings.NodeGrace))
	}
	return latest(d.since.Add(f.settings.NodeGrace), extended)
}

func (f *Fleet) reviewGrace(d *driver) {
	if putOff := f.awaitsFirstLink(d); putOff != d.gracePutOff {
		f.putOffDrivers += count(putOff) - count(d.gracePutOff)
		d.gracePutOff, d.graceResumed = putOff, f.now
		f.reviewDriver(d)
	}
}

// LinkProblem says that no driver has linked since the start although Nomad sees some as healthy, or else is empty.
func (f *Fleet) LinkProblem() string {
	if f.putOffDrivers == 0 {
		return ""
	}
	return fmt.Sprintf("no driver has linked since the coordinator started, although Nomad sees %d as healthy; check the "+
		"link's secret, certificate and address (their runners are not given up before %s)",
		f.putOffDrivers, formatTime(f.started.Add(max(firstLinkPatience, f.settings.NodeGrace))))
}

// withLinkProblem adds the likely cause to an error about nodes that are out of reach.
func (f *Fleet) withLinkProblem(err error) error {
	if problem := f.LinkProblem(); problem != "" {
		return fmt.Errorf("%w: %s", err, problem)
	}
	return err
}

func formatTime(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05 MST") }
