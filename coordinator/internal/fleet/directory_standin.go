package fleet

import (
	"fmt"

	"nereus/coordinator/internal/cause"
	"nereus/shared/verdict"
)

// Nomad does not hear of each runner in an open slot. So if a node stays away from a coordinator's start until the end of
// its grace, or only others have reached it, the leader cannot name the runners that are lost with it. For each of its slots,
// the loss of a stand-in is stored. Users never see a stand-in. It lends its verdict to the true runner where that is known
// or when the node returns, and until then to unknown ids.

func standInID(environment int, allocID string) string { return fmt.Sprint(environment, "-", allocID) }

func (t *task) isStandIn() bool {
	return t.driver == nil && t.ID == standInID(t.Environment, t.AllocID)
}

// presumedRunner returns the id of the runner that Nomad names in an allocation, or of an open slot's stand-in. It is
// empty if Nomad has heard of no start.
func presumedRunner(environment int, alloc cause.Allocation) string {
	if alloc.OpenSlot() {
		return standInID(environment, alloc.ID)
	}
	return alloc.RunnerID(TaskName)
}

// PresumedLoss is a view of the likely verdict of an environment's runner that no linked driver knows, or nil.
func (d *Directory) PresumedLoss(environment int) *verdict.Verdict {
	for _, id := range d.standIns.ids(JobID(environment)) {
		if t := d.tasks[id]; t.hasOpenLoss() && !t.loss.journalled {
			fact := fmt.Sprintf("no linked node knows the runner, and the lost node %s had slots of its environment", t.NodeName)
			presumed := t.loss.verdict.With(verdict.Evidence{Source: verdict.FromCoordinator, Time: t.loss.verdict.Time, Fact: fact})
			presumed.Inferred = true
			return &presumed
		}
	}
	return nil
}
