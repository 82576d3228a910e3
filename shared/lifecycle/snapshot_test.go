package lifecycle

import (
	"testing"

	"github.com/stretchr/testify/require"

	"nereus/shared/link"
	"nereus/shared/verdict"
)

func claimedAndEnded(reason verdict.Reason, snapshotOnEnd bool) link.Task {
	task := link.Task{Runner: true, State: link.Claimed, Lease: &link.Lease{SnapshotOnEnd: snapshotOnEnd}}
	End(&task, because(reason))
	return task
}

func TestWhichEndingsLeaveASnapshot(t *testing.T) {
	require.Nil(t, claimedAndEnded(verdict.Inactive, false).FinalSnapshot)
	require.True(t, AwaitsPacking(claimedAndEnded(verdict.Inactive, true)))
	require.Equal(t, &link.FinalSnapshot{State: link.Missing, Problem: "a runner that ends as released leaves no snapshot"},
		claimedAndEnded(verdict.Released, true).FinalSnapshot)

	stopped := claimedAndEnded(verdict.Stopped, true)
	require.True(t, Override(&stopped, because(verdict.NodeLost)))
	require.True(t, AwaitsPacking(stopped), "a later verdict takes no snapshot away")
}

func TestAFinalSnapshotOnlyAdvances(t *testing.T) {
	task := claimedAndEnded(verdict.Inactive, true)
	advance := func(to link.FinalState) bool { return AdvanceFinalSnapshot(&task, link.FinalSnapshot{State: to}) }
	require.Equal(t, []bool{true, false, false, true, false, false},
		[]bool{advance(link.Spooled), advance(link.Spooled), advance(link.Packing), advance(link.Stored), advance(link.Spooled), advance(link.Missing)})
}
