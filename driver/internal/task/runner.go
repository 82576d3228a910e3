package task

import (
	"context"
	"fmt"
	"time"

	"nereus/driver/internal/ending"
	"nereus/driver/internal/journal"
	"nereus/driver/internal/roster"
	"nereus/driver/internal/runner"
	"nereus/driver/internal/sandbox"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

// This file has what only runners need.

func (t *Task) listen() (err error) {
	isolator, _ := t.sandbox.(sandbox.Isolator)
	snapshotter, _ := t.sandbox.(sandbox.Snapshotter)
	t.server, err = runner.Listen(runner.Config{
		Entry: t.entry, Dir: t.shared.Sockets.dir(t.id), Memory: t.sandbox.Memory, Coordinator: t.shared.Node.Coordinator, Log: t.log,
		Disk: t.shared.Disk, MeasureDisk: t.sandbox.WrittenBytes, Quota: t.sandbox.Quota(), Blobs: t.shared.Blobs,
		StepsDir: t.shared.Sockets.stepsDir(t.id), Isolator: isolator, Snapshotter: snapshotter, Snapshots: t.shared.Snapshots,
	})
	return err
}

// noteStepRoom records whether the runner can isolate steps. An earlier driver may not have, though this one can.
func (t *Task) noteStepRoom() {
	if isolator, can := t.sandbox.(sandbox.Isolator); can && t.entry.Task().StepRoom == nil {
		t.entry.SetStepRoom(isolator.StepRoom())
	}
}

// Server returns what serves the runner's supervisor. It is nil for a plain task, and until the start is over.
func (t *Task) Server() *runner.Runner {
	if t.state.Now() < running {
		return nil
	}
	return t.server
}

func (t *Task) awaitSupervisor(ctx context.Context, hint string) error {
	if hint != "" {
		hint = "; " + hint
	}
	patience := t.shared.Timeout / 2 // it needs milliseconds, unless the node is overloaded
	waiting, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	exited := make(chan error, 1)
	go func() { exited <- t.sandbox.Wait(waiting) }()
	select {
	case <-t.server.Greeted():
		return nil
	case err := <-exited:
		if err != nil {
			return fmt.Errorf("the supervisor did not reach the driver within %s%s", patience, hint)
		}
		return fmt.Errorf("the container ended before its supervisor reached the driver: %s%s", ending.OfTask(t.facts(ctx)), hint)
	}
}

// Announce reports a task that has started as idle, or as running if it is a plain one. It returns whether that is news.
func (t *Task) Announce(ctx context.Context) bool {
	if t.entry.Task().State != link.Starting {
		return false
	}
	if server := t.Server(); server != nil {
		select {
		case <-server.Greeted(): // after the driver's restart, the supervisor has to dial again
		case <-t.returned:
			return false
		case <-ctx.Done():
			return false
		}
	}
	return t.entry.Ready()
}

// OutOfReach says that a runner has no verdict, but may have died: its supervisor has not dialled, or its sandbox has
// exited and is still being judged.
func (t *Task) OutOfReach() bool {
	server := t.Server()
	return (server == nil || !server.Reachable() || t.sandbox.State() == sandbox.Exited) && !t.Ended()
}

func (t *Task) retireIfDefective() {
	if err := t.sandbox.Defect(); err != nil {
		RetireAsOutdated(t.entry, err.Error())
	}
}

// RetireAsOutdated ends a runner for that cause, unless it is claimed.
func RetireAsOutdated(entry *roster.Entry, cause string) {
	entry.EndIf(ending.ByDriver(verdict.Outdated, time.Now(), cause), func(record *journal.Task) bool { return record.State != link.Claimed })
}
