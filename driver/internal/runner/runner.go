// Package runner is the driver's side of one runner: it listens for the supervisor, relays operations to it, keeps the
// records of executions, and ends the runner when it has been inactive.
//
// The supervisor is inside the container, and so hostile. One that breaks the protocol ends its own runner.
package runner

import (
	"context"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"nereus/driver/internal/cgroup"
	"nereus/driver/internal/disk"
	"nereus/driver/internal/ending"
	"nereus/driver/internal/journal"
	"nereus/driver/internal/roster"
	"nereus/shared/link"
	"nereus/shared/verdict"
	"nereus/shared/wire"
)

// Config is what a runner is made of.
type Config struct {
	Entry *roster.Entry
	// Dir is the host folder for the socket, which the container mounts.
	Dir string
	// Memory reads the kernel's count of kills.
	Memory func() cgroup.Memory
	// Welcome returns the latest link's, or one without a coordinator before the first.
	Welcome func() link.Welcome
	// Disk watches the runner once it is claimed. MeasureDisk returns the bytes that its container has written.
	Disk        *disk.Watcher
	MeasureDisk func(context.Context) (int64, error)
	Log         hclog.Logger
}

// Runner serves one runner until it ends. An idle one costs a listener, a connection and a goroutine that waits.
type Runner struct {
	Config
	ctx     context.Context
	stop    context.CancelFunc
	spare   chan *wire.Conn
	greeted chan struct{}

	watching sync.Once
	// allowance is how many more frames the supervisor may send unasked.
	allowance atomic.Int64
	disk      diskUse
	// resumed says that an earlier driver has served the runner's client.
	resumed bool

	mu         sync.Mutex // also makes changes to records of executions take turns
	inactivity *time.Timer
	holds      map[string]*hold
}

// Listen makes the socket and serves the runner until it ends or is closed.
func Listen(config Config) (*Runner, error) {
	listener, err := listen(config.Dir)
	if err != nil {
		return nil, fmt.Errorf("listen for the supervisor: %w", err)
	}
	r := &Runner{Config: config, spare: make(chan *wire.Conn), greeted: make(chan struct{}), holds: map[string]*hold{}}
	task := config.Entry.Task()
	r.disk.runner, r.disk.limit, r.resumed = r, task.DiskLimit, task.State == link.Claimed
	if config.Disk == nil {
		r.MeasureDisk = func(context.Context) (int64, error) { return 0, errUnreachable }
	}
	r.allowance.Store(firstAllowance)
	r.ctx, r.stop = context.WithCancel(config.Entry.Life())
	context.AfterFunc(r.ctx, func() { r.release(listener) })
	go r.accept(listener)
	return r, nil
}

// Close stops serving, and leaves the runner as it is for the next driver.
func (r *Runner) Close() { r.stop() }

func (r *Runner) release(listener net.Listener) {
	_ = listener.Close()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.inactivity != nil {
		r.inactivity.Stop()
	}
	for _, hold := range r.holds {
		hold.disarm()
	}
}

// Greeted is closed once the supervisor has dialled.
func (r *Runner) Greeted() <-chan struct{} { return r.greeted }

// Reachable reports whether the supervisor has dialled this driver. After a restart it waits briefly for that.
func (r *Runner) Reachable() bool {
	select {
	case <-r.greeted:
		return true
	case <-r.ctx.Done():
	case <-time.After(verdictWait):
	}
	return false
}

// Leased starts what a claimed runner needs. Call it whenever the lease was granted, amended or loaded.
func (r *Runner) Leased() {
	r.watching.Do(func() {
		go r.watch()
		if r.disk.limit > 0 && r.Disk != nil {
			r.Disk.Watch(r.ctx, &r.disk, r.disk.limit, !r.resumed)
		}
	})
	r.armInactivity()
}

// armInactivity sets the timer to the present deadline. Activity leaves the timer alone; it is set anew when it fires.
func (r *Runner) armInactivity() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.inactivity != nil {
		r.inactivity.Stop()
	}
	if lease := r.Entry.Task().Lease; lease != nil && lease.Inactivity > 0 && r.ctx.Err() == nil {
		r.inactivity = time.AfterFunc(time.Until(lease.LastActive.Add(lease.Inactivity)), r.expire)
	}
}

func (r *Runner) expire() {
	now, lease := time.Now(), r.Entry.Task().Lease
	fact := fmt.Sprintf("the runner was not used for %s", lease.Inactivity)
	r.Entry.EndIf(verdict.New(verdict.Inactive, verdict.FromDriver, now, fact), func(task *journal.Task) bool {
		return task.Lease.Inactivity > 0 && !now.Before(task.Lease.LastActive.Add(task.Lease.Inactivity))
	})
	r.armInactivity()
}

// condemn ends the runner for what its supervisor has sent.
func (r *Runner) condemn(violation error) {
	cause := "the supervisor broke the protocol: " + clip(violation.Error(), maxMessage)
	if _, ended := r.Entry.End(ending.ByDriver(verdict.Failed, time.Now(), cause)); ended {
		r.Log.Warn("ending the runner", "cause", cause)
	}
}

// pause waits, and reports whether the runner is still served.
func (r *Runner) pause(duration time.Duration) bool {
	select {
	case <-r.ctx.Done():
		return false
	case <-time.After(duration):
		return true
	}
}
