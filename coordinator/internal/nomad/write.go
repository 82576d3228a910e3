package nomad

import (
	"context"
	"errors"

	"github.com/hashicorp/nomad/api"

	"nereus/coordinator/internal/fleet"
)

// Register stores an environment in the place of old, which is nil for a new one. It writes nothing if they are equal.
// If Nomad no longer has old, the error is ErrConflict.
func (c *Client) Register(ctx context.Context, cluster Cluster, env fleet.Environment, old *fleet.Definition) (fleet.Definition, error) {
	job, definition := cluster.job(env)
	if old != nil && old.Halted == "" && old.Revision == definition.Revision && old.Notice == definition.Notice &&
		encode(old.Environment) == encode(env) {
		return *old, nil
	}
	var oldIndex uint64
	if old != nil {
		oldIndex = old.JobModifyIndex
	}
	err := c.write(ctx, func(options *api.WriteOptions) error {
		answer, _, err := c.api.Jobs().EnforceRegister(job, oldIndex, options)
		if err == nil {
			definition.CreateIndex, definition.JobModifyIndex = answer.JobModifyIndex, answer.JobModifyIndex
		}
		return err
	})
	if old != nil {
		definition.CreateIndex = old.CreateIndex
	}
	return definition, err
}

// Dispatch starts a slot and returns its id. Repeating it with the same ticket returns the same slot.
func (c *Client) Dispatch(ctx context.Context, environment int, ticket string) (slot string, err error) {
	err = c.dispatches.run(ctx, func() error {
		return c.write(ctx, func(options *api.WriteOptions) error {
			options.IdempotencyToken = ticket
			request := &api.DispatchOptions{JobID: fleet.JobID(environment), Meta: map[string]string{ticketKey: ticket}}
			answer, _, err := c.api.Jobs().DispatchOpts(request, options)
			if err == nil {
				slot = answer.DispatchedJobID
			}
			return err
		})
	})
	return slot, err
}

// Purge stops a slot and removes it.
func (c *Client) Purge(ctx context.Context, slot string) error {
	return c.purges.run(ctx, func() error { return c.deregister(ctx, slot, true) })
}

// Stop stops a slot and keeps its record.
func (c *Client) Stop(ctx context.Context, slot string) error {
	return c.purges.run(ctx, func() error { return c.deregister(ctx, slot, false) })
}

// Remove purges an environment's job. Its slots live on until the reconciler ends them.
func (c *Client) Remove(ctx context.Context, environment int) error {
	return c.deregister(ctx, fleet.JobID(environment), true)
}

func (c *Client) deregister(ctx context.Context, job string, purge bool) error {
	err := c.write(ctx, func(options *api.WriteOptions) error {
		_, _, err := c.api.Jobs().Deregister(job, purge, options)
		return err
	})
	if errors.Is(err, errNotFound) {
		return nil
	}
	return err
}
