package task

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"syscall"
	"time"

	"nereus/driver/internal/cgroup"
	"nereus/driver/internal/ending"
	"nereus/driver/internal/engine"
	"nereus/driver/internal/journal"
	"nereus/driver/internal/prepare"
	"nereus/driver/internal/roster"
	"nereus/driver/internal/spec"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

// StartError is a failed start.
type StartError struct {
	err         error
	recoverable bool
}

func (e *StartError) Error() string { return e.err.Error() }

func (e *StartError) Unwrap() error { return e.err }

// IsRecoverable says whether Nomad's restart policy should try again.
func (e *StartError) IsRecoverable() bool { return e.recoverable }

func (n *node) start(ctx context.Context, request spec.Task) (Handle, error) {
	n.agent.restored()
	t := n.admit(request)
	t.unheld.Store(false)
	if err := t.start(request); err != nil {
		return Handle{}, err
	}
	t.unheld.Store(ctx.Err() != nil) // an agent that has died will never hear of this task
	return encodeHandle(t.entry.Task())
}

// admit returns the task with the request's id, which is new unless Nomad repeats a call that a crash cut off.
func (n *node) admit(request spec.Task) *task {
	unlock := n.admitting.lock(request.ID)
	t, earlier := n.lookUp(request)
	if t == nil {
		t = n.track(n.roster.Add(n.newRecord(request)))
	}
	unlock()
	for _, entry := range earlier {
		n.supersede(entry)
	}
	return t
}

// lookUp returns the request's own task if there is one, and the unsettled earlier starts under the same name.
func (n *node) lookUp(request spec.Task) (own *task, earlier []*roster.Entry) {
	own = n.tasks.byNomadID(request.ID)
	for _, entry := range n.roster.Select(func(t *journal.Task) bool { return t.AllocID == request.AllocID && t.Name == request.Name }) {
		switch record := entry.Task(); {
		case record.NomadID == request.ID && own == nil:
			own = n.track(entry)
		case record.NomadID != request.ID && !record.Settled:
			earlier = append(earlier, entry)
		}
	}
	return own, earlier
}

func (n *node) newRecord(request spec.Task) journal.Task {
	record := journal.Task{
		Task: link.Task{
			ID: mintID(request.Config.Runner), State: link.Starting, Name: request.Name, AllocID: request.AllocID,
			JobID: request.JobID, Namespace: request.Namespace, NodeID: request.NodeID, NodeName: request.NodeName,
			Image: request.Config.Image, Created: time.Now(),
		},
		NomadID: request.ID, BootID: n.bootID, MemoryLimit: request.Resources.MemoryLimit(), Slice: usesSlices(n.info()),
	}
	if runner := request.Config.Runner; runner != nil {
		record.Runner, record.Environment = true, runner.Environment
		record.Networked, record.DiskLimit = runner.Network, runner.DiskLimitMB<<20
	}
	return record
}

// supersede settles an earlier start of a task that Nomad now starts again. One that still runs was never known to
// Nomad, and must free its ports first.
func (n *node) supersede(entry *roster.Entry) {
	if t := n.tasks.byID(entry.Task().ID); t != nil && !t.ended() {
		t.destroy("Nomad lost track of this start")
	}
	why := verdict.New(verdict.Restarted, verdict.FromDriver, time.Now(), "Nomad started the task again in the same allocation")
	_, _, _ = entry.Settle(roster.Attempted, why) // fails only if Required
}

func (t *task) start(request spec.Task) error {
	t.starting.Lock()
	defer t.starting.Unlock()
	if v := t.entry.Task().Verdict; v != nil && v.Reason == verdict.StartFailed {
		t.node.tasks.remove(t)
		return &StartError{errors.New(v.Cause), true}
	}
	if t.launched.Load() || t.ended() {
		return nil
	}
	ctx, cancel := context.WithCancel(t.node.ctx)
	defer cancel()
	defer context.AfterFunc(t.entry.Life(), cancel)()
	switch err := t.launch(ctx, request); {
	case err == nil:
		t.node.startSucceeded()
		return nil
	case t.node.ctx.Err() != nil:
		return &StartError{errShuttingDown, true}
	case t.ended(): // retired while it started: for Nomad it starts, and ends at once
		return nil
	default:
		return t.failStart(err)
	}
}

func (t *task) failStart(err error) error {
	fault := nodeFault(err)
	t.log.Warn("cannot start", "error", err)
	t.entry.FailStart(ending.ByDriver(verdict.StartFailed, time.Now(), err.Error()), fault)
	if fault {
		t.node.startFailed(err)
	}
	if !errors.Is(err, engine.ErrUnavailable) { // the sweep removes what a stalled engine makes late
		t.node.remove(t.id, t.container(), t.entry.Task().Slice)
	}
	t.node.tasks.remove(t)
	return &StartError{err, fault || engine.Retryable(err)}
}

// nodeFault says whether another node would probably not share a failure.
func nodeFault(err error) bool {
	local := []error{syscall.ENOSPC, syscall.EDQUOT, syscall.EROFS, syscall.EIO, syscall.EMFILE, syscall.ENFILE, syscall.ENOMEM}
	return engine.NodeFault(err) || slices.ContainsFunc(local, func(kind error) bool { return errors.Is(err, kind) })
}

