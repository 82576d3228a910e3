package task

import (
	"context"
	"time"

	"nereus/driver/internal/ending"
	"nereus/driver/internal/journal"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

// Resume takes up a task from the journal, after the driver's restart.
//
// If the journal has it as starting, only Nomad knows whether that start succeeded. The task then stays pending until
// Nomad repeats the start, or recovers the task. A refill stays pending until its slot repeats the start.
func (t *Task) Resume() {
	if record := t.entry.Task(); record.State != link.Starting || record.BootID != t.shared.BootID {
		_, _ = t.order(nil) // fails only at shutdown
	}
}

// Recover takes up a task that Nomad knows to have started. stored is the record from Nomad's handle, and supplies what
// a crash may have kept from the journal.
func (t *Task) Recover(stored journal.Task) {
	if stored.ID == t.id && t.entry.Task().ContainerID == "" && stored.ContainerID != "" {
		t.noteStarted(startedOf(stored))
	}
	if adopted, _ := t.order(nil); adopted {
		go t.Check()
	}
}

// adopt takes up the sandbox that an earlier driver started.
func (t *Task) adopt(life context.Context) {
	record := t.entry.Task()
	if record.BootID != t.shared.BootID {
		t.entry.End(ending.OfTask(ending.Task{Now: time.Now(), Runner: record.Runner, Rebooted: true}))
		return
	}
	t.sandbox.Adopt(startedOf(record))
	if !record.Runner {
		return
	}
	t.noteStepRoom()
	go t.noteImageDigest(life) // which may have to ask Docker
	if err := t.listen(); err != nil {
		t.entry.End(ending.ByDriver(verdict.Failed, time.Now(), err.Error()))
	} else if record.State == link.Claimed {
		t.server.Leased()
	}
}
