package lifecycle

import (
	"fmt"
	"slices"

	"nereus/shared/link"
	"nereus/shared/verdict"
)

// leavesSnapshot has the endings that a runner's client has neither asked for nor caused.
// When a lost node returns, Nomad's stop and the coordinator's NodeLost race, and the files must not depend on which is first.
var leavesSnapshot = []verdict.Reason{verdict.Inactive, verdict.Stopped, verdict.Drained, verdict.Preempted, verdict.NodeLost}

// beginFinalSnapshot decides, in one change with a runner's ending, whether that leaves a snapshot.
func beginFinalSnapshot(task *link.Task) {
	switch reason := task.Verdict.Reason; {
	case task.Lease == nil || !task.Lease.SnapshotOnEnd || task.FinalSnapshot != nil:
	case slices.Contains(leavesSnapshot, reason):
		task.FinalSnapshot = &link.FinalSnapshot{State: link.Packing}
	default:
		task.FinalSnapshot = &link.FinalSnapshot{State: link.Missing, Problem: fmt.Sprintf("a runner that ends as %s leaves no snapshot", reason)}
	}
}

// AwaitsPacking reports whether a runner has ended, and its files are still needed for its snapshot.
func AwaitsPacking(task link.Task) bool {
	return task.FinalSnapshot != nil && task.FinalSnapshot.State == link.Packing
}

// AdvanceFinalSnapshot records what has become of a runner's snapshot, unless that is final.
func AdvanceFinalSnapshot(task *link.Task, to link.FinalSnapshot) bool {
	from := task.FinalSnapshot
	if !from.Pending() || to.State == from.State || to.State == link.Packing {
		return false
	}
	task.FinalSnapshot = &to
	return true
}
