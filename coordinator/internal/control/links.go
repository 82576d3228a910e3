package control

import (
	"maps"
	"slices"

	"nereus/coordinator/internal/fleet"
	"nereus/coordinator/internal/linkserver"
	"nereus/shared/link"
)

func (c *Coordinator) resume(driverID string) (resume *link.Resume) {
	c.update(func(f *fleet.Fleet) { resume = f.Resume(driverID) }) // a view would not advance the time
	resume.Within += feedRewind                                    // for a reader that comes from another coordinator soon after this one's start
	return resume
}

// linked takes a driver's new link. If its last one has not been seen to end, that is closed and no longer heard.
func (c *Coordinator) linked(l *linkserver.Link, snapshot link.Snapshot) {
	var old *linkserver.Link
	c.update(func(f *fleet.Fleet) {
		if c.handedOver() { // its handshake began before that, and it belongs to the successor
			old = l
			return
		}
		old, c.links[l.DriverID] = c.links[l.DriverID], l
		c.refreshImagesPutSince(l, f.LinkChanged(l.DriverID))
		f.Linked(l.Peer, snapshot)
		c.unknownRunners.forgetAll()
		c.noteSpool(&snapshot.Node)
		c.spreadNews()
	})
	if old != nil {
		old.Close()
	}
}

func (c *Coordinator) unlinked(l *linkserver.Link) {
	c.update(func(f *fleet.Fleet) {
		if c.links[l.DriverID] == l {
			delete(c.links, l.DriverID)
			f.Unlinked(l.DriverID)
		}
	})
}

func (c *Coordinator) reported(l *linkserver.Link, report link.Report) {
	c.update(func(f *fleet.Fleet) {
		if c.links[l.DriverID] == l {
			if c.isPeersClaim(report) {
				c.spreadNews()
			}
			f.Reported(l.DriverID, report)
			c.noteSpool(report.Node)
			c.noteMilestones(report.Task)
			c.standing.overtaken = c.standing.overtaken || report.Notice != nil && report.Notice.Term > c.standing.Roster.Lead.Term
		}
	})
}

func (c *Coordinator) allLinks() (links []*linkserver.Link) {
	c.view(func(*fleet.Fleet) { links = slices.Collect(maps.Values(c.links)) })
	return links
}
