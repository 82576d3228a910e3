package lifecycle

import (
	"testing"

	"github.com/stretchr/testify/require"

	"nereus/shared/link"
	"nereus/shared/verdict"
	"nereus/shared/wire"
)

func endedAs(reason verdict.Reason) link.Task {
	runner := link.Task{Runner: true, State: link.Claimed}
	End(&runner, because(reason))
	return runner
}

func TestFillAndCloseSlot(t *testing.T) {
	outcome := func(done string, changed bool, err error) string {
		switch {
		case err != nil:
			require.Equal(t, SlotGone("a"), err)
			return "gone"
		case changed:
			return done
		default:
			return "-"
		}
	}
	for _, tc := range []struct {
		name        string
		open        bool
		latest      link.Task
		fill, close string
	}{
		{"starting", true, link.Task{State: link.Starting}, "-", "-"},
		{"idle", true, link.Task{State: link.Idle}, "-", "-"},
		{"claimed", true, link.Task{State: link.Claimed}, "-", "-"},
		{"released", true, endedAs(verdict.Released), "starts", "closes"},
		{"out of memory", true, endedAs(verdict.OOMKilled), "starts", "closes"},
		{"killed", true, endedAs(verdict.KilledExternally), "starts", "closes"},
		{"stopped by Nomad", true, endedAs(verdict.Stopped), "gone", "closes"},
		{"drained", true, endedAs(verdict.Drained), "gone", "closes"},
		{"failed to start", true, endedAs(verdict.StartFailed), "gone", "closes"},
		{"rebooted", true, endedAs(verdict.NodeRebooted), "gone", "closes"},
		{"closed", false, endedAs(verdict.Released), "gone", "gone"},
		{"never open", false, link.Task{State: link.Idle}, "gone", "gone"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			slot := link.Slot{AllocID: "a", Open: tc.open}
			require.Equal(t, tc.fill == "starts", Vacant(slot, tc.latest))
			start, err := Fill(slot, tc.latest)
			require.Equal(t, tc.fill, outcome("starts", start, err))
			closed, err := CloseSlot(&slot, tc.latest)
			require.Equal(t, tc.close, outcome("closes", closed, err))
			require.Equal(t, tc.open && !closed, slot.Open)
		})
	}
}

func TestASlotIsNotFilledBeforeItsLastRunnerIsPacked(t *testing.T) {
	slot, runner := link.Slot{Open: true}, link.Task{Runner: true, State: link.Claimed, Lease: &link.Lease{SnapshotOnEnd: true}}
	End(&runner, because(verdict.Inactive))
	_, err := Fill(slot, runner)
	require.Equal(t, wire.Unavailable, wire.CodeOf(err))

	AdvanceFinalSnapshot(&runner, link.FinalSnapshot{State: link.Spooled})
	start, err := Fill(slot, runner)
	require.NoError(t, err)
	require.True(t, start)
}
