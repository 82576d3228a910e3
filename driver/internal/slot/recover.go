package slot

import (
	"context"
	"sync"
	"time"

	"nereus/driver/internal/ending"
	"nereus/driver/internal/journal"
	"nereus/driver/internal/roster"
	"nereus/driver/internal/spec"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

// lookupWait bounds how long an engine that does not answer holds up Nomad's recovery of a task.
const lookupWait = 3 * time.Second

// Restore makes a slot for each living task of the roster. It does not wait for Nomad to ask, since the tasks' clients
// are waiting.
func (t *Table) Restore() {
	var resuming sync.WaitGroup // together, so that after a reboot their endings share writes to the journal
	for _, entry := range t.config.Roster.Select(func(record *journal.Task) bool { return record.State != link.Ended }) {
		resuming.Go(t.add(entry, restored).task.Resume)
	}
	resuming.Wait()
}

// Recover takes up a slot for which Nomad has a handle. It cannot fail: whatever became of the task, Wait then tells it.
func (t *Table) Recover(request spec.Task, handle Handle) {
	defer t.adding.lock(request.ID)()
	stored, err := decodeHandle(handle)
	s, _ := t.lookUp(request)
	switch {
	case s != nil:
	case err != nil:
		stored = t.newRecord(request)
		s = t.add(t.config.Roster.Stray(stored, ending.ByDriver(verdict.Failed, time.Now(), err.Error())), confirmed)
	default:
		s = t.add(t.entryFromHandle(stored), confirmed)
	}
	s.advance(confirmed)
	s.task.Recover(stored)
}

// entryFromHandle makes the entry of a task that the journal does not have.
func (t *Table) entryFromHandle(stored journal.Task) *roster.Entry {
	ctx, cancel := context.WithTimeout(t.config.Tasks.Ctx, lookupWait)
	defer cancel()
	if t.config.Host.Lacks(ctx, stored.ID) {
		// Mostly this is a task that was destroyed long ago, and its ending must not be reported again.
		v := ending.ByDriver(verdict.KilledExternally, time.Now(), "neither the journal nor Docker knows the task any longer")
		v.Inferred = true
		return t.config.Roster.Stray(stored, v)
	}
	if stored.Runner { // a client may have used it, so it must not be offered again
		cause := "the node's journal has no record of it, so its claim cannot be proved"
		if damage := t.config.JournalDamage; damage != nil {
			cause += ": " + damage.Error()
		}
		stored.State, stored.Verdict, stored.Settled = link.Ended, new(ending.ByDriver(verdict.Failed, time.Now(), cause)), true
	}
	return t.config.Roster.Add(stored)
}
