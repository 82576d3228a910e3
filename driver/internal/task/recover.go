package task

import (
	"context"
	"errors"
	"sync"
	"time"

	"nereus/driver/internal/ending"
	"nereus/driver/internal/engine"
	"nereus/driver/internal/journal"
	"nereus/driver/internal/roster"
	"nereus/driver/internal/spec"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

// resumeAll takes up the journal's living tasks before Nomad asks, since their clients are waiting.
func (n *node) resumeAll() {
	var resuming sync.WaitGroup // so that their endings share writes
	for _, entry := range n.roster.Select(func(task *journal.Task) bool { return task.State != link.Ended }) {
		t := n.track(entry)
		t.unheld.Store(true)
		resuming.Go(t.resume)
	}
	resuming.Wait()
}

func (t *task) resume() {
	record := t.entry.Task()
	t.launched.Store(record.State != link.Starting)
	if record.BootID != t.node.bootID {
		t.entry.End(ending.OfTask(ending.Task{Now: time.Now(), Runner: record.Runner, Rebooted: true}))
		return
	}
	if t.launched.Load() {
		t.resumeLaunched()
	}
}

func (t *task) resumeLaunched() {
	if err := t.observe(); err != nil {
		t.entry.End(ending.ByDriver(verdict.Failed, time.Now(), err.Error()))
		return
	}
	record := t.entry.Task()
	t.meter.Load().Follow(record.ContainerID, 0)
	if record.State == link.Claimed {
		t.leased()
	}
}

func (n *node) recover(request spec.Task, handle Handle) error {
	defer n.admitting.lock(request.ID)()
	stored, err := decodeHandle(handle)
	t, _ := n.lookUp(request)
	switch {
	case t != nil:
	case err != nil:
		stored = n.newRecord(request)
		t = n.track(n.roster.Stray(stored, ending.ByDriver(verdict.Failed, time.Now(), err.Error())))
	default:
		t = n.recoverUnrecorded(stored)
	}
	t.unheld.Store(false)
	t.completeFrom(stored)
	return nil
}

// completeFrom takes from the handle what a crash kept from the journal: that the container was started, and as what.
func (t *task) completeFrom(stored journal.Task) {
	t.starting.Lock()
	defer t.starting.Unlock()
	if t.entry.Task().ContainerID == "" && stored.ContainerID != "" {
		t.entry.Note(roster.Lazy, func(record *journal.Task) {
			record.ContainerID, record.ImageID, record.Started = stored.ContainerID, stored.ImageID, stored.Started
			record.Ports, record.Slice = stored.Ports, stored.Slice
		})
	}
	if !t.ended() && !t.launched.Swap(true) {
		t.resumeLaunched()
		go t.check()
	}
}

// recoverUnrecorded takes up a task of which only Nomad's handle is left.
func (n *node) recoverUnrecorded(stored journal.Task) *task {
	ctx, cancel := context.WithTimeout(n.ctx, firstLookWait)
	defer cancel()
	if _, err := n.docker.Inspect(ctx, containerName(stored.ID)); errors.Is(err, engine.ErrNotFound) {
		// Mostly a task that was destroyed long ago, which must not be reported as ending again.
		v := ending.ByDriver(verdict.KilledExternally, time.Now(), "neither the journal nor Docker knows the task any longer")
		v.Inferred = true
		return n.track(n.roster.Stray(stored, v))
	}
	if stored.Runner { // it may have been claimed, and used
		cause := "the node's journal has no record of it, so its claim cannot be proved"
		if damage := n.journal.Damage(); damage != nil {
			cause += ": " + damage.Error()
		}
		stored.State, stored.Verdict, stored.Settled = link.Ended, new(ending.ByDriver(verdict.Failed, time.Now(), cause)), true
		return n.track(n.roster.Add(stored))
	}
	t := n.track(n.roster.Add(stored))
	t.resume()
	return t
}
