package slot

import (
	"context"
	"sync"
	"time"

	"nereus/driver/internal/ending"
	"nereus/driver/internal/journal"
	"nereus/driver/internal/roster"
	"nereus/driver/internal/spec"
	"nereus/shared/lifecycle"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

// lookupWait bounds how long an engine that does not answer holds up Nomad's recovery of a task.
const lookupWait = 3 * time.Second

// Restore makes the open slots of the roster, and a slot for each other task that lives or is yet to be packed. It does not wait for Nomad to ask,
// since the tasks' clients are waiting.
func (t *Table) Restore() {
	var resuming sync.WaitGroup // together, so that after a reboot their endings share writes to the journal
	for _, opened := range t.config.Roster.OpenSlots() {
		s := t.restoreOpen(opened)
		resuming.Go(func() {
			s.Task().Resume()
			s.CloseIfDue()
			s.serving.Go(s.serve)
		})
	}
	for _, entry := range t.config.Roster.Select(needsSandbox) {
		if t.Find(entry.Task().NomadID) == nil {
			resuming.Go(t.add(entry, restored).Task().Resume)
		}
	}
	resuming.Wait()
}

func needsSandbox(record *journal.Task) bool {
	return record.State != link.Ended || lifecycle.AwaitsPacking(record.Task)
}

// restoreOpen makes an open slot, and queues what the earlier driver left undone in it.
func (t *Table) restoreOpen(opened *roster.Slot) *Slot {
	latest := opened.Latest().Task()
	occupant, occupied := t.config.Occupants.get(latest.Slot())
	// A crash may keep a refill's record from the journal. A claim would have written it, so no client has had that runner.
	if occupied && occupant.ordinal > latest.Ordinal && latest.State == link.Ended && latest.BootID == t.config.Tasks.BootID {
		latest = opened.Refill(refillRecord(latest, occupant)).Task()
	}
	s := t.newOpenSlot(opened, restored)
	if occupied && occupant.id != latest.ID { // the crash came before its removal was over
		s.queue <- s.newTask(t.config.Roster.Stray(refillRecord(latest, occupant), ending.Stopped(time.Now())))
	}
	if latest.State != link.Ended || occupant.id == latest.ID {
		s.queue <- s.Task()
	} else {
		t.index.removeTask(s.Task())
	}
	t.index.add(s)
	return s
}

// Recover takes up a slot for which Nomad has a handle. It cannot fail: whatever became of the task, Wait then tells it.
func (t *Table) Recover(request spec.Task, handle Handle) {
	defer t.adding.lock(request.AllocID)()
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
	if latest := s.Task(); !s.startsItself(latest.Entry().Task()) {
		latest.Recover(stored)
	}
}

// entryFromHandle makes the entry of a task that the journal does not have.
func (t *Table) entryFromHandle(stored journal.Task) *roster.Entry {
	ctx, cancel := context.WithTimeout(t.config.Tasks.Ctx, lookupWait)
	defer cancel()
	occupant, occupied := t.config.Occupants.get(stored.Slot())
	if occupied && occupant.id != stored.ID {
		stored = refillRecord(stored, occupant)
	}
	if vacant := stored.Ordinal > 0 && !occupied; vacant || t.config.Host.Lacks(ctx, stored.ID) {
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
