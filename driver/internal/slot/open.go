package slot

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"nereus/driver/internal/journal"
	"nereus/driver/internal/roster"
	"nereus/driver/internal/task"
	"nereus/shared/lifecycle"
	"nereus/shared/link"
	"nereus/shared/wire"
)

// This file decides whether an open slot gets another runner, or closes.

// isOpen says whether the slot can still be filled or closed.
func (s *Slot) isOpen() bool { return s.opened != nil && s.opened.State().Open }

// Fill carries out a link.Fill.
func (s *Slot) Fill() (link.Task, error) {
	if kind := s.table.config.Host.SandboxFor(s.opened.Record().Refill); kind != s.record().Sandbox {
		s.refuseRefills(fmt.Sprintf("the node's runners now get the sandbox %q", kind))
	}
	s.changing.Lock()
	defer s.changing.Unlock()
	latest := s.record()
	s.closeIfDueAfter(latest)
	if start, err := lifecycle.Fill(s.opened.State(), latest.Task); !start {
		return latest.Task, err
	}
	if err := s.table.config.Tasks.Node.JournalProblem(); err != nil {
		return latest.Task, roster.Unwritable(err)
	}
	if len(s.queue) == cap(s.queue) {
		return latest.Task, wire.Failf(wire.Unavailable, "the sandbox of an earlier runner is still being removed")
	}
	next := occupant{latest.Ordinal + 1, task.NewID(s.opened.Record().Refill.Config.Runner)}
	entry := s.opened.Refill(refillRecord(latest, next))
	starting := entry.Task().Task
	s.queue <- s.hold(entry)
	return starting, nil
}

// refillRecord returns the record with which a later runner begins in the slot of an earlier one.
func refillRecord(earlier journal.Task, runner occupant) journal.Task {
	created := time.Now().Round(0)
	if !created.After(earlier.Created) { // the clock was set back, and a coordinator orders a slot's runners by this
		created = earlier.Created.Add(time.Microsecond)
	}
	return journal.Task{
		Task: link.Task{
			ID: runner.id, State: link.Starting, Created: created, Runner: true, Environment: earlier.Environment,
			Name: earlier.Name, AllocID: earlier.AllocID, JobID: earlier.JobID, Namespace: earlier.Namespace,
			NodeID: earlier.NodeID, NodeName: earlier.NodeName, Image: earlier.Image, Sandbox: earlier.Sandbox,
			Admitted: lifecycle.Admitted(earlier.Task),
		},
		NomadID: earlier.NomadID, SlotID: earlier.Slot(), Ordinal: runner.ordinal, ImageID: earlier.ImageID, BootID: earlier.BootID,
		MemoryLimit: earlier.MemoryLimit, DiskLimit: earlier.DiskLimit, Slice: earlier.Slice,
	}
}

// CloseIfVacant carries out a link.CloseSlot. A purge follows it, so the slot must not be open again after a crash.
func (s *Slot) CloseIfVacant() (link.Task, error) {
	s.changing.Lock()
	defer s.changing.Unlock()
	err := s.close(roster.Required, "its pool no longer needs it")
	return s.record().Task, err
}

// CloseIfDue closes an open slot in which no runner lives, if the driver has a cause for that.
func (s *Slot) CloseIfDue() {
	s.changing.Lock()
	defer s.changing.Unlock()
	s.closeIfDueAfter(s.record())
}

// refuseRefills makes the present runner the slot's last.
func (s *Slot) refuseRefills(cause string) {
	s.changing.Lock()
	defer s.changing.Unlock()
	s.noRefills = cmp.Or(s.noRefills, cause)
	s.closeIfDueAfter(s.record())
}

// closeIfDueAfter needs changing.
func (s *Slot) closeIfDueAfter(latest journal.Task) {
	if latest.State != link.Ended || !s.isOpen() {
		return
	}
	if cause := s.causeToClose(latest); cause != "" {
		_ = s.close(roster.Attempted, cause) // fails only if Required
	}
}

func (s *Slot) causeToClose(latest journal.Task) string {
	switch config := s.table.config; {
	case lifecycle.EndsSlot(latest.Task):
		return "its last runner ended as " + latest.Verdict.String()
	case s.noRefills != "":
		return s.noRefills
	case latest.BootID != config.Tasks.BootID:
		return "the node has rebooted"
	case latest.ImageID == "": // and a refill has no credentials for a pull
		return "its first runner ended before it had an image"
	case !config.Host.CanBeFilled():
		return "the node has no coordinator that fills slots"
	}
	return ""
}

// close closes the slot, unless a runner lives in it. It needs changing.
func (s *Slot) close(durability roster.Durability, cause string) error {
	closed, err := s.opened.Close(durability)
	if closed {
		s.closing = closing{time.Now(), cause}
		close(s.closed)
	}
	return err
}

// CompareImage takes the id of the image that a name stood for at some time, which is empty if the node had none. A slot
// that chose another image before that time gets no further runner. If there is a newer image, it also retires the
// present one, unless that is claimed.
func (s *Slot) CompareImage(name, id string, at time.Time) {
	record := s.record()
	if !record.Runner || record.Image != name || record.ImageID == "" || record.ImageID == id || !s.created.Before(at) {
		return
	}
	if id == "" {
		s.refuseRefills(fmt.Sprintf("the node no longer has an image named %s", name))
		return
	}
	cause := fmt.Sprintf("the name %s now stands for another image", name)
	s.refuseRefills(cause)
	task.RetireAsOutdated(s.Task().Entry(), cause)
}

// awaitClosing returns once the slot can get no further runner.
func (s *Slot) awaitClosing(ctx context.Context) error {
	select {
	case <-s.closed:
		return nil
	case <-s.table.config.Tasks.Ctx.Done():
		return task.ErrShuttingDown
	case <-ctx.Done():
		return ctx.Err()
	}
}
