package slot

import (
	"context"
	"time"

	"nereus/driver/internal/journal"
	"nereus/driver/internal/roster"
	"nereus/driver/internal/spec"
	"nereus/driver/internal/task"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

// Host is what the table asks about the node's sandboxes.
type Host interface {
	// UsesSlices says whether new sandboxes get a cgroup of systemd's.
	UsesSlices() bool
	// SandboxFor says which kind of sandbox a new slot gets.
	SandboxFor(spec.Task) link.Sandbox
	// Lacks says whether the node is sure to have no sandbox with that id.
	Lacks(ctx context.Context, id string) bool
	// ReleaseSlot removes what the sandboxes of a slot have shared; see sandbox.Config. It leaves what fails to the sweep.
	ReleaseSlot(id string)
}

// Config is what a table is made of.
type Config struct {
	Tasks  *task.Shared
	Roster *roster.Roster
	Host   Host
	// JournalDamage is why the driver began with an empty journal, if it did.
	JournalDamage error
	Events        chan<- Event
}

// Table holds a node's slots until they are destroyed.
type Table struct {
	config Config
	index  index
	// adding makes looking for a slot, and adding it if it is missing, one step for each of Nomad's ids.
	adding keyedLock
}

// NewTable returns an empty table.
func NewTable(config Config) *Table { return &Table{config: config} }

// Find returns the slot with that id of Nomad's, or nil.
func (t *Table) Find(nomadID string) *Slot { return t.index.withNomadID(nomadID) }

// Task returns the task with that id, or nil if no slot holds it.
func (t *Table) Task(id string) *task.Task {
	if s := t.index.withTask(id); s != nil {
		return s.task
	}
	return nil
}

// All returns every slot.
func (t *Table) All() []*Slot { return t.index.all() }

// Start starts a slot. Nomad repeats the call with the same id if the driver died during it, and then gets the same
// slot. The error is a *task.StartError.
func (t *Table) Start(ctx context.Context, request spec.Task) (Handle, error) {
	unlock := t.adding.lock(request.ID)
	s, earlier := t.lookUp(request)
	if s == nil {
		s = t.add(t.config.Roster.Add(t.newRecord(request)), starting)
	}
	s.advance(starting)
	unlock()
	for _, entry := range earlier {
		t.supersede(entry)
	}
	if err := s.task.Start(request); err != nil {
		s.advance(destroyed)
		return Handle{}, err
	}
	if ctx.Err() != nil {
		s.advance(unconfirmed)
	} else {
		s.advance(confirmed)
	}
	return encodeHandle(s.record())
}

// add makes the slot for a task's record.
func (t *Table) add(entry *roster.Entry, first state) *Slot {
	record := entry.Task()
	s := &Slot{table: t, nomadID: record.NomadID, allocID: record.AllocID, name: record.Name}
	s.task = task.New(t.config.Tasks, entry, s)
	s.advance(first)
	t.index.add(s)
	return s
}

// lookUp returns the request's own slot, if the table or the roster has it. It also returns the tasks that were started
// earlier under the same name in the same allocation, and are not settled.
func (t *Table) lookUp(request spec.Task) (own *Slot, earlier []*roster.Entry) {
	own = t.Find(request.ID)
	for _, entry := range t.config.Roster.Describe(request.AllocID) {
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

// supersede settles an earlier start of a task that Nomad now starts again. If that one still runs, Nomad never got its
// handle, and it must go first to free its ports.
func (t *Table) supersede(entry *roster.Entry) {
	if s := t.index.withTask(entry.Task().ID); s != nil && !s.task.Ended() {
		s.destroy("Nomad lost track of this start")
	}
	why := verdict.New(verdict.Restarted, verdict.FromDriver, time.Now(), "Nomad started the task again in the same allocation")
	_, _, _ = entry.Settle(roster.Attempted, why) // fails only if Required
}
