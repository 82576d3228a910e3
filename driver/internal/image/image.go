// Package image gets images onto the node, and removes them again. Tasks that want the same image at the same time share one pull.
package image

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/distribution/reference"
	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/semaphore"

	"nereus/driver/internal/config"
	"nereus/driver/internal/engine"
)

// recentPull is how long after a pull IfStale does not pull again. A longer time spares the registry while a
// pool refills; a shorter one finds a moved tag sooner where nobody announces it.
const recentPull = 30 * time.Second

// Policy says when an image that the node has is pulled again.
type Policy int

// The policies.
const (
	// IfMissing never pulls an image that the node has.
	IfMissing Policy = iota
	// IfStale pulls unless it has done so recently. If that fails, the node's copy serves.
	IfStale
	// Preferably pulls each time. If that fails, the node's copy serves.
	Preferably
	// Always pulls each time, and fails if the pull does.
	Always
)

// Request asks for one image.
type Request struct {
	Name   string
	Policy Policy
	Auth   *config.Auth
	// AuthSoftFail has the pull go on without credentials if they cannot be looked up.
	AuthSoftFail bool
	Timeout      time.Duration // 0 is the plugin's
	// OpenArchive, if set, opens the output of `docker save`, which is loaded in the place of a pull.
	OpenArchive func() (*os.File, error)
}

// PolicyOf returns what a task's configuration asks for.
func PolicyOf(task config.Task) Policy {
	switch runner := task.Runner != nil; {
	case runner && task.ForcePull:
		return IfStale
	case task.ForcePull:
		return Always
	case !runner && isLatest(task.Image):
		return Preferably
	}
	return IfMissing
}

func isLatest(name string) bool {
	named, err := reference.ParseNormalizedNamed(name)
	if err != nil {
		return false
	}
	tagged, ok := reference.TagNameOnly(named).(reference.Tagged)
	_, pinned := named.(reference.Digested)
	return ok && !pinned && tagged.Tag() == "latest"
}

// Store gets images for all of a node's tasks.
type Store struct {
	engine *engine.Client
	config config.Plugin
	log    hclog.Logger
	ledger *ledger
	// access is shared by the calls of Ensure, and taken whole for a removal.
	access *semaphore.Weighted

	mu     sync.Mutex
	pulls  map[pullKey]*pull    // under way
	pulled map[string]time.Time // when the last pull of a name ended, for as long as that is recent
}

// NewStore returns a store. It needs no closing: a pull ends with the last call that waits for it.
func NewStore(client *engine.Client, cfg config.Plugin, log hclog.Logger) *Store {
	return &Store{
		engine: client, config: cfg, log: log, ledger: openLedger(filepath.Join(cfg.DataDir, ledgerFile), log),
		access: semaphore.NewWeighted(exclusive), pulls: map[pullKey]*pull{}, pulled: map[string]time.Time{},
	}
}

// Ensure returns the image, after pulling or loading it if need be. It reports progress in a few lines for users.
// engine.Retryable says whether an error may go away.
func (s *Store) Ensure(ctx context.Context, request Request, progress func(string)) (engine.Image, error) {
	if err := s.access.Acquire(ctx, 1); err != nil {
		return engine.Image{}, engine.MarkRetryable(err)
	}
	defer s.access.Release(1)
	found, err := s.ensure(ctx, request, progress)
	s.ledger.noteHandedOut(found.ID)
	return found, err
}

func (s *Store) ensure(ctx context.Context, request Request, progress func(string)) (engine.Image, error) {
	local, err := s.engine.Image(ctx, request.Name)
	present := err == nil
	switch {
	case err != nil && !errors.Is(err, engine.ErrNotFound):
		return engine.Image{}, err
	case present && (request.Policy == IfMissing || request.Policy == IfStale && s.isFresh(request.Name)):
		return local, nil
	case request.OpenArchive != nil:
		err = s.load(ctx, request)
	default:
		err = s.pull(ctx, request, progress)
		if err != nil && present && request.Policy != Always && ctx.Err() == nil {
			progress(fmt.Sprintf("Using the node's copy of the image: %v", err))
			return local, nil
		}
	}
	if err != nil {
		return engine.Image{}, err
	}
	return s.engine.Image(ctx, request.Name)
}

func (s *Store) isFresh(name string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return time.Since(s.pulled[name]) < recentPull
}

func (s *Store) load(ctx context.Context, request Request) error {
	ctx, cancel := context.WithTimeout(ctx, s.timeout(request))
	defer cancel()
	archive, err := request.OpenArchive()
	if err != nil {
		return fmt.Errorf("load: %w", err)
	}
	defer archive.Close()
	return s.engine.Load(ctx, archive)
}
