package election

import (
	"context"
	"errors"

	"nereus/coordinator/internal/nomad"
)

// Nothing here needs to succeed: an entry without a held lock counts for nothing. And a living coordinator whose entry is
// removed stores it again in its next round.

// Leave takes the coordinator out of the roster, so that the others need not wait for the end of its lock.
func (e *Election) Leave(ctx context.Context, instance string) {
	if e.joined {
		e.remove(ctx, instance)
	}
}

func (e *Election) remove(ctx context.Context, instance string) {
	e.note(e.nomad.RemovePresence(ctx, instance))
	for lock := range e.state.Roster.Locks {
		if lock.Instance == instance {
			e.note(e.nomad.RemoveLock(ctx, lock))
		}
	}
}

// sweep removes what coordinators have left behind that were killed.
func (e *Election) sweep(ctx context.Context) {
	for lock, held := range e.state.Roster.Locks {
		if !held {
			e.note(e.nomad.RemoveLock(ctx, lock))
		}
	}
	for _, member := range e.state.Roster.Members {
		if !member.Alive && !member.Lockless {
			e.note(e.nomad.RemovePresence(ctx, member.Instance))
		}
	}
}

// removeLockless is the sweep for those of which nothing shows whether they live. So it runs only when a term begins.
// A predecessor has just been heard from, and leaves by itself.
func (e *Election) removeLockless(ctx context.Context, me nomad.Presence) {
	for _, member := range e.state.Roster.Members {
		if member.Lockless && member.Instance != me.Instance && member.Instance != me.Predecessor {
			e.note(e.nomad.RemovePresence(ctx, member.Instance))
		}
	}
}

func (e *Election) note(err error) {
	if err != nil && !errors.Is(err, context.Canceled) {
		e.log.Debug("cannot remove a coordinator from the roster", "error", err)
	}
}
