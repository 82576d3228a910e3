package task

import (
	"encoding/json"
	"fmt"

	"nereus/driver/internal/journal"
	"nereus/shared/link"
)

// handleVersion is the format of Handle.State. A driver reads every earlier one.
const handleVersion = 1

// Handle is what Nomad stores of a task for the driver.
type Handle struct {
	Version int
	State   []byte
}

// encodeHandle stores the task's record as it was at the start, so that recovery can do without the journal.
func encodeHandle(task journal.Task) (Handle, error) {
	task.State, task.Lease, task.Verdict, task.Settled = link.Starting, nil, nil, false
	state, err := json.Marshal(task)
	return Handle{handleVersion, state}, err
}

func decodeHandle(handle Handle) (task journal.Task, err error) {
	if handle.Version != handleVersion {
		return task, fmt.Errorf("the task's handle has version %d, and this driver reads version %d", handle.Version, handleVersion)
	}
	if err := json.Unmarshal(handle.State, &task); err != nil {
		return task, fmt.Errorf("decode the task's handle: %w", err)
	}
	if !validID.MatchString(task.ID) {
		return task, fmt.Errorf("the task's handle has the malformed id %.80q", task.ID)
	}
	task.State, task.Lease, task.Verdict = link.Starting, nil, nil
	return task, nil
}