// launch makes the container run. Each step is safe to repeat.
func (t *task) launch(ctx context.Context, request spec.Task) error {
	place, err := t.place(ctx, request)
	if err != nil {
		return err
	}
	wanted, err := t.node.preparer.Prepare(ctx, request, place, func(line string) { t.tell(line, nil) })
	if err != nil {
		return err
	}
	container, err := t.runContainer(ctx, request, wanted)
	if err != nil {
		return err
	}
	t.running(container, container.Started)
	t.entry.Note(roster.Lazy, func(record *journal.Task) {
		record.ContainerID, record.ImageID, record.Started = container.ID, container.ImageID, container.Started
		record.Ports = hostPorts(wanted.Network.Ports)
	})
	if err := t.awaitSupervisor(ctx, place.Runtime); err != nil {
		return err
	}
	t.launched.Store(true)
	t.node.retireIfOutdated(t.entry)
	if !container.Running || t.witness.sawExit() {
		go t.check()
	}
	return nil
}

// place makes the cgroup and the socket.
func (t *task) place(ctx context.Context, request spec.Task) (place spec.Placement, err error) {
	info, err := t.node.knownInfo(ctx)
	if err != nil {
		return place, err
	}
	t.entry.Note(roster.Lazy, func(record *journal.Task) { record.Slice = usesSlices(info) })
	record, group := t.entry.Task(), t.group()
	place = spec.Placement{Name: containerName(t.id), Labels: containerLabels(t.node.id, record), CgroupParent: group.Parent()}
	place.Runtime = info.Runtime(request.Config.Runtime)
	limits := cgroup.Limits{Memory: record.MemoryLimit, CPUShares: request.Resources.CPUShares}
	if err := group.Create(ctx, limits); err != nil {
		t.log.Warn("starting without a cgroup of its own, so kills for memory may go unnoticed", "error", err)
		place.CgroupParent = ""
	}
	if record.Runner {
		if err := t.node.journal.Problem(); err != nil { // it could not be claimed, nor outlive the driver
			return place, fmt.Errorf("the journal cannot be written: %w", err)
		}
		place.SocketDir = t.node.socketDir(t.id)
		if place.Supervisor, err = t.node.installedSupervisor(); err != nil {
			return place, err
		}
	}
	return place, t.observe()
}

// runContainer creates and starts the container, or adopts the one that an earlier driver began.
func (t *task) runContainer(ctx context.Context, request spec.Task, wanted spec.Container) (container engine.Container, err error) {
	if err := t.node.starts.Acquire(ctx, 1); err != nil {
		return container, err
	}
	defer t.node.starts.Release(1)
	// Docker finishes a call that is given up, so an ending must not cut one short.
	ctx, docker := t.node.ctx, t.node.docker
	if _, err = docker.Create(ctx, wanted.Spec); errors.Is(err, engine.ErrConflict) {
		container, err = t.awaitCreation(ctx)
	}
	if err != nil || !container.Started.IsZero() {
		return container, err
	}
	if err := prepare.CheckMounts(request.AllocDir, wanted.AllocMounts); err != nil {
		return container, err
	}
	if err := docker.Start(ctx, t.container()); err != nil {
		return container, err
	}
	return docker.Inspect(ctx, t.container())
}

// awaitCreation inspects a container whose name is taken. Docker reserves the name first.
func (t *task) awaitCreation(ctx context.Context) (engine.Container, error) {
	for deadline := time.Now().Add(t.node.config.EngineTimeout); ; {
		container, err := t.node.docker.Inspect(ctx, t.container())
		if !errors.Is(err, engine.ErrNotFound) || time.Now().After(deadline) || !t.node.pause(50*time.Millisecond) {
			return container, err
		}
	}
}

func (t *task) awaitSupervisor(ctx context.Context, runtime engine.Runtime) error {
	served := t.runner.Load()
	if served == nil {
		return nil
	}
	// It needs milliseconds, unless the node is overloaded.
	greetingWait, hint := t.node.config.EngineTimeout/2, ""
	switch {
	case runtime.GVisor:
		hint = fmt.Sprintf("; the runtime %q is gVisor, which needs the flag %s", runtime.Name, engine.HostSocketFlag)
	case !runtime.IsStock():
		hint = fmt.Sprintf("; if the runtime %q is gVisor, it needs the flag %s", runtime.Name, engine.HostSocketFlag)
	}
	select {
	case <-served.Greeted():
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-t.witness.exit():
		facts, _ := t.gather(ctx)
		return fmt.Errorf("the container ended before its supervisor reached the driver: %s%s", ending.OfTask(facts), hint)
	case <-time.After(greetingWait):
		return fmt.Errorf("the supervisor did not reach the driver within %s%s", greetingWait, hint)
	}
}

func hostPorts(published []engine.Port) (ports []link.Port) {
	for _, port := range published {
		ports = append(ports, link.Port{Exposed: port.Container, HostAddress: net.JoinHostPort(port.HostIP, strconv.Itoa(port.HostPort))})
	}
	return ports
}
