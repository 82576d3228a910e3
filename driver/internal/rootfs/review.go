package rootfs

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"nereus/driver/internal/engine"
	"nereus/shared/retry"
)

const (
	// linger keeps an unused holder for the next slot, as when one slot replaces another. It also delays `docker rmi`.
	linger = 3 * time.Second
	// reviewPause is the least time between two reviews, and between attempts to reach an engine that is down.
	reviewPause = 500 * time.Millisecond
	// retryPause follows a review that failed.
	retryPause = 5 * time.Second
)

// Run looks after the holders until ctx ends. It starts those that have stopped, as at Docker's restart, notices those
// that were removed, and removes those that no slot uses. While nothing changes it makes no call.
func (s *Store) Run(ctx context.Context) {
	var following sync.WaitGroup
	defer following.Wait()
	following.Go(func() { s.follow(ctx) })
	for again := (<-chan time.Time)(nil); ; {
		select {
		case <-ctx.Done():
			return
		case <-s.reviewNow:
		case <-again:
		}
		switch lingering, err := s.review(ctx, linger); {
		case err != nil:
			s.config.Log.Debug("cannot look after the images' holders yet", "error", err)
			again = time.After(retryPause)
		case lingering:
			again = time.After(linger)
		default:
			again = nil
		}
		_ = retry.Wait(ctx, reviewPause)
	}
}

// Close removes the holders that no slot uses. All else stays for the next driver. Call it after Run has returned.
func (s *Store) Close(ctx context.Context) {
	if len(s.list(imagesDir)) > 0 {
		_, _ = s.review(ctx, 0) // the next driver tries again
	}
	for _, kept := range s.allSlots() {
		kept.closeDisk()
	}
}

func (s *Store) reviewSoon() {
	select {
	case s.reviewNow <- struct{}{}:
	default:
	}
}

// follow asks for a review whenever a holder's container has changed, or may have done so unseen.
func (s *Store) follow(ctx context.Context) {
	for {
		if since := time.Now(); s.config.Engine.Ping(ctx) == nil {
			s.setHiddenLayers(nil) // the engine may have been set up anew
			s.reviewSoon()
			_ = s.config.Engine.Events(ctx, holderLabel, s.config.DriverID, since, func(event engine.Event) { s.noteEvent(ctx, event) })
		}
		if retry.Wait(ctx, reviewPause) != nil {
			return
		}
	}
}

// noteEvent does not leave a removal to the review, which may have to wait while runners go on with missing files.
func (s *Store) noteEvent(ctx context.Context, event engine.Event) {
	if event.Attributes[holderLabel] != s.config.DriverID {
		return
	}
	defer s.reviewSoon()
	for _, h := range s.knownHolders() {
		if h.containerID() != event.Container {
			continue
		}
		switch event.Action {
		case engine.ActionDestroy:
			h.lose()
		case engine.ActionDie: // `docker rm -f` has yet to delete anything
			if found, err := s.config.Engine.Inspect(ctx, event.Container); found.Removing || errors.Is(err, engine.ErrNotFound) {
				h.lose()
			}
		}
	}
}

func (s *Store) knownHolders() []*holder {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.holders))
}

// review makes Docker's containers and the store's folders match the holders that are wanted. It says whether it has kept
// one that is unused, since that has been so for less than grace.
func (s *Store) review(ctx context.Context, grace time.Duration) (lingering bool, err error) {
	if err := s.changingHolders.Acquire(ctx, 1); err != nil {
		return false, err
	}
	defer s.changingHolders.Release(1)
	containers, err := s.config.Engine.List(ctx, holderLabel, s.config.DriverID)
	if err != nil {
		return false, err
	}
	wanted, lingering := s.forgetUnwanted(grace)
	for _, id := range s.list(imagesDir) {
		if wanted[id] == nil {
			err = errors.Join(err, removeHolderDir(s.path(imagesDir, id)))
		}
	}
	for _, container := range containers {
		switch {
		case wanted[container.ID] == nil && strings.HasPrefix(container.Name, s.holderPrefix()):
			err = errors.Join(err, s.config.Engine.Remove(ctx, container.ID))
		case container.Running:
			delete(wanted, container.ID)
		}
	}
	// An engine that shuts down stops its containers, and still serves the connections that it has.
	if len(wanted) > 0 && !s.config.Engine.Accepting(ctx) {
		return lingering, engine.ErrUnavailable
	}
	for _, stopped := range wanted {
		_, failed := s.keepRunning(ctx, stopped)
		err = errors.Join(err, failed)
	}
	return lingering, err
}

// forgetUnwanted forgets the holders that are lost or have been unused for grace, and returns the rest by their container.
func (s *Store) forgetUnwanted(grace time.Duration) (wanted map[string]*holder, lingering bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	used := map[*holder]bool{}
	for _, user := range s.slots {
		used[user.holder] = true
	}
	wanted = map[string]*holder{}
	for imageID, h := range s.holders {
		if h.lost.Err() != nil || !used[h] && time.Since(h.lastUsed) >= grace {
			delete(s.holders, imageID)
			continue
		}
		wanted[h.containerID()], lingering = h, lingering || !used[h]
	}
	return wanted, lingering
}
