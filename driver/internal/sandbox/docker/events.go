package docker

import (
	"context"
	"sync"
	"time"

	"nereus/driver/internal/engine"
	"nereus/shared/retry"
)

// redialPause is the wait between attempts to reach an engine that is down.
const redialPause = 250 * time.Millisecond

// Watcher hears from Follow.
type Watcher interface {
	// EngineAsked gives the outcome of asking the engine to describe itself.
	EngineAsked(error)
	// SweepNeeded says that containers may have changed unnoticed.
	SweepNeeded()
	// ImagesChanged says that a name may stand for another image.
	ImagesChanged()
}

// Follow passes Docker's events to the sandboxes until ctx ends, through any restart of the engine.
func (h *Host) Follow(ctx context.Context, watcher Watcher) {
	var asking sync.WaitGroup
	defer asking.Wait()
	ask := func() error {
		h.preparer.Network.EngineChanged()
		_, err := h.refreshInfo(ctx)
		watcher.EngineAsked(err)
		return err
	}
	dispatch := func(event engine.Event) {
		switch c := h.find(event.Attributes, event.Container); {
		case event.Action == engine.ActionReload:
			asking.Go(func() { _ = ask() })
		case event.OfImage:
			if event.Action == engine.ActionTag || event.Action == engine.ActionLoad {
				h.preparer.Images.Disown(event.Container)
			}
			watcher.ImagesChanged()
		case c != nil:
			c.noteEvent(event)
		case event.Action == engine.ActionStart: // a start that was given up has completed
			watcher.SweepNeeded()
		}
	}
	for {
		if since := time.Now(); ask() == nil {
			watcher.SweepNeeded()
			h.log.Debug("Docker's events broke off", "error", h.engine.Events(ctx, nodeLabel, h.driverID, since, dispatch))
		}
		if retry.Wait(ctx, redialPause) != nil {
			return
		}
	}
}
