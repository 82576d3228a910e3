package simulation

import (
	"errors"
	"slices"
	"time"

	"nereus/coordinator/internal/fleet"
	"nereus/shared/link"
)

// linkTimeout is how long a driver keeps the link to a coordinator that is silent.
const linkTimeout = 10 * time.Second

var errLinkBroke = errors.New("the link broke")

// route is the way from a node to one seat.
type route struct {
	link *connection // nil while the driver has none
	cut  int         // faults under way
	// unlinked is when the link last broke.
	unlinked time.Time
}

// connection delivers reports in order, until it breaks.
type connection struct {
	from        *node
	to          *coordinator
	broken      bool
	lastArrival time.Time
	// underWay counts the reports that the coordinator has yet to take in.
	underWay int
}

func (n *node) linked() bool {
	return slices.ContainsFunc(n.routes, func(r route) bool { return r.link != nil })
}

// send reports to every coordinator.
func (n *node) send(report link.Report) {
	for _, r := range n.routes {
		if r.link != nil {
			r.link.send(report)
		}
	}
}

func (l *connection) send(report link.Report) {
	w, c := l.to.w, l.to
	if arrival := w.now.Add(w.latency()); arrival.After(l.lastArrival) {
		l.lastArrival = arrival
	}
	l.underWay++
	w.at(l.lastArrival, func() {
		if l.broken {
			return
		}
		c.update(func(f *fleet.Fleet) {
			if l.underWay--; report.Slot != nil {
				c.heardOpen[report.Slot.AllocID] = report.Slot.Open
			}
			f.Reported(l.from.driverID, report)
		})
	})
}

// dial links to a seat's coordinator. A released driver knows only the first seat.
func (n *node) dial(s *seat) {
	c, r := s.coordinator, &n.routes[s.number]
	if c == nil || c.paused || r.link != nil || r.cut > 0 || n.released() && s.number > 0 {
		return
	}
	r.link = &connection{from: n, to: c}
	var snapshot link.Snapshot
	for _, a := range inOrder(n.w.nomad.allocs) {
		if a.node != n {
			continue
		}
		if c.heardOpen[a.ID] = a.slot.Open; a.slot.Open {
			snapshot.Slots = append(snapshot.Slots, a.slot)
		}
	}
	for _, r := range inOrder(n.journal) {
		if !r.Settled || n.w.now.Sub(r.Verdict.Time) < 30*time.Second {
			snapshot.Tasks = append(snapshot.Tasks, r.Task)
		}
	}
	n.w.logf("%s links to %s", n.driverID, c.instance)
	c.links[n.driverID] = r.link
	c.update(func(f *fleet.Fleet) { f.Linked(link.Peer{DriverID: n.driverID, Version: n.version}, snapshot) })
}

func (n *node) hangUp(s *seat) {
	r := &n.routes[s.number]
	l := r.link
	if l == nil {
		return
	}
	if n.vouchedFor(l.to) {
		n.lastVouchedFor = n.w.now
	}
	l.broken, r.link, r.unlinked = true, nil, n.w.now
	l.to.update(func(f *fleet.Fleet) {
		delete(l.to.links, n.driverID)
		f.Unlinked(n.driverID)
	})
}

// vouchedFor reports whether a coordinator has said for so long that it reaches the node that any leader has read it.
func (n *node) vouchedFor(by *coordinator) bool {
	m := n.w.nomad.present(by.instance)
	return m != nil && !m.drivers[n.driverID].IsZero() && n.w.now.Sub(m.drivers[n.driverID]) >= lockLife
}

// ask loses the request or its answer if the link breaks on the way. An operation on a slot may also be carried out long
// after it has timed out, even when its coordinator is gone.
func (c *coordinator) ask(action fleet.Ask) {
	w, l := c.w, c.links[action.DriverID]
	if w.require(l != nil, "link", "an operation on %s went to an unlinked node", action.TaskID); l == nil {
		return
	}
	if claim, isClaim := action.Request.(link.Claim); isClaim {
		w.checkOffer(c, w.history.runners[action.TaskID])
		w.checkQuota(c, claim.Lease)
		w.checkTurn(c, claim.Lease)
	}
	c.send(func() {
		answer, err := link.Task{}, errLinkBroke
		switch {
		case l.broken:
		case action.TaskID == "" && w.unlucky(0.1):
			w.after(w.upTo(15*time.Second), func() { _, _ = l.from.serve("", action.Request) })
		default:
			answer, err = l.from.serve(action.TaskID, action.Request)
		}
		w.soon(func() {
			c.update(func(f *fleet.Fleet) {
				if l.broken {
					answer, err = link.Task{}, errLinkBroke
				}
				f.Answered(action, answer, err)
			})
		})
	})
}

// notify has each driver pass a notice on to its other links.
func (c *coordinator) notify(action fleet.Notify) {
	for _, id := range action.DriverIDs {
		l := c.links[id]
		if c.w.require(l != nil && !l.from.released(), "link", "a notice went to %s, which cannot pass it on", id); l == nil {
			return
		}
		c.send(func() {
			for _, r := range l.from.routes {
				if !l.broken && r.link != nil && r.link != l {
					r.link.send(link.Report{Notice: &action.Notice})
				}
			}
		})
	}
}
