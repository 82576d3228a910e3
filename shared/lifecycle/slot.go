package lifecycle

import (
	"slices"

	"nereus/shared/link"
	"nereus/shared/verdict"
	"nereus/shared/wire"
)

// A slot opens before its first runner, and closes once, after its last runner has ended. Each rule here takes the slot
// and its latest runner.

// closingReasons are the endings after which another runner would fare no better, or Nomad no longer wants the slot.
var closingReasons = []verdict.Reason{
	verdict.StartFailed, verdict.NodeRebooted, verdict.NodeLost,
	verdict.Stopped, verdict.Restarted, verdict.Drained, verdict.Preempted,
}

// EndsSlot reports whether a runner has ended in a way that closes its slot. After any other ending the slot is vacant.
func EndsSlot(runner link.Task) bool {
	return runner.State == link.Ended && slices.Contains(closingReasons, runner.Verdict.Reason)
}

// Vacant reports whether a slot can take another runner. One whose runner's ending closes it cannot, even if that
// closing has yet to be reported.
func Vacant(slot link.Slot, latest link.Task) bool {
	return slot.Open && latest.State == link.Ended && !EndsSlot(latest)
}

// Fill decides a link.Fill, and reports whether a new runner is to start. Unless it fails, the answer to send is that
// runner, or else the latest.
func Fill(slot link.Slot, latest link.Task) (start bool, err error) {
	if !slot.Open || EndsSlot(latest) {
		return false, SlotGone(slot.AllocID)
	}
	if AwaitsPacking(latest) { // a claim would wait behind that, perhaps for minutes, while other slots could serve it
		return false, wire.Failf(wire.Unavailable, "the files of its last runner are still being packed")
	}
	return Vacant(slot, latest), nil
}

// CloseSlot closes a slot unless a runner lives in it, both for a link.CloseSlot and when the driver decides so. Unless it
// fails, the answer to send is the latest runner.
func CloseSlot(slot *link.Slot, latest link.Task) (changed bool, err error) {
	if !slot.Open {
		return false, SlotGone(slot.AllocID)
	}
	slot.Open = latest.State != link.Ended
	return !slot.Open, nil
}

// SlotGone is the failure of an operation on a slot that is closed or unknown.
func SlotGone(allocID string) wire.Failure {
	return wire.Failf(wire.Gone, "allocation %s has no open slot", allocID)
}
