package docker

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"nereus/driver/internal/engine"
	"nereus/driver/internal/spec"
)

// errGroupNetworkLost is final. Nomad wires up a group's namespace only when the allocation starts, so a task that tried
// again would never get one. A failed allocation is replaced instead.
var errGroupNetworkLost = errors.New("the group's network is gone, as after a restart of Docker; only a new allocation can have one")

// resolveJoins checks the containers of its own allocation whose namespaces a task joins. Jobs know them by the names that
// Nomad's Docker driver gives them, which are replaced by their ids.
func (h *Host) resolveJoins(ctx context.Context, task spec.Task, wanted *engine.Spec) error {
	for _, join := range []struct {
		field string
		mode  *string
	}{{"network_mode", &wanted.Network.Mode}, {"pid_mode", &wanted.Namespaces.PID}, {"ipc_mode", &wanted.Namespaces.IPC}} {
		name, joins := strings.CutPrefix(*join.mode, spec.Joins)
		if !joins {
			continue
		}
		if group := task.GroupNetwork; group != nil && (name == group.Container || name == "nomad_init_"+task.AllocID) {
			if err := h.checkGroupNetwork(ctx, *group); err != nil {
				return err
			}
			name = group.Container
		} else if sibling, ours := strings.CutSuffix(name, "-"+task.AllocID); ours {
			var err error
			if name, err = h.containerOfSibling(ctx, task.AllocID, sibling); err != nil {
				return fmt.Errorf("%s: %w", join.field, err)
			}
		}
		*join.mode = spec.Joins + name
	}
	return nil
}

func (h *Host) checkGroupNetwork(ctx context.Context, group spec.GroupNetwork) error {
	holder, err := h.engine.Inspect(ctx, group.Container)
	// A holder that someone has started again has another namespace, with nothing in it.
	if errors.Is(err, engine.ErrNotFound) || err == nil && (!holder.Running || holder.NetNS != group.Path) {
		return errGroupNetworkLost
	}
	return err
}

// containerOfSibling returns the running container of another task of the allocation, under this driver or Docker's.
func (h *Host) containerOfSibling(ctx context.Context, allocID, name string) (string, error) {
	containers, err := h.engine.List(ctx, allocLabel, allocID)
	if err != nil {
		return "", err
	}
	for _, found := range containers {
		if found.Running && found.Labels[nameLabel] == name {
			return found.ID, nil
		}
	}
	found, err := h.engine.Inspect(ctx, name+"-"+allocID)
	if errors.Is(err, engine.ErrNotFound) {
		err = engine.MarkRetryable(fmt.Errorf("the group's task %q does not run", name))
	}
	return found.ID, err
}
