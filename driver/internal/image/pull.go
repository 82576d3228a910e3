package image

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"nereus/driver/internal/engine"
)

// firstReport is the wait for the first line of progress. Each later wait is three times as long, because Nomad keeps
// only a task's last ten events.
const firstReport = 2 * time.Second

// pullKey says which requests share a pull. It includes the credentials, so that no task gets an image, or a refusal,
// through those of another.
type pullKey struct {
	name string
	who  engine.Credentials
}

type pull struct {
	waiters int // guarded by Store.mu
	cancel  context.CancelCauseFunc
	done    chan struct{}
	err     error // set before done is closed

	mu     sync.Mutex
	layers layerProgress
}

func (s *Store) timeout(request Request) time.Duration {
	return cmp.Or(request.Timeout, s.config.ImagePullTimeout)
}

func (s *Store) pull(ctx context.Context, request Request, progress func(string)) error {
	who, err := credentials(ctx, request.Name, request.Auth, s.config.Auth)
	if err != nil && !request.AuthSoftFail {
		return err
	} else if err != nil {
		progress(fmt.Sprintf("Pulling without credentials: %v", err))
	}
	key := pullKey{request.Name, who}
	shared := s.join(ctx, key)
	defer s.leave(key, shared)

	progress("Downloading image " + request.Name)
	deadline := time.After(s.timeout(request))
	for wait := firstReport; ; wait *= 3 {
		select {
		case <-shared.done:
			return shared.err
		case <-ctx.Done():
			return engine.MarkRetryable(fmt.Errorf("pull image %s: %w", request.Name, ctx.Err()))
		case <-deadline:
			return engine.MarkRetryable(fmt.Errorf("pull image %s: not done within the image_pull_timeout of %s (%s)",
				request.Name, s.timeout(request), shared.summary()))
		case <-time.After(wait):
			progress("Downloading image: " + shared.summary())
		}
	}
}

func (s *Store) join(ctx context.Context, key pullKey) *pull {
	s.mu.Lock()
	defer s.mu.Unlock()
	shared := s.pulls[key]
	if shared == nil {
		ctx, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
		shared = &pull{cancel: cancel, done: make(chan struct{}), layers: layerProgress{}}
		s.pulls[key] = shared
		go s.run(ctx, key, shared)
	}
	shared.waiters++
	return shared
}

// leave stops waiting for a pull. The last waiter to leave cancels it, and waits for its end.
func (s *Store) leave(key pullKey, shared *pull) {
	s.mu.Lock()
	shared.waiters--
	last := shared.waiters == 0
	if last {
		s.forget(key, shared)
	}
	s.mu.Unlock()
	if last {
		shared.cancel(nil)
		<-shared.done
	}
}

// forget lets the next request begin a new pull. The caller holds Store.mu.
func (s *Store) forget(key pullKey, shared *pull) {
	if s.pulls[key] == shared {
		delete(s.pulls, key)
	}
}

func (s *Store) run(ctx context.Context, key pullKey, shared *pull) {
	defer close(shared.done)
	patience := s.config.PullActivityTimeout
	stalled := engine.MarkRetryable(fmt.Errorf("pull image %s: no progress within the pull_activity_timeout of %s", key.name, patience))
	watchdog := time.AfterFunc(patience, func() { shared.cancel(stalled) })
	defer watchdog.Stop()

	heard := lastLines{}
	shared.err = s.pullAndRecord(ctx, key, func(line engine.Progress) {
		if heard.isNews(line) {
			watchdog.Reset(patience)
		}
		shared.mu.Lock()
		defer shared.mu.Unlock()
		shared.layers.note(line)
	})
	if shared.err != nil && ctx.Err() != nil {
		shared.err = context.Cause(ctx) // the engine is not at fault
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	s.forget(key, shared)
	maps.DeleteFunc(s.pulled, func(_ string, at time.Time) bool { return time.Since(at) >= recentPull })
	s.pulled[key.name] = time.Now()
}

// pullAndRecord notes in the ledger what a pull has brought. A new name for an image of the operator's does not make it the driver's.
func (s *Store) pullAndRecord(ctx context.Context, key pullKey, report func(engine.Progress)) error {
	// With the containerd image store, a list fails while any image is being removed. What is pulled then is kept for good.
	before, unlisted := s.engine.ImageIDs(ctx)
	if err := s.engine.Pull(ctx, key.name, key.who, report); err != nil {
		return err
	}
	found, err := s.engine.Image(ctx, key.name)
	if err == nil {
		s.ledger.notePull(found.ID, fullName(key.name), unlisted != nil || slices.Contains(before, found.ID))
	}
	return err
}

func (p *pull) summary() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.layers.String()
}
