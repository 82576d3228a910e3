package direct

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"

	"nereus/driver/internal/cgroup"
	"nereus/driver/internal/oci"
	"nereus/driver/internal/sandbox"
	"nereus/shared/link"
	"nereus/shared/retry"
)

// The sandbox of an isolated step is a container like its runner's, and its configuration is made from that one's. It does not
// outlive the driver: its supervisor exits with that, and whoever next adopts or removes the runner thaws it and removes the rest.

const (
	// freezeWait bounds the wait for a process that is busy in the kernel, as with a large write.
	freezeWait = 10 * time.Second
	hostsFile  = "hosts"
	stepHosts  = "127.0.0.1\tlocalhost\n::1\tlocalhost\n127.0.1.1\t%s\n"
	// mostProcesses is the highest limit that the kernel takes.
	mostProcesses = 4 << 20
)

// IsolationProblem returns why this node's direct sandboxes cannot isolate steps, if they cannot.
func IsolationProblem() string {
	scope, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope") // a kernel may lack that module
	if level := string(bytes.TrimSpace(scope)); level == "2" || level == "3" {
		return "kernel.yama.ptrace_scope is " + level + ", and a step's supervisor must trace its program until that starts"
	}
	return ""
}

func (c *container) StepRoom() *link.StepRoom {
	var config struct {
		Linux struct{ Resources specs.LinuxResources }
	}
	err := readJSON(c.bundle.path(configFile), &config)
	memory, pids := config.Linux.Resources.Memory, config.Linux.Resources.Pids
	if err != nil || memory == nil || memory.Limit == nil || IsolationProblem() != "" {
		return nil
	}
	room := link.StepRoom{Memory: *memory.Limit, Disk: c.config.DiskLimit, Processes: mostProcesses}
	if pids != nil && pids.Limit != nil && *pids.Limit > 0 {
		room.Processes = *pids.Limit
	}
	return &room
}

func (c *container) Freeze(ctx context.Context) (held int64, thaw func(), err error) {
	if err := c.isolating.Acquire(ctx, 1); err != nil {
		return 0, nil, err
	}
	stopHastening := c.hastenMoves()
	thaw = func() {
		stopHastening()
		c.group.Thaw()
		c.isolating.Release(1)
	}
	ctx, cancel := context.WithTimeout(ctx, freezeWait)
	defer cancel()
	if err = c.removeSteps(ctx); err == nil {
		err = c.group.Freeze(ctx)
	}
	if err != nil {
		thaw()
		return 0, nil, err
	}
	return c.group.Read().Held, thaw, nil
}

// hastenMoves spares a short step, and the next one, the larger part of its start.
//
// Before the kernel moves a process to another cgroup it waits for an RCU grace period, about 10 ms, unless another move was just
// before. The runtime makes such a move and so does Confine. So the runner's supervisor is moved to where it is, again and again.
func (c *container) hastenMoves() (stop func()) {
	const interval, longest = 3 * time.Millisecond, 100 * time.Millisecond
	ctx, cancel := context.WithTimeout(c.host.ctx, longest)
	go func() {
		for first := c.firstProcess(); first != nil && first.Signal(0) == nil; {
			if c.group.Rejoin(first.ID()); retry.Wait(ctx, interval) != nil {
				return
			}
		}
	}()
	return cancel
}

// recoverFromSteps undoes what an earlier driver did for a step. What fails is tried again by Freeze and Remove.
func (c *container) recoverFromSteps() {
	c.group.Thaw()
	go func() {
		if c.isolating.Acquire(c.host.ctx, 1) == nil {
			defer c.isolating.Release(1)
			ctx, cancel := context.WithTimeout(c.host.ctx, c.host.timeout)
			defer cancel()
			_ = c.removeSteps(ctx)
		}
	}()
}

// removeSteps removes the steps' sandboxes that were left behind. It needs isolating.
func (c *container) removeSteps(ctx context.Context) (err error) {
	for _, role := range sandbox.Roles {
		if c.host.bundles.of(role.ID(c.config.ID)).exists() {
			err = errors.Join(err, c.newStep(role).remove(ctx))
		}
	}
	return err
}

// step is a container as a sandbox.Step.
type step struct{ *container }

func (c *container) newStep(role sandbox.Role) step {
	inner := c.host.newContainer(sandbox.Config{ID: role.ID(c.config.ID), Slot: c.config.Slot})
	inner.root, inner.subgroups = c.root.ForStep(role), inner.group.Subgroups()
	return step{inner}
}

func (c *container) StartStep(ctx context.Context, request sandbox.StepRequest) (sandbox.Step, error) {
	s := c.newStep(request.Role)
	if err := s.startFrom(ctx, c.bundle, request); err != nil {
		return nil, errors.Join(err, s.Remove())
	}
	return s, nil
}

func (s step) startFrom(ctx context.Context, runner bundle, request sandbox.StepRequest) error {
	var config specs.Spec
	stored, err := runner.record()
	supervisor, notInstalled := s.host.supervisor() // the runner's own may be from before isolated steps
	if err := errors.Join(err, notInstalled, readJSON(runner.path(configFile), &config), os.Mkdir(s.bundle.dir, 0o700)); err != nil {
		return err
	}
	at := oci.StepPlacement{
		Root: s.bundle.path(rootDir), Supervisor: supervisor, SocketDir: request.SocketDir, CgroupsPath: s.group.Parent(),
		NetworkDir: runner.path(networkDir), Hosts: s.bundle.path(hostsFile), StackLimit: request.Step.StackLimit,
	}
	oci.ForStep(&config, at)
	err = errors.Join(writeJSON(s.bundle.path(recordFile), stored),
		os.WriteFile(at.Hosts, fmt.Appendf(nil, stepHosts, config.Hostname), 0o600), os.Chmod(at.Hosts, 0o644))
	if err != nil {
		return err
	}
	overlay, err := s.root.MountStep(request.Step.Isolation == link.Fork)
	if err != nil {
		return err
	}
	defer overlay.Close()
	first, err := s.launch(ctx, &config, call{runtime: stored.Runtime, stdio: request.Stdio, mounts: map[string]*os.File{at.Root: overlay}})
	if err != nil {
		return err
	}
	s.follow(first)
	return s.group.Weigh(int64(*cmp.Or(config.Linux.Resources.CPU.Shares, new(uint64))))
}

func (s step) FileBytes() int64 { return s.root.FileBytes() }

func (s step) Confine(limits link.Step) (*cgroup.Group, error) {
	return s.group.Program(), s.group.Confine(s.firstProcess().ID(), limits.MemoryLimit, limits.ProcessLimit)
}

func (s step) Remove() error { return s.container.Remove(s.host.ctx) }

func (s step) Damage() error { return cmp.Or(s.root.Err(), s.root.Damage()) }
