package control

import (
	"context"
	"errors"
	"time"

	"nereus/coordinator/internal/crashpoint"
	"nereus/coordinator/internal/fleet"
	"nereus/coordinator/internal/linkserver"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

// askTimeout is far more than a journal write takes. A link that is dead ends at about the same time.
const askTimeout = 10 * time.Second

// start carries out an action. The caller holds mu. The fleet has at most one action under way for each thing in it,
// which bounds the goroutines.
func (c *Coordinator) start(action fleet.Action) {
	switch action := action.(type) {
	case fleet.Answer:
		c.claims[action.ClaimID] <- action
	case fleet.Announce:
		if action.Task.Verdict.Reason == verdict.NodeLost {
			c.spreadNews()
		}
		c.publish(Event{Task: action.Task, Refined: action.Refined})
	case fleet.Ask:
		driver := c.links[action.DriverID]
		c.workers.Go(func() { c.ask(driver, action) })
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
		c.log.Debug("a driver did not carry out an operation", "runner_id", action.TaskID, "kind", action.Request.Kind(), "error", err)
	}
	c.update(func(f *fleet.Fleet) { f.Answered(action, answer, err) })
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
		err := c.unlessRefused("store the verdict of", action.Runner.ID, nomad.RecordLoss(ctx, action.Runner))
		if err == nil {
			err = nomad.Stop(ctx, action.Runner.JobID)
		}
		return func(f *fleet.Fleet) { f.LossRecorded(action, err) }
	case fleet.DeleteLoss:
		err := c.unlessRefused("delete the stored verdict of", action.RunnerID, nomad.DeleteLoss(ctx, action.RunnerID))
		return func(f *fleet.Fleet) { f.LossDeleted(action, err) }
	case fleet.ReadSlot:
		reading, err := nomad.Slot(ctx, action.Slot)
		c.noteFailure("read", action.Slot, err)
		return func(f *fleet.Fleet) { f.SlotRead(action, reading, err); c.spreadNews() }
	case fleet.ReadEnvironment:
		definition, err := nomad.Definition(ctx, action.Environment)
		c.noteFailure("read", fleet.JobID(action.Environment), err)
		return func(f *fleet.Fleet) { f.EnvironmentRead(action, definition, err) }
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

// unlessRefused lets work go on without Nomad's variables, for a token that has no right to them.
func (c *Coordinator) unlessRefused(verb, object string, err error) error {
	if c.noteFailure(verb, object, err); errors.Is(err, fleet.ErrNomadRefused) {
		return nil
	}
	return err
}
