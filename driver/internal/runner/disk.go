package runner

import "nereus/driver/internal/journal"

// SetOverDiskLimit refuses copies into the runner, or allows them again.
func (r *Runner) SetOverDiskLimit(over bool) { r.diskFull.Store(over) }

func (r *Runner) overDiskLimit() bool { return r.diskFull.Load() }

// CancelRunning kills every running program for that cause, and returns how many there were.
func (r *Runner) CancelRunning(cause string) int {
	return r.forRunning(func(record *journal.Execution) { record.Cancel = &journal.Cancel{Cause: cause} })
}
