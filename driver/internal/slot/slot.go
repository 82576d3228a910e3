// Package slot is Nomad's side of a task. A slot is what Nomad starts, waits for, stops and destroys, under Nomad's own
// id. It holds a task, and tells that task's ending in Nomad's terms.
//
// An open slot holds one runner after another, and Nomad hears of none but the one that ends it.
package slot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"nereus/driver/internal/journal"
	"nereus/driver/internal/roster"
	"nereus/driver/internal/stage"
	"nereus/driver/internal/task"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

// state is what Nomad is known to know of a slot. The agent and the driver can each die between any two calls, so a
// slot may exist that Nomad will never ask about.
type state int

// The states, in order.
const (
	// restored comes from the journal, and Nomad has not named it since.
	restored state = iota
	// starting has Nomad's call to start it under way.
	starting
	// unconfirmed has started, but the agent hung up before it could get the handle.
	unconfirmed
	// confirmed is known to Nomad.
	confirmed
	// awaited has its handle stored by Nomad, which waits for its end.
	awaited
	destroyed
)

// Status describes a slot to Nomad.
type Status struct {
	Name string
	// ContainerID is empty while an open slot is vacant.
	ContainerID string
	Runner      bool
	Started     time.Time
	// Ended and Exit are set once it has ended.
	Ended time.Time
	Exit  *Exit
}

// Slot is one start of a task in an allocation.
type Slot struct {
	table                      *Table
	id, nomadID, allocID, name string
	created                    time.Time
	state                      stage.Ordered[state]
	latest                     atomic.Pointer[task.Task]

	// opened is nil unless the slot was open under this driver. Then serve runs, and takes its runners from queue.
	opened  *roster.Slot
	queue   chan *task.Task
	serving sync.WaitGroup
	changed atomic.Pointer[chan struct{}]

	// changing is held from a decision to fill or close the slot until that has taken effect.
	changing sync.Mutex
	// noRefills is why the present runner is the last, if it is. It is guarded by changing.
	noRefills string
	// closed is closed once latest is final, which is from the start without opened. closing is written before that.
	closed      chan struct{}
	closing     closing
	tellClosing sync.Once
}

// closing is when and why an open slot closed.
type closing struct {
	time  time.Time
	cause string
}

// advance is the only function that changes the state. A destroyed slot leaves the table.
func (s *Slot) advance(to state) {
	s.state.Advance(to)
	if to == destroyed {
		s.table.index.remove(s)
	}
}

// newTask makes a task of the slot, which the sweep leaves alone from now on.
func (s *Slot) newTask(entry *roster.Entry) *task.Task {
	t := task.New(s.table.config.Tasks, entry, observer{s, entry.Task().Ordinal})
	s.table.index.addTask(t)
	return t
}

// hold makes the task that is the slot's latest from now on.
func (s *Slot) hold(entry *roster.Entry) *task.Task {
	t := s.newTask(entry)
	s.latest.Store(t)
	return t
}

// Task returns the slot's latest task, which may have ended.
func (s *Slot) Task() *task.Task { return s.latest.Load() }

// Present returns the task that Nomad's commands and signals are for.
func (s *Slot) Present() (*task.Task, error) {
	switch t := s.Task(); {
	case s.opened != nil && t.Ended():
		return nil, errors.New("the slot is vacant: its last runner has ended, and no other has started")
	case s.opened != nil && t.Server() == nil:
		return nil, errors.New("the slot's next runner is still starting")
	default:
		return t, nil
	}
}

// Wait returns once the slot has ended: it is not open, and its last task has ended.
//
// It also announces the first task, so that a runner can be claimed. That must not happen earlier, because only this call
// shows that Nomad has stored the handle. If the agent crashes before that, it starts the task again under a new id, and
// this one must go.
func (s *Slot) Wait(ctx context.Context) (Exit, error) {
	s.advance(awaited)
	t := s.Task()
	if record := t.Entry().Task(); !s.startsItself(record) && t.Announce(ctx) {
		s.tellReady(record)
	}
	if err := s.awaitClosing(ctx); err != nil {
		return Exit{}, err
	}
	if err := s.Task().Wait(ctx); err != nil {
		return Exit{}, err
	}
	last := s.record()
	s.tellClosing.Do(func() { s.tellClosed(last) })
	return exitOf(last), nil
}

// startsItself says whether it is for serve, and not for Nomad's calls, to start and announce a task.
func (s *Slot) startsItself(record journal.Task) bool { return s.opened != nil && record.IsRefill() }

// Stop ends the slot and its present task; see task.Task.Stop.
func (s *Slot) Stop(ctx context.Context, timeout time.Duration, signal string) error {
	s.refuseRefills("Nomad has stopped it")
	defer s.CloseIfDue()
	return s.Task().Stop(ctx, timeout, signal)
}

func (s *Slot) hasEnded() bool {
	select {
	case <-s.closed:
		return s.Task().Ended()
	default:
		return false
	}
}

// Destroy removes a slot that has ended, and with force also one that has not.
func (s *Slot) Destroy(force bool) error {
	if !force && !s.hasEnded() {
		return fmt.Errorf("task %s still runs", s.nomadID)
	}
	s.destroy("Nomad destroyed the task")
	return nil
}

func (s *Slot) destroy(cause string) {
	s.end(cause)
	_ = s.Task().Remove() // the sweep tries again
	s.release()
}

// end ends the slot for that cause, unless it has ended, and waits for serve.
func (s *Slot) end(cause string) {
	s.refuseRefills(cause)
	if s.table.config.Tasks.Ctx.Err() == nil {
		s.Task().Abort(cause)
		s.CloseIfDue()
	}
	s.serving.Wait()
}

// release frees what the slot's sandboxes have shared. A shutdown leaves that for the next driver.
func (s *Slot) release() {
	if config := s.table.config; config.Tasks.Ctx.Err() == nil {
		config.Host.ReleaseSlot(s.id)
		config.Occupants.clear(s.id)
	}
	s.advance(destroyed)
}

// UnknownToNomad says that Nomad has given no sign of knowing the slot. Once Nomad has named all that it knows, such a
// slot is an orphan.
func (s *Slot) UnknownToNomad() bool {
	now := s.state.Now()
	return now == restored || now == unconfirmed
}

// removeOrphan destroys the slot and settles its task's ending, since Nomad will do neither.
func (s *Slot) removeOrphan() {
	const cause = "Nomad no longer knows the task"
	s.table.config.Tasks.Log.Warn("removing an orphan", "task", s.Task().ID(), "alloc_id", s.allocID, "cause", cause)
	s.destroy(cause)
	_, _, _ = s.Task().Entry().Settle(roster.Attempted, verdict.New(verdict.Stopped, verdict.FromDriver, time.Now(), cause)) // fails only if Required
}

// Status describes the slot.
func (s *Slot) Status() Status {
	ended := s.hasEnded()
	record := s.record()
	status := Status{Name: record.Name, ContainerID: record.ContainerID, Runner: record.Runner, Started: record.Started}
	if ended {
		status.Ended, status.Exit = cmp.Or(s.closing.time, record.Verdict.Time), new(exitOf(record))
	}
	if s.opened != nil {
		status.Started = s.created
		if record.State == link.Ended {
			status.ContainerID = ""
		}
	}
	return status
}

func (s *Slot) record() journal.Task { return s.Task().Entry().Task() }
