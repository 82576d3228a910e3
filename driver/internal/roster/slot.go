package roster

import (
	"maps"
	"slices"

	"nereus/driver/internal/journal"
	"nereus/shared/lifecycle"
	"nereus/shared/link"
)

// Slot is the place in the roster of a slot that was opened. While it is open, its latest runner is not forgotten. The
// calls of Refill and Close for one slot must not overlap.
type Slot struct {
	roster *Roster
	record *journal.Slot

	state  link.Slot // guarded by roster.mu, as is latest
	latest *Entry
}

// OpenSlot records a new open slot with its first runner. A journal that cannot be written does not stop it.
func (r *Roster) OpenSlot(record journal.Slot, first journal.Task) *Slot {
	r.journal.Later(journal.PutSlot(&record)) // with the runner's commit at the latest
	r.writeNew(&first)
	r.mu.Lock()
	defer r.mu.Unlock()
	s := r.insertSlot(&record)
	r.publish(link.Report{Slot: new(s.state)})
	s.hold(r.admit(&first))
	return s
}

// restoreSlot adds a slot from the journal, unless a driver that knows no open slots has had the journal meanwhile, and
// has rewritten or forgotten its latest runner. That runner then counts as a slot of its own.
func (r *Roster) restoreSlot(record *journal.Slot) {
	found := slices.DeleteFunc(latestOfEachSlot(r.byOtherID[record.Refill.AllocID]), func(e *Entry) bool { return e.task.NomadID != record.Refill.ID })
	if len(found) == 1 && found[0].task.Ordinal > 0 {
		r.insertSlot(record).hold(found[0])
	} else {
		r.journal.Later(journal.DeleteSlot(record.ID))
	}
}

func (r *Roster) insertSlot(record *journal.Slot) *Slot {
	s := &Slot{roster: r, record: record, state: link.Slot{AllocID: record.Refill.AllocID, JobID: record.Refill.JobID, Open: true}}
	r.slots[record.ID] = s
	return s
}

// hold makes a runner the latest.
func (s *Slot) hold(runner *Entry) {
	if s.latest != nil {
		s.roster.letGo(s.latest)
	}
	s.latest = runner
	runner.holders++
}

// OpenSlots returns the slots that are open.
func (r *Roster) OpenSlots() []*Slot {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Values(r.slots))
}

// Record returns what was stored when the slot opened.
func (s *Slot) Record() *journal.Slot { return s.record }

// State returns what was last reported of the slot.
func (s *Slot) State() link.Slot {
	s.roster.mu.Lock()
	defer s.roster.mu.Unlock()
	return s.state
}

// Latest returns its latest runner.
func (s *Slot) Latest() *Entry {
	s.roster.mu.Lock()
	defer s.roster.mu.Unlock()
	return s.latest
}

// Refill records the next runner of a vacant slot, lazily: nobody has a right to it before its claim, which writes the
// whole record.
func (s *Slot) Refill(runner journal.Task) *Entry {
	r := s.roster
	r.mu.Lock()
	defer r.mu.Unlock()
	runner.Revision = r.nextRevision()
	r.journal.Later(journal.PutTask(&runner))
	s.hold(r.admit(&runner))
	return s.latest
}

// Close closes the slot as lifecycle.CloseSlot does, and writes that first. It reports whether it did.
func (s *Slot) Close(durability Durability) (bool, error) {
	r, state := s.roster, s.State()
	if closed, err := lifecycle.CloseSlot(&state, s.Latest().Task().Task); !closed {
		return false, err
	}
	if err := r.write(durability, journal.DeleteSlot(s.record.ID), journal.PutSlot(s.record)); err != nil {
		return false, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	s.state = state
	delete(r.slots, s.record.ID)
	r.letGo(s.latest)
	r.publish(link.Report{Slot: &state})
	return true, nil
}

// latestOfEachSlot leaves out the runners that another has followed in their slot.
func latestOfEachSlot(entries []*Entry) []*Entry {
	latest := map[string]*Entry{}
	for _, entry := range entries {
		if other := latest[entry.task.Slot()]; other == nil || other.task.Ordinal < entry.task.Ordinal {
			latest[entry.task.Slot()] = entry
		}
	}
	return slices.Collect(maps.Values(latest))
}
