package slot

import (
	"context"
	"fmt"
	"time"

	"nereus/driver/internal/ending"
	"nereus/driver/internal/task"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

// queueLength is enough for the next driver, which may find one runner to remove and one to start.
const queueLength = 2

// serve takes an open slot's runners one at a time, so that each sandbox is gone before the next starts.
func (s *Slot) serve() {
	// A shutdown may cut a removal short. The runner that waits behind it is then for the next driver.
	for ctx := s.table.config.Tasks.Ctx; ctx.Err() == nil; {
		select {
		case runner := <-s.queue:
			s.serveOne(runner)
		case <-s.closed:
			if len(s.queue) == 0 {
				return
			}
		case <-ctx.Done():
		}
	}
}

// serveOne takes a runner from wherever it is to the removal of its sandbox.
func (s *Slot) serveOne(runner *task.Task) {
	config, record := s.table.config, runner.Entry().Task()
	if err := config.Occupants.set(s.id, occupant{record.Ordinal, record.ID}); err != nil {
		s.giveUp(fmt.Errorf("note the slot's present runner: %w", err))
	}
	if record.IsRefill() && record.State == link.Starting {
		s.startRefill(runner)
	}
	if runner.Wait(context.Background()) != nil {
		return
	}
	s.noteChange()
	s.CloseIfDue()
	if runner.Entry().Task().Verdict.Reason == verdict.StartFailed {
		return // the start has removed what it could, and the slot has closed
	}
	switch err := runner.Remove(); {
	case config.Tasks.Ctx.Err() != nil:
		return
	case err != nil:
		s.giveUp(fmt.Errorf("remove the sandbox of the slot's earlier runner: %w", err))
	default:
		config.Occupants.clear(s.id)
	}
	s.table.index.removeTask(runner)
}

// startRefill announces the runner only once Nomad waits for the slot, for the reason that Wait gives.
func (s *Slot) startRefill(runner *task.Task) {
	if runner.Start(s.opened.Record().Refill) != nil {
		return // that is its verdict
	}
	s.noteChange()
	ctx := s.table.config.Tasks.Ctx
	select {
	case <-s.state.Reached(awaited):
		runner.Announce(ctx)
	case <-runner.Entry().Life().Done():
	case <-ctx.Done():
	}
}

// giveUp closes a slot that is unfit for another runner, and fails the refill that waits in it.
func (s *Slot) giveUp(err error) {
	s.refuseRefills(err.Error())
	if record := s.record(); record.IsRefill() && record.State == link.Starting {
		s.Task().Entry().FailStart(ending.ByDriver(verdict.StartFailed, time.Now(), err.Error()), true)
	}
}

// Changed returns a channel that is closed when Present may have another answer.
func (s *Slot) Changed() <-chan struct{} { return *s.changed.Load() }

func (s *Slot) noteChange() { close(*s.changed.Swap(new(make(chan struct{})))) }
