package node

import (
	"context"
	"sync"
	"time"

	"nereus/driver/internal/journal"
	"nereus/driver/internal/sandbox/docker"
	"nereus/shared/link"
	"nereus/shared/wire"
)

// RefreshImage is for uplink.Node. It has each slot compare its image with the one that the name now stands for.
func (n *node) RefreshImage(ctx context.Context, request link.RefreshImage) error {
	id, err := n.docker.RefreshImage(ctx, request)
	if err != nil {
		return wire.Failf(wire.Unavailable, "%v", err)
	}
	found := refreshed{id, time.Now()}
	n.images.note(request.Image, found)
	for _, s := range n.slots.All() {
		s.CompareImage(request.Image, found.id, found.at)
	}
	return nil
}

// ImagesChanged is for docker.Watcher.
func (n *node) ImagesChanged() {
	select {
	case n.imagesChanged <- struct{}{}:
	default:
	}
}

// watchImages notices a name that was moved on the node itself, as by `docker tag`. A refill never looks the name up, so
// an open slot would otherwise keep its old image for ever. The timer makes up for lost events.
func (n *node) watchImages() {
	for {
		names := map[string]bool{}
		for _, open := range n.roster.OpenSlots() {
			names[open.Record().Refill.Config.Image] = true
		}
		for name := range names {
			_ = n.RefreshImage(n.ctx, link.RefreshImage{Image: name, SkipPull: true}) // the sweep reports an engine that is away
		}
		select {
		case <-n.ctx.Done():
			return
		case <-n.imagesChanged:
		case <-time.After(sweepInterval):
		}
	}
}

// neededImages returns those of the environments, of the tasks that live, and of the open slots, whose refills never pull.
func (n *node) neededImages() (needs docker.ImageNeeds) {
	if n.uplink != nil {
		names, known := n.uplink.EnvironmentImages()
		needs.Names, needs.NamesUnknown = names, !known
	}
	for _, t := range n.slots.Tasks() {
		record := t.Entry().Task()
		needs.IDs = append(needs.IDs, record.ImageID)
		if record.State == link.Starting && (needs.OldestStart.IsZero() || record.Created.Before(needs.OldestStart)) {
			needs.OldestStart = record.Created
		}
	}
	for _, open := range n.roster.OpenSlots() {
		needs.IDs = append(needs.IDs, open.Latest().Task().ImageID)
	}
	return needs
}

// compareImageAfterStart is for a start that may have chosen its image just before a refresh.
func (n *node) compareImageAfterStart(started journal.Task) {
	// A name that stood for no image has been pulled since.
	if s, last := n.slots.Find(started.NomadID), n.images.last(started.Image); s != nil && last.id != "" {
		s.CompareImage(started.Image, last.id, last.at)
	}
}

// latestImages remembers what each image's name stood for when it was last refreshed.
type latestImages struct {
	mu     sync.Mutex
	byName map[string]refreshed
}

type refreshed struct {
	id string
	at time.Time
}

func (l *latestImages) note(name string, found refreshed) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byName == nil {
		l.byName = map[string]refreshed{}
	}
	l.byName[name] = found
}

func (l *latestImages) last(name string) refreshed {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.byName[name]
}
