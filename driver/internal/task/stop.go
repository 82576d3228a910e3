package task

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"nereus/driver/internal/ending"
	"nereus/driver/internal/journal"
	"nereus/driver/internal/roster"
	"nereus/driver/internal/sandbox"
	"nereus/shared/signals"
)

// Stop ends the task because Nomad asks. A plain task gets the signal and that much time to exit. A runner gets neither,
// since the clients of its programs are better served by the reason at once.
func (t *Task) Stop(ctx context.Context, timeout time.Duration, signal string) error {
	if t.entry.Task().Runner {
		return t.stopRunner(ctx)
	}
	if !t.Ended() {
		t.noteStop(roster.Attempted, timeout)
	}
	for _, step := range []struct {
		signal string
		wait   time.Duration
	}{{signal, timeout}, {"SIGKILL", t.shared.Timeout}} {
		if err := t.signalUnlessEnded(ctx, step.signal); err != nil {
			return err
		}
		select {
		case <-t.returned:
			return t.Wait(ctx)
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(step.wait):
		}
	}
	return fmt.Errorf("the container still runs %s after SIGKILL", t.shared.Timeout)
}

func (t *Task) stopRunner(ctx context.Context) error {
	if t.sandbox.State() != sandbox.Running {
		t.Check() // it may have ended by itself, while no driver ran
	}
	if !t.Ended() {
		t.noteStop(roster.Lazy, 0)
		t.entry.End(ending.Stopped(t.entry.Task().StopAsked))
	}
	return t.Wait(ctx)
}

// noteStop records the span of time in which Nomad's stop explains an exit.
func (t *Task) noteStop(durability roster.Durability, timeout time.Duration) {
	t.entry.Note(durability, func(record *journal.Task) {
		now := time.Now()
		if now.After(record.StopLapses) {
			record.StopAsked = now
		}
		record.StopLapses = now.Add(timeout + 2*t.shared.Timeout)
	})
}

func (t *Task) signalUnlessEnded(ctx context.Context, signal string) error {
	if t.Ended() {
		return nil
	}
	err := t.sandbox.Kill(ctx, signal)
	if errors.Is(err, sandbox.ErrNotRunning) {
		t.Check()
		return nil
	}
	return err
}

// Signal sends a signal, such as "SIGHUP", to the task's first process. It is recorded first, so that an exit by that
// signal is not taken for a kill from outside.
func (t *Task) Signal(ctx context.Context, name string) error {
	number, err := signals.Parse(name)
	if err != nil {
		return err
	}
	if !slices.Contains(t.entry.Task().Signalled, number) {
		t.entry.Note(roster.Attempted, func(record *journal.Task) { record.Signalled = slices.Concat(record.Signalled, []int{number}) })
	}
	return t.sandbox.Kill(ctx, strconv.Itoa(number))
}

// killSandbox follows the verdict. If the kill fails, the sweep finds the sandbox running and calls KillAgain.
func (t *Task) killSandbox() {
	record := t.entry.Task()
	t.log.Debug("ended", "verdict", record.Verdict.String())
	t.observer.Ended(record)
	if t.sandbox.State() == sandbox.Exited {
		return
	}
	if err := t.KillAgain(); err != nil && !errors.Is(err, sandbox.ErrNotRunning) {
		t.log.Warn("cannot kill the container yet", "error", err)
	}
}

// KillAgain kills the sandbox of a task that has ended.
func (t *Task) KillAgain() error { return t.sandbox.Kill(t.shared.Ctx, "SIGKILL") }

// Abort ends the task for that cause, if it still lives.
func (t *Task) Abort(cause string) {
	v := ending.Stopped(time.Now())
	v.Cause = cause
	t.entry.End(v)
}

// Remove waits for the task's end, and removes all of it but its record. What fails is left to the sweep.
func (t *Task) Remove() error {
	if err := t.Wait(context.Background()); err != nil {
		return err
	}
	return t.removeSandbox()
}

func (t *Task) removeSandbox() error {
	err := t.sandbox.Remove(t.shared.Ctx)
	if err == nil {
		_ = t.shared.Sockets.Remove(t.id) // no other runner gets that folder
	}
	return err
}
