// Package task runs one life of a runner or a plain task, from its start to its verdict, also across restarts of the
// driver. It joins the task's record in the roster to its sandbox and, for a runner, to the server of its supervisor.
//
// Two kinds of ending meet here. If the sandbox exits, the task judges why and writes the verdict to the roster. And
// anyone may write a verdict there first, as a release does; the task then kills its sandbox.
package task

import (
	"context"
	"errors"
	"time"

	"github.com/hashicorp/go-hclog"

	"nereus/driver/internal/blobs"
	"nereus/driver/internal/disk"
	"nereus/driver/internal/ending"
	"nereus/driver/internal/journal"
	"nereus/driver/internal/roster"
	"nereus/driver/internal/runner"
	"nereus/driver/internal/sandbox"
	"nereus/driver/internal/snapshots"
	"nereus/driver/internal/spec"
	"nereus/driver/internal/stage"
)

// ErrShuttingDown is a call that the driver's shutdown cut short. The task is left as it is, for the next driver.
var ErrShuttingDown = errors.New("the driver is shutting down")

// state is how far this driver process has taken a task. It is not stored: what clients see of a task, and what
// outlives the process, is the link.State in its record.
type state int

// The states, in order. A task that ends before its sandbox runs skips the states for that.
const (
	// pending waits to be told whether to start its sandbox, or to adopt the one that an earlier driver started.
	pending state = iota
	starting
	// running has a sandbox that was started. If that does not run, it has exited.
	running
	// stopping has its verdict, and kills its sandbox.
	stopping
	// packing spools the files of a runner that is to leave a snapshot. Any other task passes through.
	packing
	// finished has nothing more to do. Its sandbox stays until Remove, because Nomad may still read the output.
	finished
)

// Node is what a task needs of the node that it runs on.
type Node interface {
	NewSandbox(sandbox.Config) sandbox.Sandbox
	// Supervisor returns the host path of the supervisor's file.
	Supervisor() (string, error)
	// JournalProblem returns why the journal cannot be written at present.
	JournalProblem() error
	// Coordinator is for runner.Config.
	Coordinator(id string) (grace time.Duration, gone bool)
	StartSucceeded(*roster.Entry)
	// StartFailed is called for the failures that are the node's fault.
	StartFailed(error)
}

// Shared is what all the tasks of a node have in common.
type Shared struct {
	Node Node
	// Ctx ends when the driver shuts down.
	Ctx       context.Context
	BootID    string
	Sockets   Sockets
	Disk      *disk.Watcher
	Blobs     *blobs.Cache
	Snapshots *snapshots.Node
	// Timeout is how long one call to a sandbox may take.
	Timeout time.Duration
	Log     hclog.Logger
}

// Observer hears what a task has to tell its slot. Its methods must not block.
type Observer interface {
	// Progress takes a line for users, such as those of a pull.
	Progress(line string)
	// Ended is called when a task whose sandbox was started has its verdict, and before Wait returns.
	Ended(journal.Task)
}

// Task is one runner or plain task.
type Task struct {
	shared   *Shared
	observer Observer
	id       string
	entry    *roster.Entry
	sandbox  sandbox.Sandbox
	log      hclog.Logger

	state stage.Ordered[state]
	// orders tells a pending task how to begin: with a request to start, or with nil to adopt.
	orders chan *spec.Task
	// returned is closed when run has returned.
	returned chan struct{}

	// Only run writes these, before the state passes starting. Others read them only after that.
	request  *spec.Task
	startErr error
	server   *runner.Runner // nil for a plain task
}

// New returns the task of a record. Unless that has ended, the task waits for Start, Resume or Recover.
func New(shared *Shared, entry *roster.Entry, observer Observer) *Task {
	record := entry.Task()
	t := &Task{
		shared: shared, observer: observer, id: record.ID, entry: entry, orders: make(chan *spec.Task), returned: make(chan struct{}),
		log: shared.Log.With("task", record.ID, "alloc_id", record.AllocID),
		sandbox: shared.Node.NewSandbox(sandbox.Config{
			ID: record.ID, Slot: record.Slot(), Kind: record.Sandbox, Created: record.Created, DiskLimit: record.DiskLimit,
			Networked: record.Networked, KnownKills: record.JudgedKills, Started: startedOf(record),
			OnMemory: killTeller(record, observer.Progress),
		}),
	}
	go t.run()
	return t
}

