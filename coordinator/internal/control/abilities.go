package control

import (
	"cmp"
	"context"

	"nereus/coordinator/internal/fleet"
	"nereus/shared/link"
)

// Abilities is what a claimed runner can do, which depends on its sandbox and on the age of its driver.
type Abilities struct {
	Environment int
	NodeName    string
	LinkVersion int
	// Room is nil if it cannot isolate steps, and WhyNoRoom then says why.
	Room      *link.StepRoom
	WhyNoRoom string
	// WhyNoSnapshots is empty if it can take one.
	WhyNoSnapshots string
}

// Abilities waits for an unlinked node as long as the context allows.
func (c *Coordinator) Abilities(ctx context.Context, runnerID string) (Abilities, error) {
	driver, err := c.locate(ctx, runnerID, false)
	if err != nil {
		return Abilities{}, err
	}
	var runner fleet.Entry
	c.view(func(f *fleet.Fleet) { runner, _ = f.Task(runnerID) })
	can := Abilities{Environment: runner.Environment, NodeName: runner.NodeName, LinkVersion: driver.Version, Room: runner.StepRoom}
	why := "an older driver has started it"
	if runner.Sandbox != link.Direct {
		why = "it is in Docker's sandbox"
	}
	if runner.ImageDigest == "" {
		can.WhyNoSnapshots = why
	}
	if can.Room == nil {
		can.WhyNoRoom = why
	}
	if can.Room == nil && runner.Sandbox == link.Direct {
		for _, node := range scan(c, c.fleet.Nodes(), func(n fleet.Node) bool { return n.DriverID == driver.DriverID }) {
			can.WhyNoRoom = cmp.Or(node.Report.IsolationProblem, can.WhyNoRoom)
		}
	}
	return can, nil
}
