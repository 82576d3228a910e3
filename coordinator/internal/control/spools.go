package control

import (
	"context"

	"nereus/coordinator/internal/fleet"
	"nereus/coordinator/internal/linkserver"
	"nereus/shared/link"
)

// noteSpool wakes AwaitSpools if snapshots wait on a node that has just reported.
func (c *Coordinator) noteSpool(node *link.Node) {
	if node != nil && node.Spooled > 0 {
		select {
		case c.spooled <- struct{}{}:
		default:
		}
	}
}

// AwaitSpools returns the links to the nodes on which snapshots wait, as soon as there is one. It serves one caller.
func (c *Coordinator) AwaitSpools(ctx context.Context) (drivers []*linkserver.Link) {
	for {
		nodes := scan(c, c.fleet.Nodes(), func(n fleet.Node) bool { return n.Report.Spooled > 0 })
		c.view(func(*fleet.Fleet) {
			for _, node := range nodes {
				if driver := c.links[node.DriverID]; driver != nil {
					drivers = append(drivers, driver)
				}
			}
		})
		if len(drivers) > 0 {
			return drivers
		}
		select {
		case <-c.spooled:
		case <-ctx.Done():
			return nil
		}
	}
}
