package direct

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sys/unix"

	"nereus/driver/internal/cgroup"
	"nereus/driver/internal/ending"
	"nereus/driver/internal/network"
	"nereus/driver/internal/process"
	"nereus/driver/internal/rootfs"
	"nereus/driver/internal/sandbox"
	"nereus/driver/internal/stage"
	"nereus/shared/signals"
)

// container is a direct sandbox.
type container struct {
	host   *Host
	config sandbox.Config
	bundle bundle
	group  *cgroup.Group
	root   *rootfs.Root
	state  stage.Ordered[sandbox.State]
	// files keeps Exec from adding to the bundle and the cgroup while Remove takes them away.
	files sync.RWMutex
	// isolating is held while a runner is frozen, packed or restored, and while the sandboxes of its steps are removed.
	isolating *semaphore.Weighted
	// subgroups lie below the group of a step.
	subgroups []*cgroup.Group

	mu     sync.Mutex
	first  *process.Process // nil before Start or Adopt, and if it had exited by then
	meter  *cgroup.Meter    // nil before Start or Adopt
	signal []ending.Kill    // the last one that it was sent
	lost   error
	// connected is the latest time at which it is known to have had its network, and defect what was wrong with that.
	connected time.Time
	defect    error
}

// NewSandbox is for sandbox.Host.
func (h *Host) NewSandbox(config sandbox.Config) sandbox.Sandbox { return h.newContainer(config) }

func (h *Host) newContainer(config sandbox.Config) *container {
	return &container{
		host: h, config: config, bundle: h.bundles.of(config.ID), group: h.cgroups.Group(config.ID),
		root: h.roots.Root(config.Slot, config.ID, config.DiskLimit), isolating: semaphore.NewWeighted(1),
	}
}

func (c *container) Adopt(started sandbox.Started) {
	c.mu.Lock()
	c.connected = cmp.Or(started.Time, c.config.Created)
	c.mu.Unlock()
	c.recoverFromSteps()
	c.startMeter()
	c.Refresh(c.host.ctx)
}

func (c *container) startMeter() {
	meter := c.group.Meter(c.config.KnownKills)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.meter = meter
}

// findFirst returns the first process of a container that an earlier driver started, or process.ErrGone. A stored id
// would not do, since it may be another's by now.
func (c *container) findFirst() (*process.Process, error) {
	members, err := c.group.Members()
	if err != nil {
		return nil, err
	}
	for _, pid := range members {
		if isFirstOfItsNamespace(pid) {
			return process.Open(pid, func() bool {
				members, _ := c.group.Members()
				return slices.Contains(members, pid) && isFirstOfItsNamespace(pid)
			})
		}
	}
	return nil, process.ErrGone
}

func isFirstOfItsNamespace(pid int) bool {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)) // it may have exited
	return bytes.Contains(status, fmt.Appendf(nil, "\nNSpid:\t%d\t1\n", pid))
}

// follow takes the first process of a container that runs or has run.
func (c *container) follow(first *process.Process) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.first != nil {
		first.Release()
		return
	}
	c.first = first
	c.host.living.Store(c.config.ID, true)
	c.state.Advance(sandbox.Running)
	go c.watch(first)
	if c.config.Networked {
		go c.watchNetwork()
	}
}

// watch outlasts Close, so that Remove can wait for the exit.
func (c *container) watch(first *process.Process) {
	for layersLost := c.root.Lost(); ; layersLost = nil {
		select {
		case <-layersLost:
			c.endFor(c.root.Err())
		case <-first.Exited():
			c.Memory() // dates a kill for memory
			c.host.living.Delete(c.config.ID)
			c.state.Advance(sandbox.Exited)
			return
		case <-c.host.ctx.Done():
			first.Release()
			return
		}
	}
}

// endFor kills a container from which something was taken that it needs. A nil cause is none.
func (c *container) endFor(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if cause != nil && c.lost == nil && c.first != nil && c.first.Signal(unix.SIGKILL) == nil {
		c.lost = cause
		c.group.Thaw()
	}
}

func (c *container) firstProcess() *process.Process {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.first
}

func (c *container) Wait(ctx context.Context) error {
	select {
	case <-c.state.Reached(sandbox.Exited):
	case <-ctx.Done():
	}
	return ctx.Err()
}

func (c *container) Explain(ctx context.Context, facts ending.Task) ending.Task {
	facts.Direct, facts.Memory, facts.Shutdown = true, c.Memory(), c.group.Shutdown(ctx)
	if first := c.firstProcess(); first != nil && c.State() == sandbox.Exited {
		if exit := first.Exit(); exit.Known {
			facts.Exit = &ending.Exit{Code: exit.Code, Time: exit.Time}
		}
	}
	c.mu.Lock()
	facts.Lost, facts.Kills = c.lost, c.signal
	connected := c.connected
	c.mu.Unlock()
	if errors.Is(facts.Lost, network.ErrHolderEnded) {
		facts.EngineDown = c.host.docker.DownSince(ctx, connected)
	}
	return facts
}

func (c *container) Kill(_ context.Context, signal string) error {
	number, err := signals.Parse(cmp.Or(signal, "SIGTERM"))
	if err != nil {
		return err
	}
	c.mu.Lock()
	c.signal = []ending.Kill{{Signal: number, Time: time.Now()}}
	first := c.first
	c.mu.Unlock()
	if first == nil { // its task had ended when the driver started, and was not adopted
		if first, err = c.findFirst(); err == nil {
			defer first.Release()
		}
	}
	if err == nil {
		err = first.Signal(unix.Signal(number))
	}
	if unix.Signal(number) == unix.SIGKILL {
		c.group.Thaw() // second, so that it runs no more
	}
	if errors.Is(err, process.ErrGone) {
		return sandbox.ErrNotRunning
	}
	return err
}

func (c *container) Close() {
	if meter := c.currentMeter(); meter != nil {
		meter.Close()
	}
}

func (c *container) State() sandbox.State { return c.state.Now() }

func (c *container) Refresh(ctx context.Context) {
	first := c.firstProcess()
	switch {
	case c.State() == sandbox.Exited:
	case first == nil:
		found, err := c.findFirst()
		if err == nil {
			c.follow(found)
			c.endFor(c.root.Err())
		} else if errors.Is(err, process.ErrGone) && c.firstProcess() == nil {
			c.state.Advance(sandbox.Exited)
		}
	default:
		c.endFor(c.root.Err())
		if c.config.Networked {
			_, _ = c.inspectNetwork(ctx) // if Docker cannot tell, all stays as it is
		}
	}
}

func (c *container) Defect() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.defect
}

func (c *container) currentMeter() *cgroup.Meter {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.meter
}
