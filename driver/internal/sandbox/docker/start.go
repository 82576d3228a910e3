package docker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"nereus/driver/internal/cgroup"
	"nereus/driver/internal/engine"
	"nereus/driver/internal/payload"
	"nereus/driver/internal/prepare"
	"nereus/driver/internal/sandbox"
	"nereus/driver/internal/spec"
	"nereus/shared/retry"
)

// creationPoll is the wait between looks at a container that Docker is still creating.
const creationPoll = 50 * time.Millisecond

func (c *container) Start(ctx context.Context, request sandbox.Request) (sandbox.Started, error) {
	if err := c.start(ctx, request); err != nil {
		return sandbox.Started{}, sandbox.AsStartError(err)
	}
	return c.record(), nil
}

func (c *container) start(ctx context.Context, request sandbox.Request) error {
	info, err := c.host.Info(ctx)
	if err != nil {
		return err
	}
	if request.Task.Config.Runner != nil {
		if request.Supervisor, err = handToRoot(info, request); err != nil {
			return err
		}
	}
	c.setRecord(sandbox.Started{Slice: info.UsesSlices()})
	place := spec.Placement{
		Name: containerName(c.config.ID), Labels: containerLabels(c.host.driverID, c.config.ID, request.Task),
		CgroupParent: c.createCgroup(ctx, request.Task.Resources), Runtime: info.Runtime(request.Task.Config.Runtime),
		Supervisor: request.Supervisor, SocketDir: request.SocketDir, ImageID: request.ImageID, LogDriver: info.LogDriver,
	}
	meter := c.startMeter()
	wanted, err := c.host.preparer.Prepare(ctx, request.Task, place, request.Progress)
	if err != nil {
		return err
	}
	if err := c.host.resolveJoins(ctx, request.Task, &wanted.Spec); err != nil {
		return err
	}
	found, err := c.run(ctx, request.Task, wanted)
	if err != nil {
		return err
	}
	c.setRecord(sandbox.Started{
		ContainerID: found.ID, ImageID: found.ImageID, Time: found.Started, Ports: sandbox.HostPorts(wanted.Network.Ports),
		Slice: info.UsesSlices(), SocketHint: socketHint(place.Runtime),
	})
	meter.Follow(found.ID, found.Pid)
	c.noteInspection(found, nil, found.Started)
	return nil
}

// handToRoot lets a runner's root reach its socket, also under userns-remap. It returns the supervisor that this root can run.
func handToRoot(info engine.Info, request sandbox.Request) (supervisor string, err error) {
	if info.RootProblem != nil {
		return "", fmt.Errorf("no runner can start on this node: %w", info.RootProblem)
	}
	if info.Root == (engine.Account{}) {
		return request.Supervisor, nil
	}
	if err := os.Chown(request.SocketDir, info.Root.UID, info.Root.GID); err != nil {
		return "", err
	}
	return payload.OwnedBy(info.Root.UID, request.Supervisor)
}

// createCgroup returns the parent for the container's cgroup, or nothing if it must do without one.
func (c *container) createCgroup(ctx context.Context, granted spec.Resources) string {
	group := c.group()
	if err := group.Create(ctx, cgroup.Limits{Memory: granted.MemoryLimit(), CPUShares: granted.CPUShares}); err != nil {
		c.host.log.Warn("starting without a cgroup of its own, so kills for memory may go unnoticed", "task", c.config.ID, "error", err)
		return ""
	}
	return group.Parent()
}

// run creates and starts the container, or carries on with the one that an earlier driver began.
func (c *container) run(ctx context.Context, task spec.Task, wanted spec.Container) (found engine.Container, err error) {
	if err := c.host.starts.Acquire(ctx, 1); err != nil {
		return found, err
	}
	defer c.host.starts.Release(1)
	// Docker finishes a call even if its caller gives up, so from here on only the driver's shutdown interrupts.
	ctx, docker := c.host.ctx, c.host.engine
	if _, err = docker.Create(ctx, wanted.Spec); errors.Is(err, engine.ErrConflict) {
		found, err = c.awaitCreation(ctx)
	}
	if err != nil || !found.Started.IsZero() {
		return found, err
	}
	if err := prepare.CheckMounts(task.AllocDir, wanted.AllocMounts); err != nil {
		return found, err
	}
	if err := docker.Start(ctx, c.reference()); err != nil {
		return found, err
	}
	return docker.Inspect(ctx, c.reference())
}

// awaitCreation inspects a container whose name is taken. Docker reserves the name some time before the container exists.
func (c *container) awaitCreation(ctx context.Context) (found engine.Container, err error) {
	patience, cancel := context.WithTimeout(ctx, c.host.timeout)
	defer cancel()
	missing := func(err error) bool { return errors.Is(err, engine.ErrNotFound) }
	err = retry.Policy{First: creationPoll, Longest: creationPoll}.Do(patience, missing, func() (err error) {
		found, err = c.host.engine.Inspect(ctx, c.reference())
		return err
	})
	return found, err
}

// socketHint names what may keep a supervisor from reaching its driver under that runtime.
func socketHint(runtime engine.Runtime) string {
	switch {
	case runtime.GVisor:
		return fmt.Sprintf("the runtime %q is gVisor, which needs the flag %s", runtime.Name, engine.HostSocketFlag)
	case runtime.Name == "crun":
		return "if the node has an AppArmor profile for crun, as Debian 13 does, that forbids signals within Docker's containers; use runc or the direct sandbox"
	case !runtime.IsStock():
		return fmt.Sprintf("if the runtime %q is gVisor, it needs the flag %s", runtime.Name, engine.HostSocketFlag)
	}
	return ""
}
