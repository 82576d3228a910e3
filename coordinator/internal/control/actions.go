package control

import (
	"context"
	"errors"
	"time"

	"nereus/coordinator/internal/crashpoint"
	"nereus/coordinator/internal/fleet"
	"nereus/coordinator/internal/linkserver"
	"nereus/coordinator/internal/nomad"
	"nereus/shared/link"
	"nereus/shared/verdict"
	"nereus/shared/wire"
)

// askTimeout is far more than a journal write takes. A link that is dead ends at about the same time.
const askTimeout = 10 * time.Second

// noticeTimeout bounds the notices that pile up at a driver which hangs.
const noticeTimeout = time.Second

// start carries out an action. The caller holds mu. The fleet has at most one action under way for each thing in it,
// which bounds the goroutines.
func (c *Coordinator) start(action fleet.Action) {
	switch action := action.(type) {
	case fleet.Answer:
		c.answers[action.ClaimID] <- action
		delete(c.answers, action.ClaimID)
	case fleet.Announce:
		if action.Execution == nil && action.Task.Verdict.Reason == verdict.NodeLost {
			c.spreadNews()
		}
		c.announce(action)
	case fleet.Gap:
		c.feed.markGap()
		c.spreadNews() // it may stand for the loss of a stand-in
	case fleet.Ask:
		driver := c.links[action.DriverID]
		c.workers.Go(func() { c.ask(driver, action) })
	case fleet.Notify:
		for _, id := range action.DriverIDs {
			driver := c.links[id]
			c.workers.Go(func() { c.notify(driver, action.Notice) })
		}
	default:
		c.workers.Go(func() { c.update(c.callNomad(c.life, action)) })
	}
}

func (c *Coordinator) ask(driver *linkserver.Link, action fleet.Ask) {
	ctx, cancel := context.WithTimeout(c.life, askTimeout)
	defer cancel()
	_, isClaim := action.Request.(link.Claim)
	if isClaim {
		crashpoint.Reach("before-claim")
	}
	answer, err := linkserver.Call[link.Task](ctx, driver, action.Request)
	if isClaim {
		crashpoint.Reach("after-claim")
	}
	if err != nil {
		c.log.Debug("a driver did not carry out an operation", "driver_id", action.DriverID, "runner_id", action.TaskID, "kind", action.Request.Kind(), "error", err)
	}
	c.update(func(f *fleet.Fleet) {
		// A driver that crashes forgets a refill that was starting, and an answer from before must not bring that back.
		if _, isFill := action.Request.(link.Fill); isFill && c.links[action.DriverID] != driver {
			err = fleet.ErrNodeUnreachable
		}
		f.Answered(action, answer, err)
	})
}

// notify leaves a failure to the other drivers that carry the notice, and to its repetition.
func (c *Coordinator) notify(driver *linkserver.Link, notice link.Notice) {
	ctx, cancel := context.WithTimeout(c.life, noticeTimeout)
	defer cancel()
	_, _ = linkserver.Call[wire.Done](ctx, driver, notice)
}

// callNomad carries out an action, and returns how to tell the fleet of its outcome.
func (c *Coordinator) callNomad(ctx context.Context, action fleet.Action) func(*fleet.Fleet) {
	nomad := c.options.Nomad
	switch action := action.(type) {
	case fleet.Dispatch:
		crashpoint.Reach("before-dispatch")
		slot, err := nomad.Dispatch(ctx, action.Environment, action.Ticket)
		crashpoint.Reach("after-dispatch")
		c.noteFailure("dispatch a slot of", fleet.JobID(action.Environment), err)
		return func(f *fleet.Fleet) { f.Dispatched(action, slot, err) }
	case fleet.Purge:
		crashpoint.Reach("before-purge")
		err := nomad.Purge(ctx, action.Slot)
		crashpoint.Reach("after-purge")
		c.noteFailure("purge", action.Slot, err)
		return func(f *fleet.Fleet) { f.Purged(action, err) }
	case fleet.RecordLoss:
		err := c.recordLoss(ctx, action.Runner, action.Term)
		return func(f *fleet.Fleet) { f.LossRecorded(action, err) }
	case fleet.DeleteLoss:
		err := c.deleteLoss(ctx, action.RunnerID)
		return func(f *fleet.Fleet) { f.LossDeleted(action, err) }
	case fleet.ReadSlot:
		reading, err := nomad.Slot(ctx, action.Slot)
		c.noteFailure("read", action.Slot, err)
		return func(f *fleet.Fleet) { f.SlotRead(action, reading, err); c.spreadNews() }
	case fleet.ReadEnvironment:
		definition, err := nomad.Definition(ctx, action.Environment)
		c.noteFailure("read", fleet.JobID(action.Environment), err)
		return func(f *fleet.Fleet) { f.EnvironmentRead(action, definition, err); c.requestRound() }
	case fleet.Inquire:
		alloc, node, err := nomad.Allocation(ctx, action.Namespace, action.AllocID)
		c.noteFailure("read allocation", action.AllocID, err)
		return func(f *fleet.Fleet) { f.Inquired(action, alloc, node, err) }
	default:
		panic("an action that nobody carries out")
	}
}

// noteFailure logs a call that will be repeated. An outage is logged once, by the lister.
func (c *Coordinator) noteFailure(verb, object string, err error) {
	if errors.Is(err, fleet.ErrNomadRefused) {
		c.log.Warn("cannot "+verb+" "+object, "error", err)
	} else if err != nil {
		c.log.Debug("cannot "+verb+" "+object, "error", err)
	}
}

// recordLoss stores a lost runner's verdict, and then stops its slot. If the token has no right to variables, the slot is
// stopped all the same, so that the node's return does not revive the runner; the write still counts as failed.
func (c *Coordinator) recordLoss(ctx context.Context, runner link.Task, term uint64) error {
	if term == fleet.TermWithoutLock { // Nomad has a number for such a term too
		c.view(func(*fleet.Fleet) { term = c.standing.Term })
	}
	err := c.options.Nomad.RecordLoss(ctx, runner, term)
	if err == nil || errors.Is(err, nomad.ErrDenied) {
		err = errors.Join(err, c.options.Nomad.Stop(ctx, runner.JobID))
	}
	c.noteFailure("store the verdict of", runner.ID, err)
	return err
}

// deleteLoss gives up if the token has no right to variables, or the runner's slot would never be purged.
func (c *Coordinator) deleteLoss(ctx context.Context, runnerID string) error {
	err := c.options.Nomad.DeleteLoss(ctx, runnerID)
	if c.noteFailure("delete the stored verdict of", runnerID, err); errors.Is(err, nomad.ErrDenied) {
		return nil
	}
	return err
}
