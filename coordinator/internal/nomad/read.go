package nomad

import (
	"context"
	"errors"
	"fmt"
	"net/url"

	"golang.org/x/sync/errgroup"

	"nereus/coordinator/internal/cause"
	"nereus/coordinator/internal/fleet"
)

// Finished allocations can stay in Nomad for hours, so the servers leave finished ones out of the list.
var unfinishedSlots = url.Values{"filter": {
	fmt.Sprintf(`JobID contains %q and ClientStatus != "complete" and ClientStatus != "failed"`, fleet.JobPrefix),
}}.Encode()

// List reads all that concerns the fleet. It asks for no pages, since those would not be one snapshot.
func (c *Client) List(ctx context.Context, knownLoss func(runnerID string) bool) (fleet.Listing, error) {
	var listing fleet.Listing
	var jobs []jobRecord
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		jobs, err = Read[[]jobRecord](ctx, c, "", "/v1/jobs?meta=true&prefix="+fleet.JobPrefix)
		return err
	})
	group.Go(func() (err error) {
		listing.Allocations, err = Read[[]cause.Allocation](ctx, c, "", "/v1/allocations?"+unfinishedSlots)
		return err
	})
	group.Go(func() (err error) {
		listing.Nodes, err = Read[[]cause.Node](ctx, c, "", "/v1/nodes")
		return err
	})
	group.Go(func() (err error) {
		listing.Losses, err = c.losses(ctx, knownLoss)
		return err
	})
	if err := group.Wait(); err != nil {
		return fleet.Listing{}, err
	}
	for _, job := range jobs {
		if id, isSlot, ok := fleet.ParseJobID(job.ID); ok && isSlot {
			listing.Jobs = append(listing.Jobs, job.slot())
		} else if ok {
			listing.Definitions = append(listing.Definitions, job.definition(id))
		}
	}
	return listing, nil
}

func jobPath(id string) string { return "/v1/job/" + url.PathEscape(id) }

// Definition reads an environment, and returns nil if there is none.
func (c *Client) Definition(ctx context.Context, environment int) (*fleet.Definition, error) {
	job, found, err := Get[jobRecord](ctx, c, "", jobPath(fleet.JobID(environment)))
	if !found {
		return nil, err
	}
	return new(job.definition(environment)), nil
}

// Slot reads a slot with its allocations and their nodes, or else why it has none.
func (c *Client) Slot(ctx context.Context, id string) (reading fleet.SlotReading, err error) {
	err = c.reads.run(ctx, func() error {
		job, found, err := Get[jobRecord](ctx, c, "", jobPath(id))
		if !found {
			return err
		}
		reading.Job = new(job.slot())
		if reading.Allocations, err = Read[[]cause.Allocation](ctx, c, "", jobPath(id)+"/allocations"); err != nil {
			return err
		}
		for _, alloc := range reading.Allocations {
			node, err := c.Node(ctx, alloc.NodeID)
			if err != nil {
				return err
			}
			if node != nil {
				reading.Nodes = append(reading.Nodes, *node)
			}
		}
		if len(reading.Allocations) > 0 {
			return nil
		}
		evaluations, err := Read[[]cause.Evaluation](ctx, c, "", jobPath(id)+"/evaluations")
		reading.Unplaced, reading.LacksRoom = cause.Unplaced(evaluations), cause.Newest(evaluations).LacksRoom()
		return err
	})
	return reading, err
}

// Node reads a node, and returns nil if there is none.
func (c *Client) Node(ctx context.Context, id string) (*cause.Node, error) {
	node, found, err := Get[cause.Node](ctx, c, "", "/v1/node/"+url.PathEscape(id))
	if !found {
		return nil, err
	}
	return &node, nil
}

// Allocation reads an allocation and then its node. Either is nil if Nomad has none, or hides it from this token.
func (c *Client) Allocation(ctx context.Context, namespace, id string) (alloc *cause.Allocation, node *cause.Node, err error) {
	err = c.reads.run(ctx, func() error {
		record, found, err := Get[cause.Allocation](ctx, c, namespace, "/v1/allocation/"+url.PathEscape(id))
		if errors.Is(err, ErrDenied) && namespace != c.namespace {
			return nil
		}
		if !found {
			return err
		}
		alloc = &record
		node, err = c.Node(ctx, record.NodeID)
		return err
	})
	return alloc, node, err
}
