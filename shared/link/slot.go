package link

import "nereus/shared/wire"

// Slot says whether an allocation can serve further runners. An open slot in which no runner lives is vacant. A slot
// that was never reported, or that a snapshot lacks, is closed: it ends with its runner.
//
// A slot is reported as open before its first runner is, and as closed after its last runner's ending. So whoever has
// heard that it is closed knows of every runner that it will ever have.
type Slot struct {
	AllocID string `json:"allocId"`
	JobID   string `json:"jobId"`
	Open    bool   `json:"open,omitempty"`
}

// Fill and CloseSlot are safe to repeat. Both answer with the slot's latest runner, as a Task, and change nothing while
// that one lives. A slot that the driver does not know, or that was closed before, is Gone.

// Fill starts a new runner in a vacant slot. It answers while that is Starting; reports tell the rest. It is
// Unavailable while the last runner's FinalSnapshot is Packing.
type Fill struct {
	AllocID string `json:"allocId"`
}

// CloseSlot closes a vacant slot for good, which ends its task in Nomad. Only the report of that makes a purge safe.
type CloseSlot struct {
	AllocID string `json:"allocId"`
}

func (Fill) Kind() wire.Kind      { return KindFill }
func (CloseSlot) Kind() wire.Kind { return KindCloseSlot }
