package direct

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"nereus/driver/internal/process"
	"nereus/driver/internal/sandbox"
	"nereus/shared/retry"
)

// leftovers paces the looks at processes that the driver cannot wait for, because it does not follow them.
var leftovers = retry.Policy{First: time.Millisecond, Longest: 250 * time.Millisecond}

func isBusy(err error) bool { return errors.Is(err, unix.EBUSY) }

func busyIf(busy bool) error {
	if busy {
		return fmt.Errorf("the runtime is still at work: %w", unix.EBUSY)
	}
	return nil
}

// Remove logs a failure, since callers leave the next attempt to the sweep.
func (c *container) Remove(ctx context.Context) error {
	bounded, cancel := context.WithTimeout(ctx, c.host.timeout)
	defer cancel()
	err := c.remove(bounded)
	if err != nil && ctx.Err() == nil {
		c.host.log.Warn("cannot remove a runner's sandbox yet", "task", c.config.ID, "error", err)
	}
	return err
}

func (c *container) remove(ctx context.Context) error {
	if err := c.isolating.Acquire(ctx, 1); err != nil {
		return fmt.Errorf("wait for its step to end: %w", err)
	}
	defer c.isolating.Release(1)
	c.group.Thaw()
	if first := c.firstProcess(); first != nil {
		_ = first.Signal(unix.SIGKILL) // mostly it has exited
		if err := c.Wait(ctx); err != nil {
			return fmt.Errorf("wait for its processes to end: %w", err)
		}
	}
	c.files.Lock()
	defer c.files.Unlock()
	if err := leftovers.Do(ctx, isBusy, func() error { return c.removeProcesses(ctx) }); err != nil {
		return err
	}
	if err := c.removeSteps(ctx); err != nil {
		return err
	}
	if c.config.Slot != "" {
		if err := c.root.Remove(); err != nil {
			return err
		}
	}
	if c.config.Networked {
		if err := c.host.docker.Preparer().Network.Detach(ctx, c.config.ID); err != nil {
			return err
		}
	}
	return c.bundle.remove()
}

// removeProcesses removes the cgroup. If something still runs, it kills that and fails as busy. The runtime comes first,
// since it would make the cgroup anew.
func (c *container) removeProcesses(ctx context.Context) error {
	err := busyIf(c.bundle.runtimeAtWork())
	if err != nil {
		c.bundle.killRuntime()
	}
	for _, group := range append(slices.Clone(c.subgroups), c.group) {
		if err == nil {
			err = group.Remove(ctx)
		}
		if isBusy(err) {
			for _, pid := range group.PartialMembers() {
				process.Kill(pid, func() bool { return slices.Contains(group.PartialMembers(), pid) })
			}
		}
	}
	return err
}

// List is for sandbox.Host. It needs no Docker. What a step has on the node counts as its runner's.
func (h *Host) List(context.Context) (list []sandbox.Listed, _ error) {
	ids := slices.Concat(h.bundles.ids(), h.cgroups.Tasks())
	for i, id := range ids {
		ids[i] = sandbox.WithoutRole(id)
	}
	slices.Sort(ids)
	for _, id := range slices.Compact(ids) {
		_, running := h.living.Load(id)
		if !running {
			members, _ := h.cgroups.Group(id).Members() // the next sweep looks again
			running = len(members) > 0
		}
		list = append(list, sandbox.Listed{ID: id, Running: running})
	}
	return list, nil
}

// RemoveListed is for sandbox.Host. It leaves a network to SweepNetworks, which needs Docker.
func (h *Host) RemoveListed(ctx context.Context, listed sandbox.Listed) error {
	stored, _ := h.bundles.of(listed.ID).record() // without one, it has nothing on a slot's disk
	return h.newContainer(sandbox.Config{ID: listed.ID, Slot: stored.Slot}).Remove(ctx)
}

// SweepNetworks removes the networks whose sandbox is gone.
func (h *Host) SweepNetworks(ctx context.Context) error {
	return h.docker.Preparer().Network.SweepHolders(ctx, func(id string) bool { return h.Lacks(ctx, id) })
}

// Lacks is for sandbox.Host.
func (h *Host) Lacks(_ context.Context, id string) bool {
	members, err := h.cgroups.Group(id).Members()
	return !h.bundles.of(id).exists() && err == nil && len(members) == 0
}
