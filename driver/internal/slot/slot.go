// Package slot is Nomad's side of a task. A slot is what Nomad starts, waits for, stops and destroys, under Nomad's own
// id. It holds a task, and tells that task's ending in Nomad's terms.
package slot

import (
	"context"
	"fmt"
	"time"

	"nereus/driver/internal/journal"
	"nereus/driver/internal/roster"
	"nereus/driver/internal/stage"
	"nereus/driver/internal/task"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

// reasonAnnotation is the detail of a task event that holds the reason of a clean ending.
const reasonAnnotation = "reason"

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
	destroyed
)

// Event is a line for `nomad alloc status`.
type Event struct {
	TaskID, AllocID, TaskName string
	Time                      time.Time
	Message                   string
	Annotations               map[string]string
}

// Status describes a slot to Nomad.
type Status struct {
	Name        string
	ContainerID string
	Runner      bool
	Started     time.Time
	// Ended and Exit are set once it has ended.
	Ended time.Time
	Exit  *Exit
}

// Slot is one start of a task in an allocation.
type Slot struct {
	table                  *Table
	nomadID, allocID, name string
	task                   *task.Task
	state                  stage.Ordered[state]
}

// advance is the only function that changes the state. A destroyed slot leaves the table.
func (s *Slot) advance(to state) {
	s.state.Advance(to)
	if to == destroyed {
		s.table.index.remove(s)
	}
}

// Task returns the task that the slot holds.
func (s *Slot) Task() *task.Task { return s.task }

// Wait returns once the slot has ended.
//
// It also announces the task, so that a runner can be claimed. That must not happen earlier, because only this call
// shows that Nomad has stored the handle. If the agent crashes before that, it starts the task again under a new id, and
// this one must go.
func (s *Slot) Wait(ctx context.Context) (Exit, error) {
	s.advance(confirmed)
	if id := s.task.ID(); s.task.Announce(ctx) && s.record().Runner {
		s.tell("Runner "+id+" is ready", map[string]string{link.RunnerIDAnnotation: id})
	}
	if err := s.task.Wait(ctx); err != nil {
		return Exit{}, err
	}
	return exitOf(s.record()), nil
}

// Stop ends the slot's task; see task.Task.Stop.
func (s *Slot) Stop(ctx context.Context, timeout time.Duration, signal string) error {
	return s.task.Stop(ctx, timeout, signal)
}

// Destroy removes a slot that has ended, and with force also one that runs.
func (s *Slot) Destroy(force bool) error {
	if !force && !s.task.Ended() {
		return fmt.Errorf("task %s still runs", s.nomadID)
	}
	s.destroy("Nomad destroyed the task")
	return nil
}

func (s *Slot) destroy(cause string) {
	s.task.Remove(cause)
	s.advance(destroyed)
}

// UnknownToNomad says that Nomad has given no sign of knowing the slot. Once Nomad has named all that it knows, such a
// slot is an orphan.
func (s *Slot) UnknownToNomad() bool {
	now := s.state.Now()
	return now == restored || now == unconfirmed
}

// RemoveOrphan destroys the slot and settles its task's ending, since Nomad will do neither.
func (s *Slot) RemoveOrphan() {
	const cause = "Nomad no longer knows the task"
	s.table.config.Tasks.Log.Warn("removing an orphan", "task", s.task.ID(), "alloc_id", s.allocID, "cause", cause)
	s.destroy(cause)
	_, _, _ = s.task.Entry().Settle(roster.Attempted, verdict.New(verdict.Stopped, verdict.FromDriver, time.Now(), cause)) // fails only if Required
}

// Status describes the slot.
func (s *Slot) Status() Status {
	record := s.record()
	status := Status{Name: record.Name, ContainerID: record.ContainerID, Runner: record.Runner, Started: record.Started}
	if v := record.Verdict; v != nil {
		status.Ended, status.Exit = v.Time, new(exitOf(record))
	}
	return status
}

func (s *Slot) record() journal.Task { return s.task.Entry().Task() }

// Progress is for task.Observer.
func (s *Slot) Progress(line string) { s.tell(line, nil) }

// Ended is for task.Observer. The Exit of a clean ending can carry no text, so an event names the reason.
func (s *Slot) Ended(record journal.Task) {
	if exitOf(record).Message == "" {
		s.tell("Ended: "+record.Verdict.String(), map[string]string{reasonAnnotation: string(record.Verdict.Reason)})
	}
}

// tell sends a task event, unless too many are waiting.
func (s *Slot) tell(message string, annotations map[string]string) {
	select {
	case s.table.config.Events <- Event{s.nomadID, s.allocID, s.name, time.Now(), message, annotations}:
	default:
	}
}
