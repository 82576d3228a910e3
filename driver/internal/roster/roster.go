// Package roster is the driver's present knowledge of its tasks and their executions. Every change goes through it, to
// the journal and then to the links.
package roster

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"nereus/driver/internal/journal"
	"nereus/shared/lifecycle"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

// Roster holds the records.
type Roster struct {
	journal   *journal.Journal
	retention Retention

	mu      sync.Mutex // never held while waiting for the disk
	entries map[string]*Entry
	endings endings
	slots   map[string]*Slot // the open ones, by their id
	// byOtherID finds entries by the ids of their allocations, jobs and executions.
	byOtherID index
	// revision is the highest given so far, and forgotten holds the highest among the endings that were dropped.
	revision  uint64
	forgotten link.Revisions
	// emptyAt is the revision at the driver's start, if it found an empty journal. A coordinator that knows of earlier
	// tasks shows that a journal was lost.
	emptyAt uint64
	node    link.Node
	feeds   map[*Feed]bool
}

// New returns a roster with the journal's contents.
func New(store *journal.Journal, contents journal.Contents, retention Retention) *Roster {
	r := &Roster{
		journal: store, retention: retention, forgotten: contents.Forgotten,
		entries: map[string]*Entry{}, slots: map[string]*Slot{}, byOtherID: index{}, feeds: map[*Feed]bool{},
	}
	r.revision = max(r.forgotten.Task, r.forgotten.Execution)
	if len(contents.Tasks) == 0 && r.revision == 0 {
		r.emptyAt = r.nextRevision()
	}
	slices.SortFunc(contents.Tasks, func(a, b *journal.Task) int { return a.Created.Compare(b.Created) })
	for _, task := range contents.Tasks {
		r.insert(r.newEntry(task))
		r.revision = max(r.revision, task.Revision)
	}
	slices.SortFunc(contents.Executions, func(a, b *journal.Execution) int { return a.Created.Compare(b.Created) })
	for _, execution := range contents.Executions {
		if entry := r.entries[execution.RunnerID]; entry != nil {
			entry.restoreExecution(execution)
		} else {
			store.Later(journal.DeleteExecution(execution))
		}
	}
	for _, slot := range contents.Slots {
		r.restoreSlot(slot)
	}
	ended := slices.DeleteFunc(slices.Collect(maps.Values(r.entries)), func(e *Entry) bool { return e.task.State != link.Ended })
	slices.SortFunc(ended, byEnding)
	for _, entry := range ended {
		entry.cutExecutions() // a crash may have lost the endings of its executions, which are written lazily
		r.retain(entry)
	}
	return r
}

// Add records a new task. A journal that cannot be written does not stop it.
func (r *Roster) Add(task journal.Task) *Entry {
	r.writeNew(&task)
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.admit(&task)
}

func (r *Roster) writeNew(task *journal.Task) {
	task.Revision = r.takeRevision()
	_ = r.journal.Write(journal.PutTask(task)) // the journal logs it, and holds the change
}

// admit makes the entry of a new task, and reports it. It needs mu.
func (r *Roster) admit(task *journal.Task) *Entry {
	entry := r.newEntry(task)
	r.insert(entry)
	r.publish(link.Report{Task: &task.Task})
	if task.State == link.Ended {
		r.retain(entry)
	}
	return entry
}

// Stray returns an ended entry for a task that only Nomad still asks about. It is not in the roster, so it is neither
// journalled nor reported.
func (r *Roster) Stray(task journal.Task, v verdict.Verdict) *Entry {
	lifecycle.End(&task.Task, v)
	entry := r.newEntry(&task)
	entry.forgotten = true
	entry.cancel()
	return entry
}

func (r *Roster) insert(entry *Entry) {
	r.entries[entry.task.ID] = entry
	r.byOtherID.add(entry.task.AllocID, entry)
	r.byOtherID.add(entry.task.JobID, entry)
}

func (r *Roster) takeRevision() uint64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.nextRevision()
}

// Entry returns the entry with that id, or nil.
func (r *Roster) Entry(id string) *Entry {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.entries[id]
}

// Select returns the entries whose task matches, oldest first. match must not call the roster.
func (r *Roster) Select(match func(*journal.Task) bool) []*Entry {
	r.mu.Lock()
	defer r.mu.Unlock()
	var found []*Entry
	for _, entry := range r.entries {
		if match(entry.task) {
			found = append(found, entry)
		}
	}
	slices.SortFunc(found, byAge)
	return found
}

// Describe returns the entries that link.Describe asks for, oldest first.
func (r *Roster) Describe(id string) []*Entry {
	r.mu.Lock()
	defer r.mu.Unlock()
	if entry := r.entries[id]; entry != nil {
		return []*Entry{entry}
	}
	found := r.byOtherID[id]
	if len(found) > 0 && (found[0].task.AllocID == id || found[0].task.JobID == id) {
		found = latestOfEachSlot(found)
	}
	return slices.Compact(slices.SortedFunc(slices.Values(found), byAge))
}

func byAge(a, b *Entry) int {
	return cmp.Or(a.task.Created.Compare(b.task.Created), cmp.Compare(a.task.ID, b.task.ID))
}

// Contents returns every record.
func (r *Roster) Contents() (contents journal.Contents) {
	r.mu.Lock()
	defer r.mu.Unlock()
	contents.Forgotten = r.forgotten
	for _, entry := range r.entries {
		contents.Tasks = append(contents.Tasks, entry.task)
		contents.Executions = append(contents.Executions, entry.executions...)
	}
	for _, slot := range r.slots {
		contents.Slots = append(contents.Slots, slot.record)
	}
	return contents
}
