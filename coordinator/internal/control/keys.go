package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"nereus/coordinator/internal/fleet"
	"nereus/coordinator/internal/linkserver"
	"nereus/shared/link"
	"nereus/shared/wire"
)

// Two coordinators may receive claims with one idempotency key at once. So each first holds the key at the drivers that
// the key's hash selects, and there leaves word of the runner for the next, whose own reports may lag.

// keyHolders is how many drivers hold a key. With two, coordinators still meet at one if a node has just come or gone for
// one of them alone, or if a driver has restarted and so forgotten the key.
const keyHolders = 2

var errHoldLost = fmt.Errorf("%w: the link to a node that holds the idempotency key broke", fleet.ErrNodeUnreachable)

// obtainByKey returns the runner of a claim's key, which it claims if there is none.
func (c *Coordinator) obtainByKey(ctx context.Context, request fleet.Claim) (runner link.Task, err error) {
	holdWasLost := func(err error) bool { return errors.Is(err, errHoldLost) && c.life.Err() == nil }
	err = Pacing.Do(ctx, holdWasLost, func() (err error) {
		runner, err = c.obtainUnderHold(ctx, request)
		return err
	})
	if holdWasLost(err) {
		err = cmp.Or(ctx.Err(), err)
	}
	return runner, err
}

// obtainUnderHold delivers no runner that it got while another coordinator could hold the key. That runner stays the key's,
// so the next attempt finds it unless the other has one too.
func (c *Coordinator) obtainUnderHold(ctx context.Context, request fleet.Claim) (link.Task, error) {
	holders := holdersOf(request.Key, c.allLinks())
	var holds []*linkserver.KeyHold
	var earlier link.KeyRunner
	for _, driver := range holders {
		hold, err := driver.HoldKey(ctx, request.Key)
		if err != nil {
			return link.Task{}, holdError(err)
		}
		defer hold.Close()
		holds, earlier = append(holds, hold), cmp.Or(earlier, hold.Earlier)
	}
	runner, err := c.reclaimOrObtain(ctx, request, earlier)
	if err != nil {
		return link.Task{}, err
	}
	if !slices.Equal(holders, holdersOf(request.Key, c.allLinks())) { // a claim may wait for an hour
		err = errHoldLost
	} else {
		err = c.leaveHolds(ctx, holds, runner.ID)
	}
	if err != nil {
		c.update(func(f *fleet.Fleet) { f.Delivered(runner.ID, false) })
		return link.Task{}, err
	}
	return runner, nil
}

// holdersOf returns the drivers whose ids follow a key, as on a ring; both are hashes. All coordinators ask them in that
// order, so no two wait for each other.
func holdersOf(key string, links []*linkserver.Link) []*linkserver.Link {
	ring := slices.DeleteFunc(links, func(l *linkserver.Link) bool { return !l.Shared() })
	slices.SortFunc(ring, func(a, b *linkserver.Link) int { return cmp.Compare(a.DriverID, b.DriverID) })
	first, _ := slices.BinarySearchFunc(ring, key, func(l *linkserver.Link, key string) int { return cmp.Compare(l.DriverID, key) })
	return slices.Concat(ring[first:], ring[:first])[:min(len(ring), keyHolders)]
}

// holdError tells a broken link, after which other drivers hold the key, from a refusal that would only come again.
func holdError(err error) error {
	if wire.CodeOf(err) == "" && !errors.Is(err, wire.ErrProtocol) {
		return errHoldLost
	}
	return fmt.Errorf("%w: hold the idempotency key: %w", fleet.ErrNodeUnreachable, err)
}

func (c *Coordinator) leaveHolds(ctx context.Context, holds []*linkserver.KeyHold, runnerID string) error {
	var runner fleet.Entry
	c.view(func(f *fleet.Fleet) { runner, _ = f.Task(runnerID) })
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	for _, hold := range holds {
		if err := hold.Leave(ctx, link.KeyRunner{DriverID: runner.DriverID, RunnerID: runnerID}); err != nil {
			return holdError(err)
		}
	}
	return nil
}

func (c *Coordinator) reclaimOrObtain(ctx context.Context, request fleet.Claim, earlier link.KeyRunner) (link.Task, error) {
	switch first, err := c.reclaim(ctx, request, earlier); {
	case err != nil:
		return link.Task{}, err
	case first != nil:
		return *first, nil
	}
	return c.obtain(ctx, request)
}

// reclaim returns the runner of an earlier claim with the same key, or nil. It waits briefly for a node that may have it.
func (c *Coordinator) reclaim(ctx context.Context, request fleet.Claim, earlier link.KeyRunner) (first *link.Task, err error) {
	ctx, cancel := context.WithTimeout(ctx, c.Patience())
	defer cancel()
	if earlier.RunnerID != "" {
		if err := c.awaitClaimReport(ctx, earlier); err != nil {
			return nil, err
		}
	}
	request.KeyRunner = earlier.RunnerID
	err = c.awaitIn(ctx, c.update, unlessLagging(func(f *fleet.Fleet) (err error) {
		first, err = f.Reclaim(request)
		return err
	}))
	return first, err
}

// awaitClaimReport returns once the fleet knows of a runner's claim, or has heard all that its driver has to say.
func (c *Coordinator) awaitClaimReport(ctx context.Context, runner link.KeyRunner) error {
	unreachable := fmt.Errorf("%w, and holds the runner of this idempotency key", fleet.ErrNodeUnreachable)
	var driver *linkserver.Link
	err := c.await(ctx, unlessLagging(func(f *fleet.Fleet) error {
		if held, _ := f.Task(runner.RunnerID); held.Lease != nil {
			return nil
		}
		if driver = c.links[runner.DriverID]; driver == nil {
			return unreachable
		}
		return nil
	}))
	if driver != nil && driver.CatchUp(ctx) != nil {
		return unreachable
	}
	return err
}
