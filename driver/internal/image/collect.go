package image

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/distribution/reference"

	"nereus/driver/internal/engine"
	"nereus/shared/retry"
)

const (
	// looksPerDelay trades how late after gc.image_delay an image goes against calls to Docker.
	looksPerDelay = 4
	// busyPause follows a look that found a start or a pull in its way.
	busyPause = time.Second
	// exclusive is the whole weight of Store.access.
	exclusive = math.MaxInt32
)

var errBusy = errors.New("an image is being looked up or pulled")

// Needs are the images that the node must keep though no container may have them.
type Needs struct {
	// Names are those of the environments. NamesUnknown says that there may be others, so that any image may be needed.
	Names        []string
	NamesUnknown bool
	// IDs are those of tasks and open slots.
	IDs []string
	// OldestStart is when the oldest start that is under way began, if there is one. It may have any image that was handed out since.
	OldestStart time.Time
}

// Disown keeps an image for good, because someone else has tagged or loaded it.
func (s *Store) Disown(id string) { s.ledger.forget(id) }

// Collect removes the images that the driver has pulled, once nothing has needed them for gc.image_delay, until ctx ends.
func (s *Store) Collect(ctx context.Context, needs func() Needs) {
	if !s.config.GC.Image {
		return
	}
	unusedSince, interval := map[string]time.Time{}, s.config.GC.ImageDelay/looksPerDelay
	for pause := interval; retry.Wait(ctx, pause) == nil; {
		pause = interval
		if err := s.collectOnce(ctx, needs, unusedSince); errors.Is(err, errBusy) {
			pause = min(interval, busyPause)
		} else if err != nil {
			s.log.Debug("cannot remove unused images yet", "error", err)
		}
	}
}

func (s *Store) collectOnce(ctx context.Context, needs func() Needs, unusedSince map[string]time.Time) error {
	looked := time.Now()
	unused, err := s.findUnused(ctx, needs())
	maps.DeleteFunc(unusedSince, func(id string, _ time.Time) bool { return !slices.Contains(unused, id) })
	for _, id := range unused {
		since, known := unusedSince[id]
		if _, handedOut := s.ledger.entry(id); !known || handedOut.After(since) {
			unusedSince[id] = looked
		} else if looked.Sub(since) >= s.config.GC.ImageDelay {
			err = errors.Join(err, s.remove(ctx, id, since))
		}
	}
	return err
}

// findUnused returns the driver's images that nothing needs at present.
func (s *Store) findUnused(ctx context.Context, needs Needs) ([]string, error) {
	unused := slices.DeleteFunc(s.ledger.ids(), func(id string) bool {
		_, handedOut := s.ledger.entry(id)
		return slices.Contains(needs.IDs, id) || !needs.OldestStart.IsZero() && handedOut.After(needs.OldestStart)
	})
	if len(unused) == 0 || needs.NamesUnknown {
		return nil, nil
	}
	used, err := s.engine.ImagesOfContainers(ctx)
	if err != nil {
		return nil, err
	}
	for _, name := range needs.Names {
		found, err := s.engine.Image(ctx, name)
		if err != nil && !errors.Is(err, engine.ErrNotFound) && !errors.Is(err, engine.ErrRefused) {
			return nil, err
		}
		used = append(used, found.ID)
	}
	return slices.DeleteFunc(unused, func(id string) bool { return slices.Contains(used, id) }), nil
}

// remove removes an image unless a start has got it since that time. A start that comes meanwhile waits, and then pulls it again.
func (s *Store) remove(ctx context.Context, id string, unusedSince time.Time) error {
	if !s.access.TryAcquire(exclusive) {
		return errBusy
	}
	defer s.access.Release(exclusive)
	pulledAs, handedOut := s.ledger.entry(id)
	if len(pulledAs) == 0 || handedOut.After(unusedSince) {
		return nil
	}
	found, err := s.engine.Image(ctx, id)
	isForeign := func(tag string) bool { return !slices.Contains(pulledAs, fullName(tag)) }
	if errors.Is(err, engine.ErrNotFound) || err == nil && slices.ContainsFunc(found.Tags, isForeign) {
		s.ledger.forget(id)
		return nil
	}
	// By its id, Docker removes only an image with one name. The last is left to that call, which fails if a container has come.
	for _, name := range append(found.Tags[min(1, len(found.Tags)):], id) {
		if err == nil {
			err = s.engine.RemoveImage(ctx, name)
		}
	}
	if err == nil {
		s.ledger.forget(id)
		s.log.Info("removed an unused image", "image", pulledAs[0], "id", id)
	}
	return err
}

// fullName is the same for each spelling of a name, such as "python" and "docker.io/library/python:latest".
func fullName(name string) string {
	named, err := reference.ParseDockerRef(name)
	if err != nil {
		return name
	}
	return named.String()
}
