package control

import "nereus/shared/link"

// noteMilestones passes a runner's start and end to OnStart and OnEnd, if this coordinator has seen all that led to them. The
// caller holds mu.
//
// It goes by reports, which come in order. The answer to a release may bring a runner's end before its last execution's.
func (c *Coordinator) noteMilestones(runner *link.Task) {
	if runner == nil || !runner.Runner {
		return
	}
	reached := c.fleet.NoteMilestones(*runner)
	if !c.standing.countsVerdicts() {
		return
	}
	if reached.Start && runner.Started.After(c.started) && c.options.OnStart != nil {
		c.options.OnStart(*runner)
	}
	if reached.End && runner.Lease != nil && runner.Lease.Granted.After(c.started) && c.options.OnEnd != nil {
		c.options.OnEnd(*runner, reached.Executions)
	}
}
