package link

import (
	"time"

	"nereus/shared/verdict"
	"nereus/shared/wire"
)

// Claim, Amend, Retire, End and Settle change one task, by the rules of package lifecycle, and are safe to repeat. The
// driver journals the change and answers with the Task as it now is. It does so also if the task's state has refused the
// change, so the caller must read from the Task what happened. An id that the driver does not know is Gone, and a journal
// that cannot be written is Unavailable.

// Claim moves a runner from Idle to Claimed. It was granted if the answer's lease has its ClaimID.
type Claim struct {
	RunnerID string `json:"runnerId"`
	Lease    Lease  `json:"lease"`
}

// Amend confirms a lease. With Inactivity it also sets that timeout and restarts it; without, it is journalled lazily.
type Amend struct {
	RunnerID   string         `json:"runnerId"`
	Inactivity *time.Duration `json:"inactivity,omitempty"`
}

// Retire ends a runner only if it is not claimed.
type Retire struct {
	RunnerID string          `json:"runnerId"`
	Verdict  verdict.Verdict `json:"verdict"`
}

// End ends a runner in any state. One that had ended before keeps its verdict, and the answer is Gone. A full journal
// does not stop it.
type End struct {
	RunnerID string          `json:"runnerId"`
	Verdict  verdict.Verdict `json:"verdict"`
	// UnlessConfirmed spares a runner whose client has shown up since the coordinator looked. An older driver ignores it.
	UnlessConfirmed bool `json:"unlessConfirmed,omitempty"`
}

// Settle refines an unsettled ending with the reason for which Nomad stopped the task.
//
// Override is for a node that returns after its clients were told NodeLost. Why then replaces any verdict, settled or
// not, and the driver's own becomes evidence.
type Settle struct {
	TaskID   string          `json:"taskId"`
	Why      verdict.Verdict `json:"why"`
	Override bool            `json:"override,omitempty"`
}

// Describe asks for the tasks, live or ended, whose own id, allocation id or job id is ID, or that ran the execution
// with that id. The answer is each Task, followed by its Executions if asked for, oldest first, and then Done. A slot may
// have served thousands of runners, so an allocation's or job's id finds only the latest of each slot.
type Describe struct {
	ID         string `json:"id"`
	Executions bool   `json:"executions,omitempty"`
}

// RefreshImage makes a driver that has the image pull it again. If the name then stands for another image, the driver
// retires the unclaimed runners of the old one as Outdated, also when the pull failed. The answer is Done.
type RefreshImage struct {
	Image string `json:"image"`
	// SkipPull only compares with the image that the node has.
	SkipPull bool `json:"skipPull,omitempty"`
}

// KeepImages names the images of all environments, which a driver must not remove. It holds until the next one on the same
// link. The answer is Done, or Unsupported from a driver that removes none.
type KeepImages struct {
	Images []string `json:"images"`
	// Incomplete says that some environment could not be read.
	Incomplete bool `json:"incomplete,omitempty"`
}

// Route is followed by one operation of package wire, for a claimed runner. The driver checks and relays its frames,
// and puts an Execution in the place of each Status.
//
// If the runner ends during an Attach, the last frame is the Execution with the verdict RunnerEnded. The same session
// gets that frame also if it attaches again later. Other operations on an ended runner are Gone. If the supervisor is
// out of reach, the driver answers Unavailable, and the coordinator may try again.
type Route struct {
	RunnerID string `json:"runnerId"`
	// Step sends an operation on files to that sandbox of an Isolate. If it is no longer there, the answer is NotFound.
	Step string `json:"step,omitempty"`
}

func (Claim) Kind() wire.Kind        { return KindClaim }
func (Amend) Kind() wire.Kind        { return KindAmend }
func (Retire) Kind() wire.Kind       { return KindRetire }
func (End) Kind() wire.Kind          { return KindEnd }
func (Settle) Kind() wire.Kind       { return KindSettle }
func (Describe) Kind() wire.Kind     { return KindDescribe }
func (RefreshImage) Kind() wire.Kind { return KindRefreshImage }
func (KeepImages) Kind() wire.Kind   { return KindKeepImages }
func (Route) Kind() wire.Kind        { return KindRoute }
