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

func counted(size int64) int64 { return max(size, leastSize) }

// room estimates how much of the store is taken: by the latest count, and by what this coordinator has done since.
type room struct {
	counting singleflight.Group

	mu         sync.Mutex
	stored     int64
	added      int64 // since the present or latest count began
	reserved   int64 // for drafts
	countAgain time.Time
}

func (r *room) add(bytes int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stored, r.added = r.stored+bytes, r.added+max(bytes, 0)
}

func (r *room) unreserve(bytes int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.reserved -= bytes
}

// reserve takes room for a draft.
func (s *Store) reserve(ctx context.Context, bytes int64) error {
	r := &s.room
	// Others may wait for this count, so it outlasts its request.
	if _, err, _ := r.counting.Do("", func() (any, error) { return nil, s.countIfDue(context.WithoutCancel(ctx)) }); err != nil {
		return unavailable(err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stored+r.reserved+bytes > s.options.Size {
		return fmt.Errorf("%w: its store_size_mb of %d has no room for the blob; delete others", ErrFull, s.options.Size>>20)
	}
	r.reserved += bytes
	return nil
}

func (s *Store) countIfDue(ctx context.Context) error {
	r, began := &s.room, time.Now()
	r.mu.Lock()
	r.added = 0
	due := began.After(r.countAgain)
	r.mu.Unlock()
	if !due {
		return nil
	}
	var total int64
	if err := s.backend.list(ctx, blobsPrefix, func(found entry) { total += counted(found.size) }); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	// The list may have missed what was added meanwhile. If not, that counts twice until the next.
	r.stored, r.countAgain = total+r.added, time.Now().Add(max(countLifetime, countLifetimeFactor*time.Since(began)))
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
	return failed
}
