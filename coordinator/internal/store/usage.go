package store

import (
	"context"
	"maps"
	"time"
)

const (
	// usageRefresh is how often Usage has the store counted, at most, since a service charges for each list.
	usageRefresh = time.Minute
	// usageLifetime is how long a count that cannot be repeated still stands.
	usageLifetime = 5 * time.Minute
)

// Usage is how full the store is, in bytes.
type Usage struct {
	Size, Total int64
	ByCaller    map[string]int64
}

// Usage goes by the latest count, with what this coordinator has done since. Without a recent count only the size is known.
// A count that outlasts the context serves the next call.
func (s *Store) Usage(ctx context.Context) (usage Usage, known bool) {
	r := s.room
	overdue := func(by time.Duration) bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return time.Since(r.countAgain) > by
	}
	if s.options.Dir != "" && overdue(usageRefresh) {
		select {
		case <-r.passes.DoChan("count", func() (any, error) { return nil, s.countIfDue(context.WithoutCancel(ctx)) }):
		case <-ctx.Done():
		}
	}
	if overdue(usageLifetime) {
		return Usage{Size: s.options.Size}, false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return Usage{s.options.Size, r.stored.total(), maps.Clone(r.stored)}, true
}
