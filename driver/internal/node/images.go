package node

import (
	"context"
	"fmt"
	"sync"
	"time"

	"nereus/driver/internal/journal"
	"nereus/driver/internal/roster"
	"nereus/driver/internal/task"
	"nereus/shared/link"
	"nereus/shared/wire"
)

// RefreshImage is for uplink.Node. It retires the unclaimed runners whose image's name now stands for another image.
func (n *node) RefreshImage(ctx context.Context, request link.RefreshImage) error {
	id, err := n.docker.RefreshImage(ctx, request)
	if err != nil {
		return wire.Failf(wire.Unavailable, "%v", err)
	}
	if id == "" {
		return nil
	}
	n.images.note(request.Image, id)
	for _, entry := range n.roster.Select(func(record *journal.Task) bool { return record.State != link.Ended }) {
		n.images.retireIfOutdated(entry)
	}
	return nil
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

func (l *latestImages) note(name, id string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byName == nil {
		l.byName = map[string]refreshed{}
	}
	l.byName[name] = refreshed{id, time.Now()}
}

func (l *latestImages) retireIfOutdated(entry *roster.Entry) {
	record := entry.Task()
	l.mu.Lock()
	latest := l.byName[record.Image]
	l.mu.Unlock()
	if record.Runner && record.ImageID != "" && record.Created.Before(latest.at) && record.ImageID != latest.id {
		task.RetireAsOutdated(entry, fmt.Sprintf("the name %s now stands for another image", record.Image))
	}
}
