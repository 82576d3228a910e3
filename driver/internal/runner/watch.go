package runner

import (
	"maps"
	"slices"
	"time"

	"nereus/driver/internal/ending"
	"nereus/driver/internal/journal"
	"nereus/driver/internal/roster"
	"nereus/shared/retry"
	"nereus/shared/signals"
	"nereus/shared/verdict"
	"nereus/shared/wire"
)

// A hostile supervisor could keep the driver busy with endless frames on Watch. An honest one sends its list once and
// then a few changes of each execution, so each frame is paid from a budget that only new executions refill. Each new
// Watch costs too, since an honest supervisor needs one only after a fault.
const (
	initialWatchBudget      = 8 * roster.MaxExecutions
	watchBudgetPerExecution = 4
	costOfNewWatch          = 32
)

// watch keeps the records of all executions up to date, also of those to which no client is attached.
func (r *Runner) watch() {
	for {
		// A record that is made after this may be newer than the supervisor's list, and rightly missing from it.
		expected := r.Entry.Executions()
		x, err := r.open(wire.Watch{})
		if err == nil {
			err = r.readWatch(x, expected)
			x.close()
			r.watchBudget.Add(-costOfNewWatch)
		}
		_ = r.endOnViolation(err)
		if retry.Wait(r.ctx, retryPause) != nil {
			return
		}
	}
}

// readWatch takes the supervisor's list of executions, and then their changes. expected are the records that the list
// has unless the supervisor has forgotten them.
func (r *Runner) readWatch(x *exchange, expected []*journal.Execution) error {
	// An exit with 137 is weaker evidence of a kill for memory than a death by SIGKILL. So if both happened while no
	// driver ran, the exit is judged after the list.
	postponed := map[string]wire.Status{}
	for {
		frame, err := x.receive()
		if err != nil {
			return err
		}
		if r.watchBudget.Add(-1) < 0 {
			return violation("more news of executions than there are executions")
		}
		if frame.Kind == wire.KindDone {
			if err := r.observeUnasked(slices.SortedFunc(maps.Values(postponed), byEnd)...); err != nil {
				return err
			}
			r.endUnlisted(expected)
			r.markListed()
			expected, postponed = nil, nil
			continue
		}
		status, err := decodeStatus(frame, time.Now())
		if err != nil {
			return err
		}
		count := len(expected)
		expected = slices.DeleteFunc(expected, func(record *journal.Execution) bool { return record.ID == status.ID })
		if wasExpected := len(expected) < count; wasExpected && status.ExitCode == signals.KilledCode {
			postponed[status.ID] = status
		} else if err := r.observeUnasked(status); err != nil {
			return err
		}
	}
}

// awaitRecords returns once the records say which executions run. Those from an earlier driver's journal may lag.
func (r *Runner) awaitRecords() error {
	if !r.claimedBefore {
		return nil
	}
	select {
	case <-r.listed:
		return nil
	case <-r.ctx.Done():
		return r.whyNotServed()
	case <-time.After(dialWait):
		return errUnreachable
	}
}

func byEnd(a, b wire.Status) int { return a.Ended.Compare(b.Ended) }

// observeUnasked is observe for statuses that no client waits for. It passes over those whose verdict is forgotten.
func (r *Runner) observeUnasked(statuses ...wire.Status) error {
	for _, status := range statuses {
		if _, err := r.observe(status); err != nil && wire.CodeOf(err) != wire.NotFound {
			return err
		}
	}
	return nil
}

// endUnlisted ends the records of executions that the supervisor ended and forgot while no driver was watching.
func (r *Runner) endUnlisted(unlisted []*journal.Execution) {
	for _, record := range unlisted {
		r.changeUnended(record.ID, func(record *journal.Execution) {
			v := ending.ByDriver(verdict.Cancelled, time.Now(), "it ended while no driver ran, and the supervisor has forgotten how")
			v.Inferred, v.Expected = true, false
			record.Phase, record.Verdict = wire.Ended, &v
		})
	}
}
