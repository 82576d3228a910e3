package task

import (
	"context"
	"errors"
	"fmt"
	"time"

	"nereus/driver/internal/ending"
	"nereus/driver/internal/engine"
	"nereus/driver/internal/image"
	"nereus/driver/internal/journal"
	"nereus/driver/internal/roster"
	"nereus/driver/internal/runner"
	"nereus/shared/link"
	"nereus/shared/verdict"
	"nereus/shared/wire"
)

// This file makes node an uplink.Node.

func (n *node) welcome() link.Welcome {
	if n.uplink == nil {
		return link.Welcome{}
	}
	return n.uplink.State().Welcome
}

// Linked lets each runner end the programs whose client was with another coordinator.
func (n *node) Linked() {
	for _, t := range n.tasks.all() {
		if served := t.runner.Load(); served != nil {
			served.Relinked()
		}
	}
}

// Offerable refuses an idle runner whose network is not filtered, or that may have died while Docker cannot tell.
func (n *node) Offerable(entry *roster.Entry) error {
	record := entry.Task()
	t := n.tasks.byID(record.ID)
	if record.State != link.Idle || t == nil {
		return nil
	}
	if err := n.preparer.Network.Problem(); err != nil && record.Networked {
		return wire.Failf(wire.Unavailable, "%v", err)
	}
	if served := t.runner.Load(); (served == nil || !served.Reachable() || t.witness.sawExit()) && !t.ended() {
		return wire.Failf(wire.Unavailable, "the supervisor of runner %s is out of reach", t.id)
	}
	return nil
}

// Leased starts the watch on a claimed runner.
func (n *node) Leased(entry *roster.Entry) {
	if t := n.tasks.byID(entry.Task().ID); t != nil {
		t.leased()
	}
}

func (t *task) leased() {
	if served := t.runner.Load(); served != nil {
		served.Leased()
	}
}

// Relay serves an operation in a runner.
func (n *node) Relay(entry *roster.Entry, client *wire.Conn) error {
	var served *runner.Runner
	if t := n.tasks.byID(entry.Task().ID); t != nil {
		served = t.runner.Load()
	}
	return runner.Relay(entry, served, client)
}

// RefreshImage retires the unclaimed runners whose image's name has moved on.
func (n *node) RefreshImage(ctx context.Context, request link.RefreshImage) error {
	current, err := n.docker.Image(ctx, request.Image)
	if errors.Is(err, engine.ErrNotFound) {
		return nil
	}
	if err == nil && !request.SkipPull {
		pull := image.Request{Name: request.Image, Policy: image.Preferably}
		current, err = n.preparer.Images.Ensure(ctx, pull, func(line string) { n.log.Debug(line, "image", request.Image) })
	}
	if err != nil {
		return wire.Failf(wire.Unavailable, "%v", err)
	}
	n.latestImages.Store(request.Image, refreshed{current.ID, time.Now()})
	for _, entry := range n.roster.Select(func(task *journal.Task) bool { return task.State != link.Ended }) {
		n.retireIfOutdated(entry)
	}
	return nil
}

// refreshed is what an image's name stood for at a time.
type refreshed struct {
	id string
	at time.Time
}

// retireIfOutdated is also called after each start, which may have chosen its image just before a refresh.
func (n *node) retireIfOutdated(entry *roster.Entry) {
	task := entry.Task()
	stored, _ := n.latestImages.Load(task.Image)
	latest, _ := stored.(refreshed)
	if task.Runner && task.ImageID != "" && task.Created.Before(latest.at) && task.ImageID != latest.id {
		cause := fmt.Sprintf("the name %s now stands for another image", task.Image)
		entry.EndIf(ending.ByDriver(verdict.Outdated, time.Now(), cause), unclaimed)
	}
}
