package fleet

import (
	"nereus/shared/link"
	"nereus/shared/wire"
)

// Action is something for the caller to do. Unless it is a notice, its outcome must be handed back exactly once, to the
// method that its comment names. Every action is safe to repeat.
type Action interface{ isAction() }

// Dispatch starts a slot. The ticket is its meta value and its idempotency token. Outcome: Dispatched.
type Dispatch struct {
	Environment int
	Ticket      string
}

// Purge stops a slot and removes it from Nomad. Outcome: Purged.
type Purge struct{ Slot string }

// RecordLoss stores a lost runner's verdict in Nomad, unless one is there, then stops its slot without purging it. A write
// that lands after the term has ended is void: it fails, stops nothing, and is in no Listing. Outcome: LossRecorded.
type RecordLoss struct {
	Runner link.Task
	Term   uint64
}

// DeleteLoss removes what RecordLoss stored. Outcome: LossDeleted.
type DeleteLoss struct{ RunnerID string }

// ReadSlot asks Nomad about one slot. Outcome: SlotRead.
type ReadSlot struct {
	Slot  string
	Began Mark
}

// ReadEnvironment asks Nomad for one environment. Outcome: EnvironmentRead.
type ReadEnvironment struct {
	Environment int
	Began       Mark
}

// Inquire asks Nomad for an allocation and then for its node, to learn why a task was stopped. In that order the node's
// record cannot be older than the stop. Outcome: Inquired.
type Inquire struct{ TaskID, AllocID, Namespace string }

// Ask sends a driver an operation that is answered by a task. One on a slot has no TaskID. Outcome: Answered.
type Ask struct {
	DriverID, TaskID string
	Request          wire.Message
}

// Notify has drivers pass a notice on to the other coordinators. It has no outcome, and may fail.
type Notify struct {
	DriverIDs []string
	Notice    link.Notice
}

// Answer is the notice that a claim is over. If it was granted, the caller must follow with Delivered.
type Answer struct {
	ClaimID string
	Runner  link.Task
	Err     error
}

// Announce is the notice that a task has a verdict, or a refined one. With Execution, the verdict is that one's.
type Announce struct {
	Task      link.Task
	Execution *link.Execution
	Refined   bool
}

// Gap is the notice that some endings will never be announced.
type Gap struct{}

func (Dispatch) isAction()        {}
func (Purge) isAction()           {}
func (RecordLoss) isAction()      {}
func (DeleteLoss) isAction()      {}
func (ReadSlot) isAction()        {}
func (ReadEnvironment) isAction() {}
func (Inquire) isAction()         {}
func (Ask) isAction()             {}
func (Notify) isAction()          {}
func (Answer) isAction()          {}
func (Announce) isAction()        {}
func (Gap) isAction()             {}
