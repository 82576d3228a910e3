package slot

import (
	"context"
	"slices"
	"sync"
	"time"

	"nereus/driver/internal/journal"
	"nereus/driver/internal/roster"
	"nereus/driver/internal/spec"
	"nereus/driver/internal/task"
	"nereus/shared/lifecycle"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

// Host is what the table asks about the node.
type Host interface {
	// UsesSlices says whether new sandboxes get a cgroup of systemd's.
	UsesSlices() bool
	// SandboxFor says which kind of sandbox a new slot gets.
	SandboxFor(spec.Task) link.Sandbox
	// Lacks says whether the node is sure to have no sandbox with that id.
	Lacks(ctx context.Context, id string) bool
	// ReleaseSlot removes what the sandboxes of a slot have shared; see sandbox.Config. It leaves what fails to the sweep.
	ReleaseSlot(id string)
	// CanBeFilled says whether the node has a coordinator that may fill vacant slots.
	CanBeFilled() bool
}

// Config is what a table is made of.
type Config struct {
	Tasks     *task.Shared
	Roster    *roster.Roster
	Host      Host
	Occupants Occupants
	// JournalDamage is why the driver began with an empty journal, if it did.
	JournalDamage error
	Events        chan<- Event
}

// Table holds a node's slots until they are destroyed.
type Table struct {
	config Config
	index  *index
	// adding makes looking for a slot, and adding it if it is missing, one step for each allocation.
	adding keyedLock
}

// NewTable returns an empty table.
func NewTable(config Config) *Table { return &Table{config: config, index: newIndex()} }

// Find returns the slot with that id of Nomad's, or nil.
func (t *Table) Find(nomadID string) *Slot { return get(t.index, t.index.byNomadID, nomadID) }

// FindOpen returns an allocation's open slot. It has one at most.
func (t *Table) FindOpen(allocID string) (*Slot, error) {
	for _, s := range t.index.inAllocation(allocID) {
		if s.isOpen() {
			return s, nil
		}
	}
	return nil, lifecycle.SlotGone(allocID)
}

// All returns every slot.
func (t *Table) All() []*Slot { return all(t.index, t.index.byNomadID) }

// Holds says whether a sandbox.Config.Slot is in use: from before its first sandbox starts until it has been released.
func (t *Table) Holds(slotID string) bool { return get(t.index, t.index.byID, slotID) != nil }

// Task returns the task with that id, or nil. The table has it from before its sandbox starts until that has been removed,
// or the removal has failed.
func (t *Table) Task(id string) *task.Task { return get(t.index, t.index.tasks, id) }

// Tasks returns all that Task finds.
func (t *Table) Tasks() []*task.Task { return all(t.index, t.index.tasks) }

// Close waits until slots and tasks have freed what this process holds for them. Call it after the end of Tasks.Ctx.
func (t *Table) Close() {
	for _, s := range t.All() {
		s.serving.Wait()
	}
	for _, held := range t.Tasks() {
		held.Close()
	}
}

// RemoveOrphans removes the slots that Nomad does not know. Call it only once Nomad has named all that it knows.
func (t *Table) RemoveOrphans() {
	var removing sync.WaitGroup
	for _, s := range t.All() {
		if s.UnknownToNomad() {
			removing.Go(s.removeOrphan)
		}
	}
	removing.Wait()
	for _, id := range t.config.Occupants.slotIDs() {
		if !t.Holds(id) {
			t.config.Occupants.clear(id)
		}
	}
}

// Start starts a slot. Nomad repeats the call with the same id if the driver died during it, and then gets the same
// slot. The error is a *task.StartError.
func (t *Table) Start(ctx context.Context, request spec.Task) (Handle, error) {
	unlock := t.adding.lock(request.AllocID)
	t.removeMissedStarts(request)
	s, earlier := t.lookUp(request)
	if s == nil {
		s = t.addNew(request)
	}
	s.advance(starting)
	unlock()
	why := verdict.New(verdict.Restarted, verdict.FromDriver, time.Now(), "Nomad started the task again in the same allocation")
	for _, entry := range earlier {
		_, _, _ = entry.Settle(roster.Attempted, why) // fails only if Required
	}
	first := s.Task()
	if !s.startsItself(first.Entry().Task()) {
		if err := first.Start(request); err != nil {
			s.end(err.Error())
			s.release()
			return Handle{}, err
		}
	}
	if ctx.Err() != nil {
		s.advance(unconfirmed)
	} else {
		s.advance(confirmed)
	}
	return encodeHandle(first.Entry().Task())
}

// removeMissedStarts destroys the earlier starts of a task that have not ended, which shows that Nomad never got their
// handles. They must go first, to free their ports and to close before the new slot opens.
func (t *Table) removeMissedStarts(request spec.Task) {
	for _, s := range t.index.inAllocation(request.AllocID) {
		if s.name == request.Name && s.nomadID != request.ID && !s.hasEnded() {
			s.destroy("Nomad lost track of this start")
		}
	}
}

func (t *Table) addNew(request spec.Task) *Slot {
	record := t.newRecord(request)
	// A runner's ports and connections must not pass to the next client. The link names a slot by its allocation.
	other, _ := t.FindOpen(request.AllocID)
	if !record.Runner || record.Networked || request.Env[link.RefillVariable] != "true" || other != nil {
		return t.add(t.config.Roster.Add(record), starting)
	}
	record.Ordinal = 1
	// A runner gets none of Nomad's variables, which hold its tokens, and a refill pulls no image.
	request.Env, request.Config.Auth, request.Config.ForcePull = nil, nil, false
	s := t.newOpenSlot(t.config.Roster.OpenSlot(journal.Slot{ID: record.ID, Opened: record.Created, Refill: request}, record), starting)
	s.queue <- s.Task()
	t.index.add(s)
	s.serving.Go(s.serve)
	return s
}

// add makes the slot for a task that no other follows.
func (t *Table) add(entry *roster.Entry, first state) *Slot {
	s := t.newSlot(entry, first)
	close(s.closed)
	t.index.add(s)
	return s
}

func (t *Table) newOpenSlot(opened *roster.Slot, first state) *Slot {
	s := t.newSlot(opened.Latest(), first)
	s.opened, s.created, s.queue = opened, opened.Record().Opened, make(chan *task.Task, queueLength)
	return s
}

func (t *Table) newSlot(latest *roster.Entry, first state) *Slot {
	record := latest.Task()
	s := &Slot{
		table: t, id: record.Slot(), nomadID: record.NomadID, allocID: record.AllocID, name: record.Name, created: record.Created,
		closed: make(chan struct{}),
	}
	s.changed.Store(new(make(chan struct{})))
	s.hold(latest)
	s.advance(first)
	return s
}

// lookUp returns the request's own slot, if the table or the roster has it. It also returns the tasks that were started
// earlier under the same name in the same allocation, and are not settled.
func (t *Table) lookUp(request spec.Task) (own *Slot, earlier []*roster.Entry) {
	own = t.Find(request.ID)
	for _, entry := range slices.Backward(t.config.Roster.Describe(request.AllocID)) {
		switch record := entry.Task(); {
		case record.AllocID != request.AllocID || record.Name != request.Name:
		case record.NomadID == request.ID && own == nil:
			own = t.add(entry, starting)
		case record.NomadID != request.ID && !record.Settled:
			earlier = append(earlier, entry)
		}
	}
	return own, earlier
}

func (t *Table) newRecord(request spec.Task) journal.Task {
	record := journal.Task{
		Task: link.Task{
			ID: task.NewID(request.Config.Runner), State: link.Starting, Name: request.Name, AllocID: request.AllocID,
			JobID: request.JobID, Namespace: request.Namespace, NodeID: request.NodeID, NodeName: request.NodeName,
			Image: request.Config.Image, Sandbox: t.config.Host.SandboxFor(request), Created: time.Now(),
		},
		NomadID: request.ID, BootID: t.config.Tasks.BootID, MemoryLimit: request.Resources.MemoryLimit(), Slice: t.config.Host.UsesSlices(),
	}
	if runner := request.Config.Runner; runner != nil {
		record.Runner, record.Environment = true, runner.Environment
		record.Networked, record.DiskLimit = runner.Network, runner.DiskLimitMB<<20
	}
	return record
}
