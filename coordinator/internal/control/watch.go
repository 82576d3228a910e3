package control

import (
	"context"
	"sync"
	"time"

	"nereus/coordinator/internal/fleet"
	"nereus/coordinator/internal/nomad"
	"nereus/shared/retry"
)

const (
	// reconnectDelay follows a broken event stream and a failed list.
	reconnectDelay = time.Second
	// firstListPatience is how long requests at start-up wait for the first attempt to list.
	firstListPatience = 3 * time.Second
)

func (c *Coordinator) watchEvents() {
	for working := true; working; working = retry.Wait(c.life, reconnectDelay) == nil {
		opened := false
		err := c.options.Nomad.Watch(c.life, func() {
			opened = true
			c.nomadStatus.change(func(s *NomadStatus) { s.StreamProblem = "" })
			c.requestList() // for what happened before the stream began
		}, c.applyEvents)
		if c.life.Err() != nil {
			return
		}
		if before := c.nomadStatus.change(func(s *NomadStatus) { s.StreamProblem = err.Error() }); before.StreamProblem == "" {
			c.log.Warn("no events from Nomad; lists take their place", "error", err)
		}
		if opened {
			c.requestList() // shows at once whether Nomad itself is down
		}
	}
}

func (c *Coordinator) applyEvents(events []nomad.Event) {
	c.update(func(f *fleet.Fleet) {
		for _, event := range events {
			event.Apply(f)
			if event.Node != nil {
				c.spreadNews()
			}
		}
	})
}

func (c *Coordinator) requestList() {
	select {
	case c.relist <- struct{}{}:
	default:
	}
}

func (c *Coordinator) keepListing() {
	attempted := sync.OnceFunc(func() { close(c.firstList) })
	time.AfterFunc(firstListPatience, attempted)
	for {
		err := c.list(c.life)
		attempted()
		next := reconnectDelay
		if err == nil {
			c.updateDefinitions(c.life)
			next = c.options.ListInterval
		}
		select {
		case <-c.relist:
		case <-time.After(next):
		case <-c.life.Done():
			return
		}
	}
}

func (c *Coordinator) list(ctx context.Context) error {
	began, at := c.mark(), time.Now()
	listing, err := c.options.Nomad.List(ctx, c.holdsLoss)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err != nil {
		if before := c.nomadStatus.change(func(s *NomadStatus) { s.Problem = err.Error() }); before.Problem == "" {
			c.log.Warn("cannot list Nomad's state; linked runners keep working", "error", err)
		}
		return err
	}
	if before := c.nomadStatus.change(func(s *NomadStatus) { s.Problem, s.LastList = "", at }); before.Problem != "" || before.LastList.IsZero() {
		c.log.Info("read Nomad's state", "environments", len(listing.Definitions), "slots", len(listing.Jobs), "nodes", len(listing.Nodes))
	}
	c.update(func(f *fleet.Fleet) {
		f.Listed(began, listing, c.letOthersIn)
		c.spreadNews()
	})
	c.requestRound() // a peer may wait for this coordinator to have its change
	return nil
}

func (c *Coordinator) holdsLoss(runnerID string) (holds bool) {
	c.view(func(f *fleet.Fleet) { holds = f.HoldsLoss(runnerID) })
	return holds
}
