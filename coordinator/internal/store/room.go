package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"nereus/shared/retry"
)

const (
	// leastSize is what even an empty entry counts, so that the store's size also bounds their number.
	leastSize = 4 << 10
	// A count holds for a second, or for so many times as long as it took. Other coordinators' changes show only in the next.
	countLifetime, countLifetimeFactor = time.Second, 20
	// abandonedAfter is how long a draft must lie untouched to count as that of a coordinator which has died.
	abandonedAfter = time.Hour
)

// errUncounted stands for a count's own error, which may name any caller's entry.
var errUncounted = unavailable(errors.New("what it holds cannot be counted; the coordinator's log says why"))

func counted(size int64) int64 { return max(size, leastSize) }

// tally has a number of bytes for each caller.
type tally map[string]int64

func (t tally) total() (sum int64) {
	for _, bytes := range t {
		sum += bytes
	}
	return sum
}

// room estimates how much of the store is taken: by the latest count, and by what this coordinator has done since.
type room struct {
	passes singleflight.Group

	mu       sync.Mutex
	stored   tally
	reserved tally // for drafts
	// keeping has how many drafts are just becoming each key, and kept the sizes of those that have since the latest count
	// began. A list may or may not show them, so a count takes them from here.
	keeping    map[string]int
	kept       map[string]int64
	countAgain time.Time
	// sweepAgain is when a lack of room may next set off a search for expired snapshots.
	sweepAgain time.Time
}

func newRoom() *room {
	return &room{stored: tally{}, reserved: tally{}, keeping: map[string]int{}, kept: map[string]int64{}}
}

// keep has adopt store a draft. Its reserved bytes then count as stored, and at no moment as both.
func (r *room) keep(key string, size, reserved int64, adopt func() error) error {
	r.mu.Lock()
	r.keeping[key]++
	r.mu.Unlock()
	err := adopt()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.keeping[key]--; r.keeping[key] == 0 {
		delete(r.keeping, key)
	}
	if err == nil {
		r.reserved[callerOf(key)] -= reserved
		r.stored[callerOf(key)] += counted(size) - r.kept[key] // many may have put the same blob at once
		r.kept[key] = counted(size)
	}
	return err
}

func (r *room) free(removed entry) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stored[callerOf(removed.key)] -= counted(removed.size)
	delete(r.kept, removed.key)
}

func (r *room) unreserve(caller string, bytes int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.reserved[caller] -= bytes
}

// reserve takes room for a draft. Snapshots that have expired since the last sweep do not stand in its way.
func (s *Share) reserve(ctx context.Context, bytes int64) error {
	err := s.reserveFree(ctx, bytes)
	if errors.Is(err, ErrFull) || errors.Is(err, ErrShareFull) {
		_, _, _ = s.room.passes.Do("sweep", func() (any, error) {
			s.sweepSnapshotsIfDue(context.WithoutCancel(ctx))
			return nil, nil
		})
		err = s.reserveFree(ctx, bytes)
	}
	return err
}

// restAfter returns when to repeat, at the earliest, a pass over the store that has just ended.
func restAfter(began time.Time) time.Time {
	return time.Now().Add(max(countLifetime, countLifetimeFactor*time.Since(began)))
}

func (s *Store) sweepSnapshotsIfDue(ctx context.Context) {
	r, began := s.room, time.Now()
	r.mu.Lock()
	due := began.After(r.sweepAgain)
	r.mu.Unlock()
	if !due {
		return
	}
	s.sweepSnapshots(ctx, began, func(error) {}) // the regular sweep logs them
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sweepAgain = restAfter(began)
}

func (s *Share) reserveFree(ctx context.Context, bytes int64) error {
	r := s.room
	// Others may wait for this count, so it outlasts its request.
	if _, err, _ := r.passes.Do("count", func() (any, error) { return nil, s.countIfDue(context.WithoutCancel(ctx)) }); err != nil {
		s.options.Log.Warn("cannot count the store", "error", err)
		return errUncounted
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if share := s.options.Shares[s.caller]; share > 0 && r.stored[s.caller]+r.reserved[s.caller]+bytes > share {
		return fmt.Errorf("%w: token %s has no room for this within its max_store_mb of %d; delete others", ErrShareFull, s.caller, share>>20)
	}
	if r.stored.total()+r.reserved.total()+bytes > s.options.Size {
		return fmt.Errorf("%w: its store_size_mb of %d has no room for this; delete others", ErrFull, s.options.Size>>20)
	}
	r.reserved[s.caller] += bytes
	return nil
}

func (s *Store) countIfDue(ctx context.Context) error {
	r, began := s.room, time.Now()
	r.mu.Lock()
	due := began.After(r.countAgain)
	if due {
		clear(r.kept)
	}
	r.mu.Unlock()
	if !due {
		return nil
	}
	listed := tally{}
	count := func(found entry) {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.keeping[found.key] == 0 && r.kept[found.key] == 0 {
			listed[callerOf(found.key)] += counted(found.size)
		}
	}
	for _, prefix := range []string{blobsPrefix, recordsPrefix, layersPrefix} {
		if err := s.backend.list(ctx, prefix, count); err != nil {
			return err
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for key, bytes := range r.kept {
		listed[callerOf(key)] += bytes
	}
	r.stored, r.countAgain = listed, restAfter(began)
	return nil
}

// Run removes what has expired, until the context ends.
func (s *Store) Run(ctx context.Context) {
	for s.options.Dir != "" && ctx.Err() == nil {
		if err := s.sweep(ctx, time.Now()); err != nil && ctx.Err() == nil {
			s.options.Log.Warn("cannot remove what has expired", "error", err)
		}
		_ = retry.Wait(ctx, s.grain)
	}
}

func (s *Store) sweep(ctx context.Context, now time.Time) error {
	var failed error
	note := func(err error) {
		if failed == nil && !errors.Is(err, fs.ErrNotExist) { // another coordinator was quicker
			failed = err
		}
	}
	drafts := folder(s.options.Dir)
	note(drafts.list(ctx, draftsDir, func(draft entry) {
		if now.Sub(draft.used) > abandonedAfter {
			note(drafts.remove(ctx, draft.key))
		}
	}))
	expired := func(e entry) bool { return now.Sub(e.used) > s.options.Expiry+s.grain }
	note(s.backend.list(ctx, blobsPrefix, func(listed entry) {
		if !expired(listed) {
			return
		}
		// A list does not show every use, and may be minutes old by now.
		found, err := s.backend.stat(ctx, listed.key)
		if err == nil && expired(found) {
			err = s.remove(ctx, found)
		}
		note(err)
	}))
	s.sweepSnapshots(ctx, now, note)
	return failed
}
