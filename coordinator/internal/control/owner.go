package control

import (
	"cmp"
	"context"
	"slices"

	"nereus/coordinator/internal/caller"
	"nereus/coordinator/internal/fleet"
	"nereus/shared/link"
)

// RequireOwner fails unless a runner, live or ended, is the caller's. Until the context's deadline, it waits for an unlinked
// node that may have it. With ofRecord, a node without slots counts too, as for Runner.
//
// Another's runner and an id that never existed take the same steps here, so they get the same error after the same wait.
func (c *Coordinator) RequireOwner(ctx context.Context, from caller.Caller, id string, ofRecord bool) error {
	owned := false
	uncertainty := c.await(ctx, unlessLagging(func(f *fleet.Fleet) error {
		if held, _ := f.Task(id); from.Sees(held.Task) {
			owned = true
			return nil
		}
		return f.Uncertainty()
	}))
	if owned {
		return nil
	}
	// It may have left the coordinator's memory, or the report of another coordinator's grant be on its way.
	before := c.journalOutOfReach()
	owned, err := c.searchOwned(context.WithoutCancel(ctx), from, id)
	if owned {
		return nil
	}
	if ofRecord {
		err = cmp.Or(err, before, c.journalOutOfReach())
	}
	return cmp.Or[error](uncertainty, err, c.goneUnknown(id))
}

// searchOwned asks every driver whether it has the runner as the caller's.
func (c *Coordinator) searchOwned(ctx context.Context, from caller.Caller, id string) (owned bool, err error) {
	sought := soughtRunner{id, from.Name}
	worthSearching, generation := c.unknownRunners.worthSearching(sought)
	if !worthSearching {
		return false, nil
	}
	records, err := c.describe(ctx, c.allLinks(), link.Describe{ID: id})
	i := slices.IndexFunc(records, func(r Record) bool { return r.ID == id })
	if i >= 0 && from.Sees(records[i].Task) {
		return true, nil
	}
	if mayYetBeClaimed := i >= 0 && records[i].Lease == nil; err == nil && !mayYetBeClaimed {
		c.unknownRunners.add(sought, generation)
	}
	return false, err
}

// HoldingsOf counts a caller's runners and waiting claims.
func (c *Coordinator) HoldingsOf(name string) (holdings fleet.Holdings) {
	c.view(func(f *fleet.Fleet) { holdings = f.HoldingsOf(name) })
	return holdings
}
