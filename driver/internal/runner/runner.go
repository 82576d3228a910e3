// Package runner is the driver's side of one runner. It listens for the supervisor, relays operations to it, keeps the
// records of executions, runs its isolated steps, takes and restores its snapshots, and holds the runner to its inactivity
// timeout and its disk limit.
//
// A runner's state is in its roster entry and nowhere else; package lifecycle has the order. Here it means:
//
//	Starting  the socket is open; Greeted says when the supervisor has dialled
//	Idle      one connection waits, and nothing else runs
//	Claimed   from Leased on, operations are relayed, executions watched and the limits enforced
//	Ended     all of that stops, whoever ended the entry
//
// The supervisor is inside the container, and so hostile. One that breaks the protocol ends its own runner.
package runner

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/semaphore"

	"nereus/driver/internal/blobs"
	"nereus/driver/internal/cgroup"
	"nereus/driver/internal/disk"
	"nereus/driver/internal/ending"
	"nereus/driver/internal/roster"
	"nereus/driver/internal/sandbox"
	"nereus/driver/internal/snapshots"
	"nereus/shared/lifecycle"
	"nereus/shared/link"
	"nereus/shared/verdict"
	"nereus/shared/wire"
)

// greetingWait is how long a claim waits for a supervisor to dial again after the driver's restart.
const greetingWait = 2 * time.Second

// Config is what a runner is made of.
type Config struct {
	Entry *roster.Entry
	// Dir is the host folder for the socket, which the container mounts.
	Dir string
	// StepsDir is a host folder of the runner's own that it cannot reach, and need not exist.
	StepsDir string
	// Isolator is nil if its sandbox cannot isolate steps.
	Isolator sandbox.Isolator
	// Snapshotter is nil if it cannot take or restore snapshots.
	Snapshotter sandbox.Snapshotter
	Snapshots   *snapshots.Node
	// Memory reads the kernel's count of kills.
	Memory func() cgroup.Memory
	// Coordinator says how long a coordinator waits for this node, which is 0 if unknown, and whether it is gone for good.
	Coordinator func(id string) (grace time.Duration, gone bool)
	// Disk watches the runner once it is claimed. MeasureDisk returns the bytes that its container has written.
	Disk        *disk.Watcher
	MeasureDisk func(context.Context) (int64, error)
	// Quota is nil if nothing refuses the runner's writes.
	Quota disk.Quota
	Blobs *blobs.Cache
	// Bind mounts a file of the node over an empty one in the sandbox. It is nil unless files arrive only before the first program.
	Bind func(source *os.File, path string) error
	Log  hclog.Logger
}

// Runner serves one runner until it ends. An idle one costs a listener, a connection and a goroutine that waits.
type Runner struct {
	Config
	ctx  context.Context // ends with the runner, or at Close
	stop context.CancelFunc

	// nextConn hands the supervisor's one unused connection to the next operation.
	nextConn chan *wire.Conn
	// keptConn holds a connection that an operation has left fit for another.
	keptConn chan *wire.Conn
	greeted  chan struct{}
	greeting wire.Hello // written once, before greeted is closed

	// claimedBefore says that an earlier driver has served the runner's client.
	claimedBefore bool
	startWatching sync.Once
	// listed is closed by markListed, once the records of executions have been compared with the supervisor's list.
	listed     chan struct{}
	markListed func()
	// watchBudget is how many more frames the supervisor may send on Watch.
	watchBudget atomic.Int64
	disk        diskUse
	gate        gate
	kept        *keptOutputs
	// bound has the wire.Copy of each path that Bind has mounted.
	bound sync.Map
	// snapshotting is held from a snapshot's freeze until it is sent.
	snapshotting *semaphore.Weighted
	// restoring makes requests for its snapshot's files take turns.
	restoring sync.Mutex
	// busy counts the operations during which it is not inactive, however long they take.
	busy atomic.Int64

	mu         sync.Mutex // guards the rest, and makes changes to the records of executions take turns
	inactivity *time.Timer
	clients    map[string]*clients // by execution
}

// Listen makes the socket and serves the runner until it ends or is closed.
func Listen(config Config) (*Runner, error) {
	listener, err := listen(config.Dir)
	if err != nil {
		return nil, fmt.Errorf("listen for the supervisor: %w", err)
	}
	return serveOn(config.Entry.Life(), listener, config, newKeptOutputs(config)), nil
}

// serveOn serves a supervisor for as long as life lasts.
func serveOn(life context.Context, listener net.Listener, config Config, kept *keptOutputs) *Runner {
	task := config.Entry.Task()
	r := &Runner{
		Config: config, nextConn: make(chan *wire.Conn), keptConn: make(chan *wire.Conn, 1), greeted: make(chan struct{}),
		claimedBefore: task.State == link.Claimed, clients: map[string]*clients{}, kept: kept, listed: make(chan struct{}),
		snapshotting: semaphore.NewWeighted(1),
	}
	r.markListed = sync.OnceFunc(func() { close(r.listed) })
	r.disk.init(r, task.DiskLimit)
	r.watchBudget.Store(initialWatchBudget)
	r.ctx, r.stop = context.WithCancel(life)
	context.AfterFunc(r.ctx, func() { r.cleanUp(listener) })
	go r.accept(listener)
	return r
}

// Close stops serving, and leaves the runner as it is for the next driver. An isolated step is broken off, and the runner thawed.
func (r *Runner) Close() {
	r.stop()
	r.gate.await()
}

func (r *Runner) cleanUp(listener net.Listener) {
	_ = listener.Close()
	r.closeKeptConn()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.inactivity != nil {
		r.inactivity.Stop()
	}
	for _, c := range r.clients {
		c.stopTimer()
	}
}

// Greeted is closed once the supervisor has dialled.
func (r *Runner) Greeted() <-chan struct{} { return r.greeted }

// Supervisor returns what the supervisor said of itself when it first dialled this driver, and whether it has. After the
// driver's restart it waits briefly for that. A claimed runner keeps its supervisor, which may be older than the driver.
func (r *Runner) Supervisor() (wire.Hello, bool) {
	select {
	case <-r.greeted:
		return r.greeting, true
	case <-r.ctx.Done():
	case <-time.After(greetingWait):
	}
	return wire.Hello{}, false
}

// Reachable reports whether the supervisor has dialled this driver. It waits as Supervisor does.
func (r *Runner) Reachable() bool {
	_, dialled := r.Supervisor()
	return dialled
}

// Leased starts what a claimed runner needs. Call it whenever the lease was granted, amended or loaded.
func (r *Runner) Leased() {
	r.startWatching.Do(func() {
		go r.watch()
		r.disk.watch()
	})
	r.armInactivity()
}

// endOnViolation ends the runner if err says that its supervisor broke the protocol. It returns the error for the client.
func (r *Runner) endOnViolation(err error) error {
	if !errors.Is(err, wire.ErrProtocol) {
		return err
	}
	cause := "the supervisor broke the protocol: " + clip(err.Error(), maxMessage)
	if _, ended := r.Entry.End(ending.ByDriver(verdict.Failed, time.Now(), cause)); ended {
		r.Log.Warn("ending the runner", "cause", cause)
	}
	return r.whyNotServed()
}

// whyNotServed returns the error for an operation that came after the runner's end or after Close.
func (r *Runner) whyNotServed() error {
	if task := r.Entry.Task(); task.State == link.Ended {
		return lifecycle.Gone(task.Task)
	}
	return wire.Failf(wire.Unavailable, "the driver is shutting down")
}
