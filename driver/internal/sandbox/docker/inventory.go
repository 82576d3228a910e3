package docker

import (
	"context"
	"errors"
	"time"

	"nereus/driver/internal/engine"
)

// pingTimeout is short even beside engine_timeout: a busy engine still answers a ping at once.
const pingTimeout = 10 * time.Second

// Listed is a container with this driver's label.
type Listed struct {
	// SandboxID is what its labels say; see IsOwn.
	SandboxID   string
	ContainerID string
	Running     bool
}

// List returns the driver's containers. The sandboxes whose container runs take note of that.
func (h *Host) List(ctx context.Context) ([]Listed, error) {
	ping, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	if err := h.engine.Ping(ping); err != nil {
		return nil, err
	}
	asked := time.Now()
	containers, err := h.engine.List(ctx, nodeLabel, h.driverID)
	var list []Listed
	for _, found := range containers {
		if c := h.find(found.Labels, found.ID); c != nil && found.Running {
			c.noteRunning(asked)
		}
		list = append(list, Listed{found.Labels[taskLabel], found.ID, found.Running})
	}
	return list, err
}

// Lacks says whether Docker is sure to have no container for the sandbox with that id.
func (h *Host) Lacks(ctx context.Context, id string) bool {
	_, err := h.engine.Inspect(ctx, containerName(id))
	return errors.Is(err, engine.ErrNotFound)
}

// WithCgroup returns the ids of all sandboxes that have a cgroup.
func (h *Host) WithCgroup() []string { return h.tree(h.UsesSlices()).Tasks() }

// RemoveSandbox removes what is left of a sandbox that no task has any longer.
func (h *Host) RemoveSandbox(ctx context.Context, id string) error {
	return h.remove(ctx, containerName(id), h.tree(h.UsesSlices()).Group(id).Remove)
}

// RemoveContainer removes a container that belongs to no sandbox.
func (h *Host) RemoveContainer(ctx context.Context, containerID string) error {
	return h.remove(ctx, containerID, func(context.Context) error { return nil })
}

// remove removes a container and then its cgroup. It logs a failure, since callers leave the next attempt to the sweep.
func (h *Host) remove(ctx context.Context, container string, removeCgroup func(context.Context) error) error {
	if err := h.removals.Acquire(ctx, 1); err != nil {
		return err
	}
	defer h.removals.Release(1)
	bounded, cancel := context.WithTimeout(ctx, h.timeout)
	defer cancel()
	err := h.engine.Remove(bounded, container)
	if err == nil {
		err = removeCgroup(bounded)
	}
	if err != nil && ctx.Err() == nil && !errors.Is(err, engine.ErrConflict) { // after a conflict, someone else is removing it
		h.log.Warn("cannot remove a task's container yet", "container", container, "error", err)
	}
	return err
}
