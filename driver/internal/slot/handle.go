package slot

import (
	"encoding/json"
	"fmt"

	"nereus/driver/internal/journal"
	"nereus/driver/internal/task"
	"nereus/shared/link"
)

// handleVersion is the format of Handle.State. A driver reads every earlier one.
const handleVersion = 1

// Handle is what Nomad stores of a slot for the driver.
type Handle struct {
	Version int
	State   []byte
}

// encodeHandle stores the task's record as it was at the start, so that recovery can do without the journal.
func encodeHandle(record journal.Task) (Handle, error) {
	record.State, record.Lease, record.Verdict, record.Settled = link.Starting, nil, nil, false
	state, err := json.Marshal(record)
	return Handle{handleVersion, state}, err
}

func decodeHandle(handle Handle) (record journal.Task, err error) {
	if handle.Version != handleVersion {
		return record, fmt.Errorf("the task's handle has version %d, and this driver reads version %d", handle.Version, handleVersion)
	}
	if err := json.Unmarshal(handle.State, &record); err != nil {
		return record, fmt.Errorf("decode the task's handle: %w", err)
	}
	for _, id := range []string{record.ID, record.Slot()} {
		if !task.ValidID(id) {
			return record, fmt.Errorf("the task's handle has the malformed id %.80q", id)
		}
	}
	record.State, record.Lease, record.Verdict = link.Starting, nil, nil
	return record, nil
}
