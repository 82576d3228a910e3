package control

import (
	"maps"
	"slices"

	"nereus/coordinator/internal/fleet"
	"nereus/coordinator/internal/linkserver"
	"nereus/shared/link"
)

func (c *Coordinator) linked(l *linkserver.Link, node link.Node, snapshot []link.Task) {
	var old *linkserver.Link
	c.update(func(f *fleet.Fleet) {
		old, c.links[l.DriverID] = c.links[l.DriverID], l
		f.Linked(l.Peer, node, snapshot)
		c.linksMade++
		clear(c.unknownRunners)
		c.spreadNews()
		for _, image := range c.staleImages[l.DriverID] {
			c.refreshImage(l, image)
		}
		delete(c.staleImages, l.DriverID)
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
		switch {
		case c.links[l.DriverID] != l:
		case report.Task != nil:
			f.TaskReported(l.DriverID, *report.Task)
		case report.Node != nil:
			f.NodeReported(l.DriverID, *report.Node)
		case report.Execution != nil && report.Execution.Verdict != nil:
			if runner, ok := f.Task(report.Execution.RunnerID); ok && runner.DriverID == l.DriverID {
				c.publish(Event{Task: runner.Task, Execution: new(refine(*report.Execution, runner))})
			}
		}
	})
}

func (c *Coordinator) allLinks() (links []*linkserver.Link) {
	c.read(func(*fleet.Fleet) { links = slices.Collect(maps.Values(c.links)) })
	return links
}
