package task

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"nereus/driver/internal/ending"
	"nereus/driver/internal/journal"
	"nereus/driver/internal/roster"
	"nereus/driver/internal/sandbox"
	"nereus/driver/internal/spec"
	"nereus/shared/verdict"
)

// StartError is a failed start.
type StartError struct {
	Err error
	// Recoverable says whether Nomad's restart policy should try again.
	Recoverable bool
}

func (e *StartError) Error() string { return e.Err.Error() }

func (e *StartError) Unwrap() error { return e.Err }

// Start starts the task, or waits for the start that is under way. A task that is ended meanwhile counts as started.
// The error is a *StartError, and leaves nothing to remove.
func (t *Task) Start(request spec.Task) error {
	if _, err := t.order(&request); err != nil {
		return &StartError{err, true}
	}
	if t.startErr != nil {
		return t.startErr
	}
	if v := t.entry.Task().Verdict; v != nil && v.Reason == verdict.StartFailed { // under an earlier driver
		return &StartError{errors.New(v.Cause), true}
	}
	return nil
}

func (t *Task) start(life context.Context) state {
	request := *t.request
	t.request = nil // it is large
	err := t.launch(life, request)
	switch {
	case err == nil:
		t.shared.Node.StartSucceeded(t.entry)
		return running
	case life.Err() == nil && !t.Ended():
		t.startErr = t.failStart(err)
	}
	return finished
}

// launch starts the sandbox and, for a runner, waits for its supervisor.
func (t *Task) launch(ctx context.Context, task spec.Task) (err error) {
	request := sandbox.Request{Task: task, Progress: t.observer.Progress}
	if record := t.entry.Task(); record.IsRefill() {
		request.ImageID = record.ImageID
	}
	if task.Config.Runner != nil {
		if err := t.shared.Node.JournalProblem(); err != nil { // the runner could not be claimed, nor outlive the driver
			return fmt.Errorf("the journal cannot be written: %w", err)
		}
		if request.Supervisor, err = t.shared.Node.Supervisor(); err != nil {
			return err
		}
		if err := t.listen(); err != nil {
			return err
		}
		request.SocketDir = t.shared.Sockets.dir(t.id)
	}
	started, err := t.sandbox.Start(ctx, request)
	if err != nil {
		return err
	}
	t.noteStarted(started)
	t.noteStepRoom()
	t.noteImageDigest(ctx)
	t.retireIfDefective()
	if t.server == nil {
		return nil
	}
	if err := t.awaitSupervisor(ctx, started.SocketHint); err != nil {
		return err
	}
	if greeting, _ := t.server.Supervisor(); greeting.LacksUser {
		return fmt.Errorf("user: the image has no account %q, or makes it root", task.Config.Runner.User)
	}
	return nil
}

func (t *Task) failStart(err error) error {
	var failure sandbox.StartError
	if own, ok := errors.AsType[*sandbox.StartError](err); ok {
		failure = *own
	}
	nodeFault := failure.NodeFault || isLocalShortage(err)
	t.log.Warn("cannot start", "error", err)
	t.entry.FailStart(ending.ByDriver(verdict.StartFailed, time.Now(), err.Error()), nodeFault)
	if nodeFault {
		t.shared.Node.StartFailed(err)
	}
	if !failure.Stalled { // otherwise the sweep removes whatever comes of it
		_ = t.removeSandbox() // likewise
	}
	return &StartError{err, nodeFault || failure.Retryable}
}

// isLocalShortage says whether an error stems from this machine's disk, memory or descriptors.
func isLocalShortage(err error) bool {
	local := []error{syscall.ENOSPC, syscall.EDQUOT, syscall.EROFS, syscall.EIO, syscall.EMFILE, syscall.ENFILE, syscall.ENOMEM}
	return slices.ContainsFunc(local, func(kind error) bool { return errors.Is(err, kind) })
}

func (t *Task) noteStarted(started sandbox.Started) {
	t.entry.Note(roster.Lazy, func(record *journal.Task) {
		record.ContainerID, record.ImageID, record.Started = started.ContainerID, started.ImageID, started.Time
		record.Ports, record.Slice = started.Ports, started.Slice
	})
}

func startedOf(record journal.Task) sandbox.Started {
	return sandbox.Started{ContainerID: record.ContainerID, ImageID: record.ImageID, Time: record.Started, Ports: record.Ports, Slice: record.Slice}
}
