package docker

import (
	"context"
	"errors"
	"time"

	"nereus/driver/internal/engine"
	"nereus/driver/internal/sandbox"
)

// pingTimeout is short even beside engine_timeout: a busy engine still answers a ping at once.
const pingTimeout = 10 * time.Second

// List is for sandbox.Host. It returns the driver's containers, and then the cgroups. The sandboxes whose container runs
// take note of that.
func (h *Host) List(ctx context.Context) ([]sandbox.Listed, error) {
	ping, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	if err := h.engine.Ping(ping); err != nil {
		return nil, err
	}
	asked := time.Now()
	containers, err := h.engine.List(ctx, nodeLabel, h.driverID)
	var list []sandbox.Listed
	for _, found := range containers {
		if c := h.find(found.Labels, found.ID); c != nil && found.Running {
			c.noteRunning(asked)
		}
		list = append(list, sandbox.Listed{ID: found.Labels[taskLabel], ContainerID: found.ID, Running: found.Running})
	}
	for _, id := range h.tree(h.UsesSlices()).Tasks() {
		list = append(list, sandbox.Listed{ID: id})
	}
	return list, err
}

// Lacks is for sandbox.Host.
func (h *Host) Lacks(ctx context.Context, id string) bool {
	_, err := h.engine.Inspect(ctx, containerName(id))
	return errors.Is(err, engine.ErrNotFound)
}

// RemoveListed is for sandbox.Host.
func (h *Host) RemoveListed(ctx context.Context, listed sandbox.Listed) error {
	if listed.ContainerID != "" {
		return h.remove(ctx, listed.ContainerID, func(context.Context) error { return nil })
	}
	return h.remove(ctx, containerName(listed.ID), h.tree(h.UsesSlices()).Group(listed.ID).Remove)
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
