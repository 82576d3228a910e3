package control

import (
	"cmp"
	"context"

	"nereus/coordinator/internal/fleet"
	"nereus/shared/link"
)

// Abilities is what a claimed runner can do for a run, which depends on its sandbox and on the age of its driver.
type Abilities struct {
	NodeName    string
	LinkVersion int
	// Room is nil if it cannot isolate steps, and WhyNoRoom then says why.
	Room      *link.StepRoom
	WhyNoRoom string
}

// Abilities waits for an unlinked node as long as the context allows.
func (c *Coordinator) Abilities(ctx context.Context, runnerID string) (Abilities, error) {
	driver, err := c.locate(ctx, runnerID, false)
	if err != nil {
		return Abilities{}, err
	}
	var runner fleet.Entry
	c.view(func(f *fleet.Fleet) { runner, _ = f.Task(runnerID) })
	can := Abilities{NodeName: runner.NodeName, LinkVersion: driver.Version, Room: runner.StepRoom}
	switch {
	case can.Room != nil:
	case runner.Sandbox != link.Direct:
		can.WhyNoRoom = "it is in Docker's sandbox"
	default:
		can.WhyNoRoom = "an older driver has started it"
		for _, node := range scan(c, c.fleet.Nodes(), func(n fleet.Node) bool { return n.DriverID == driver.DriverID }) {
			can.WhyNoRoom = cmp.Or(node.Report.IsolationProblem, can.WhyNoRoom)
		}
	}
	return can, nil
}
