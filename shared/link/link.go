// Package link is the protocol between a driver and a coordinator.
//
// The driver dials, and the connection becomes a yamux session. On its first stream the two greet each other, and the
// driver then sends reports for as long as the link lasts. The coordinator opens one more stream for each operation.
// All streams carry the frames of package wire.
package link

import "nereus/shared/wire"

// Version is the protocol's version. Each side uses the lower of its own and its peer's.
//
//	1  the first release
//	2  Resume
//	3  Slot, Fill and CloseSlot
//	4  Notice, Admit, Redial, Echo and HoldKey
//	5  Isolate, kept stdout and blobs
//	6  TakeSnapshot, Restore, Collect and the lease's fields for them
const Version = 6

// SlotsVersion is the first version in which a slot can serve more than one runner.
const SlotsVersion = 3

// Names by which the coordinator finds a driver's facts in Nomad.
const (
	DriverName = "nereus"
	// DriverIDAttribute is the fingerprint attribute that holds Peer.DriverID.
	DriverIDAttribute = "unique.nereus.id"
	// UnlinkedAttribute is true on a node that has no coordinator configured, or has had no link for 20 s. It
	// keeps slots off that node. Nomad takes seconds to hear of a change, so a short break must not set it.
	UnlinkedAttribute = "driver.nereus.unlinked"
	// RunnerUserAttribute is true on a node whose driver knows the field runner.user. An older one refuses such a task.
	RunnerUserAttribute = "driver.nereus.runner_user"
	// RunnerIDAnnotation is the detail of a task event that holds the runner's id.
	RunnerIDAnnotation = "runner_id"
	// SlotAnnotation is "open" in the first task event of a slot that serves runner after runner, and "closed" in its last.
	// Such a slot's events name no runner, and its exit is a runner's verdict only if it has a message.
	SlotAnnotation = "slot"
	// RefillVariable is "true" in the environment of a job's task if its slots are to stay open for further runners. It is
	// no field of the task's configuration, since a driver refuses a field that it does not know.
	RefillVariable = "NEREUS_REFILL"
)

// The kinds of frame, beyond those of package wire.
const (
	KindHello     wire.Kind = 64
	KindChallenge wire.Kind = 65
	KindProof     wire.Kind = 66
	KindWelcome   wire.Kind = 67
	KindReport    wire.Kind = 68

	KindTask      wire.Kind = 70
	KindExecution wire.Kind = 71

	KindClaim        wire.Kind = 80
	KindAmend        wire.Kind = 81
	KindRetire       wire.Kind = 82
	KindEnd          wire.Kind = 83
	KindSettle       wire.Kind = 84
	KindDescribe     wire.Kind = 85
	KindRefreshImage wire.Kind = 86
	KindRoute        wire.Kind = 87
	KindFill         wire.Kind = 88
	KindCloseSlot    wire.Kind = 89

	KindNotice    wire.Kind = 90
	KindAdmit     wire.Kind = 91
	KindRedial    wire.Kind = 92
	KindEcho      wire.Kind = 93
	KindHoldKey   wire.Kind = 94
	KindKeyRunner wire.Kind = 95

	KindKeepImages wire.Kind = 96

	KindIsolate    wire.Kind = 100
	KindDropStdout wire.Kind = 101

	KindHoldBlobs wire.Kind = 110
	KindWantBlob  wire.Kind = 111

	KindTakeSnapshot wire.Kind = 120
	KindPacked       wire.Kind = 121
	KindRestore      wire.Kind = 122
	KindCollect      wire.Kind = 123
	KindSpool        wire.Kind = 124
	KindCollected    wire.Kind = 125
)