// ID returns the id of its record.
func (t *Task) ID() string { return t.id }

// Entry returns its place in the roster.
func (t *Task) Entry() *roster.Entry { return t.entry }

// Probe gives access to the inside of its sandbox.
func (t *Task) Probe() sandbox.Probe { return t.sandbox }

// Ended says whether it has a verdict.
func (t *Task) Ended() bool { return t.entry.Life().Err() != nil }

// Wait returns once the task has its verdict, its sandbox has exited or was sent SIGKILL, and its files are no longer needed.
func (t *Task) Wait(ctx context.Context) error { return t.await(ctx, finished) }

// Close waits until the task has freed what this process holds for it. Call it after the end of Shared.Ctx.
func (t *Task) Close() { <-t.returned }

// run is the only function that advances the state.
func (t *Task) run() {
	defer close(t.returned)
	defer t.sandbox.Close()
	// life ends with the task's verdict, or with the driver.
	life, cancel := context.WithCancel(t.shared.Ctx)
	defer cancel()
	defer context.AfterFunc(t.entry.Life(), cancel)()

	for now := pending; now != finished; {
		next := t.step(life, now)
		if t.shared.Ctx.Err() != nil {
			break
		}
		t.state.Advance(next)
		now = next
	}
	if t.server != nil {
		t.server.Close()
	}
}

// step does the work of one state, and returns the next.
func (t *Task) step(life context.Context, now state) state {
	switch now {
	case pending:
		return t.awaitOrder(life)
	case starting:
		return t.start(life)
	case running:
		if t.sandbox.Wait(life) == nil {
			t.judge(life)
		}
		return stopping
	case stopping:
		t.killSandbox()
		return packing
	default:
		t.leaveSnapshot()
		return finished
	}
}

func (t *Task) awaitOrder(life context.Context) state {
	if t.Ended() {
		return packing
	}
	select {
	case <-life.Done():
		return packing
	case t.request = <-t.orders:
	}
	if t.request != nil {
		return starting
	}
	t.adopt(life)
	return running
}

// order tells a task how to begin, unless it has begun, and waits until the beginning is over. It reports whether this
// was the order that counted.
func (t *Task) order(request *spec.Task) (taken bool, err error) {
	select {
	case t.orders <- request:
		taken = true
	case <-t.state.Reached(starting):
	case <-t.returned:
	}
	return taken, t.await(context.Background(), running)
}

// await waits for a state or any later one.
func (t *Task) await(ctx context.Context, wanted state) error {
	select {
	case <-t.state.Reached(wanted):
	case <-t.returned:
	case <-ctx.Done():
		return ctx.Err()
	}
	if t.state.Now() < wanted {
		return ErrShuttingDown
	}
	return nil
}

// judge gives the verdict of a task whose sandbox has exited.
func (t *Task) judge(ctx context.Context) {
	if v := ending.OfTask(t.facts(ctx)); ctx.Err() == nil { // otherwise evidence may be missing
		t.entry.End(v)
	}
}

func (t *Task) facts(ctx context.Context) ending.Task {
	record := t.entry.Task()
	return t.sandbox.Explain(ctx, ending.Task{
		Now: time.Now(), Runner: record.Runner,
		StopAsked: record.StopAsked, StopLapses: record.StopLapses, Signalled: record.Signalled,
		MemoryLimit: record.MemoryLimit, JudgedKills: record.JudgedKills, Sightings: record.KillSightings,
	})
}

// Check looks at the sandbox in case news of it was lost. If it has exited, Check returns once the task has its verdict.
func (t *Task) Check() {
	if t.state.Now() != running || t.Ended() {
		return
	}
	t.sandbox.Refresh(t.shared.Ctx)
	if t.sandbox.State() == sandbox.Exited {
		_ = t.await(context.Background(), stopping) // fails only at shutdown
	}
	t.retireIfDefective()
}
