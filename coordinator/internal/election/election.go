// Package election keeps a coordinator's entry in Nomad's roster, and decides when it takes the lead.
//
// Each coordinator holds a lock of its own, which shows that it lives. The lead is a variable that is taken by compare-and-set,
// when its holder has no lock any more or is the worse choice. A holder may learn of that late, as after a pause. So the lead
// only keeps coordinators from working against each other, and what must never happen is prevented by fencing.
package election

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/go-hclog"

	"nereus/coordinator/internal/nomad"
)

// ErrNotAlone refuses a coordinator that could only work alone, and has found another.
var ErrNotAlone = errors.New("only one coordinator can run")

// withoutLimit is how long a coordinator that is alone may count on the lead, since nobody could tell that it has died.
const withoutLimit = 100 * 365 * 24 * time.Hour

// State is the outcome of the rounds so far. While Nomad is away, it stays as it was last known.
type State struct {
	// Term is 0 unless this coordinator holds the lead, on which it may count until Until.
	Term  uint64
	Until time.Time
	// Alone is why no other coordinator can run beside this one, or nil.
	Alone  error
	Roster nomad.Roster
	// Peers are the other coordinators that live, oldest first.
	Peers []nomad.Member
}

// Election is one coordinator's part. It is not safe for concurrent use.
type Election struct {
	nomad *nomad.Client
	log   hclog.Logger
	state State

	lock nomad.Lock
	// joined says that the coordinator has been in the roster.
	joined bool
	// pending is the bid that has held in every round since pendingSince.
	pending      bid
	pendingSince time.Time
}

// New returns an election in which the coordinator has not yet taken part.
func New(client *nomad.Client, log hclog.Logger) *Election { return &Election{nomad: client, log: log} }

// Round renews the coordinator's lock, stores its presence if that has changed, and takes the lead if it should. While nothing
// changes, that is two requests and no Raft write. The state is valid after an error too.
func (e *Election) Round(ctx context.Context, me nomad.Presence) (State, error) {
	err := e.takePart(ctx, me)
	if errors.Is(err, nomad.ErrDenied) {
		err = e.leadUnseen(err)
	}
	if !me.Stage.MayLead() {
		e.state.Term = 0
	}
	if err != nil {
		e.pending = bid{} // the holder may have answered meanwhile
	}
	return e.state, err
}

func (e *Election) takePart(ctx context.Context, me nomad.Presence) error {
	if err := e.read(ctx, me); err != nil {
		return err
	}
	until, err := e.keepLock(ctx, me)
	if me.Lockless = errors.Is(err, nomad.ErrNoLocks); me.Lockless {
		until = time.Now().Add(withoutLimit)
	} else if err != nil {
		return fmt.Errorf("keep its lock: %w", err)
	}
	alone := err
	if err := e.keepPresence(ctx, me); err != nil {
		return err
	}
	e.state.Until, e.state.Alone = until, alone
	if e.state.Term == 0 {
		if err := e.contend(ctx, me); err != nil {
			return err
		}
	}
	if e.state.Term != 0 {
		e.sweep(ctx)
	}
	return nil
}

func (e *Election) read(ctx context.Context, me nomad.Presence) error {
	roster, err := e.nomad.Roster(ctx, e.state.Roster)
	if err != nil {
		return fmt.Errorf("read which coordinators there are: %w", err)
	}
	e.state.Roster, e.state.Peers = roster, peersOf(roster, me.Instance)
	// A term also ends with its lock, since others may have counted on the holder's death.
	if roster.Lead.Term != e.state.Term || roster.Lead.Instance != me.Instance || e.lock != (nomad.Lock{}) && !roster.Locks[e.lock] {
		e.state.Term = 0
	}
	return nil
}

// keepLock returns until when the lock is sure to last. That counts from before the request, whose answer may be late.
func (e *Election) keepLock(ctx context.Context, me nomad.Presence) (until time.Time, err error) {
	until = time.Now().Add(nomad.LockTTL)
	if e.state.Roster.Locks[e.lock] {
		return until, e.nomad.RenewLock(ctx, e.lock)
	}
	if e.lock, err = e.nomad.AcquireLock(ctx, me.Instance); err != nil {
		return until, err
	}
	return until, e.read(ctx, me)
}

func (e *Election) keepPresence(ctx context.Context, me nomad.Presence) error {
	stored, found := e.state.Roster.Members[me.Instance]
	if found && stored.Equal(me) && (e.state.Term == 0 || !owesSignOfLife(e.state.Roster, stored)) {
		return nil
	}
	if err := e.nomad.WritePresence(ctx, me); err != nil {
		return fmt.Errorf("store its presence: %w", err)
	}
	if !e.joined && me.Predecessor == "" {
		e.evictEarlierRuns(ctx, me)
	}
	e.joined = true
	return e.read(ctx, me)
}

// evictEarlierRuns spares a restarted coordinator the wait for the lock of its killed self. No two can listen at one address
// of a host. Should two hosts share a name, the evicted one only joins again.
func (e *Election) evictEarlierRuns(ctx context.Context, me nomad.Presence) {
	for _, other := range e.state.Roster.Members {
		if other.Instance != me.Instance && other.Host == me.Host && other.LinkAddress == me.LinkAddress {
			e.remove(ctx, other.Instance)
		}
	}
}

func (e *Election) contend(ctx context.Context, me nomad.Presence) error {
	roster := e.state.Roster
	stored, found := roster.Members[me.Instance]
	if !found {
		return nil // removed just now; the next round stores it again
	}
	if rival, found := rivalOf(roster, stored); found {
		return notAlone(rival, nomad.ErrNoLocks)
	}
	if next := bidOf(roster, stored); next != e.pending {
		e.pending, e.pendingSince = next, time.Now()
	}
	if e.pending.reason == "" || time.Since(e.pendingSince) < e.pending.after {
		return nil
	}
	term, err := e.nomad.TakeLead(ctx, me.Instance, roster.Lead)
	switch {
	case err == nil:
		e.log.Info("took the lead", "term", term, "because", e.pending.reason)
		e.state.Term = term
		e.removeLockless(ctx, me)
	case !errors.Is(err, nomad.ErrConflict):
		return fmt.Errorf("take the lead: %w", err)
	}
	return e.read(ctx, me)
}

// leadUnseen is a round for a token without rights on the roster. Such a coordinator takes itself for the only one, unless it
// has seen another.
func (e *Election) leadUnseen(denied error) error {
	alone := errors.New("its Nomad token may not read and write the variables nereus/*")
	switch {
	case len(e.state.Peers) > 0 && e.joined:
		return denied
	case len(e.state.Peers) > 0:
		return notAlone(e.state.Peers[0], alone)
	}
	e.state = State{Term: max(e.state.Term, 1), Until: time.Now().Add(withoutLimit), Alone: alone}
	return nil
}

func notAlone(other nomad.Member, reason error) error {
	return fmt.Errorf("%w, because %w; %s runs on %s at %s", ErrNotAlone, reason, other.Instance, other.Host, other.Address)
}
