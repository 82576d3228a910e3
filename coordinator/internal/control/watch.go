package control

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	"nereus/coordinator/internal/fleet"
	"nereus/coordinator/internal/nomad"
)

const (
	// reconnectDelay follows a broken event stream and a failed list.
	reconnectDelay = time.Second
	// firstListPatience is how long requests at start-up wait for the first attempt to list.
	firstListPatience = 3 * time.Second
)

// NomadStatus says how well the coordinator knows Nomad's state.
type NomadStatus struct {
	// LastList is when the last complete list began, and LastEvent when the stream last brought anything.
	LastList, LastEvent time.Time
	// Problem is why the latest list failed, and StreamProblem why there is no event stream.
	Problem, StreamProblem string
	Oversubscription       bool
}

// Status is the coordinator's whole view.
type Status struct {
	// Ready says that the environments have been read.
	Ready bool
	// Incomplete is why counts may be too low. LinkProblem says that no driver has linked since the start, although
	// Nomad sees some as healthy.
	Incomplete, LinkProblem string
	Nomad                   NomadStatus
	Pools                   []fleet.Pool
	Nodes                   []fleet.Node
}

// Status returns the present view, without asking anyone.
func (c *Coordinator) Status() (status Status) {
	c.read(func(f *fleet.Fleet) {
		status = Status{Ready: f.HasListed(), LinkProblem: f.LinkProblem(), Nomad: c.nomad, Pools: f.Pools(), Nodes: f.Nodes()}
		if err := f.Incomplete(); err != nil {
			status.Incomplete = err.Error()
		}
	})
	if refusal, refused := c.server.LastRefusal(); refused && status.LinkProblem != "" {
		status.LinkProblem += fmt.Sprintf("; a link from %s was refused: %s", refusal.From, refusal.Reason)
	}
	return status
}

// Ready reports whether the environments have been read.
func (c *Coordinator) Ready() (ready bool) {
	c.read(func(f *fleet.Fleet) { ready = f.HasListed() })
	return ready
}

func (c *Coordinator) watchEvents() {
	for working := true; working; working = c.pause(reconnectDelay) {
		opened := false
		err := c.options.Nomad.Watch(c.life, func() {
			opened = true
			c.read(func(*fleet.Fleet) { c.nomad.StreamProblem = "" })
			c.requestList()
		}, c.applyEvents)
		if c.life.Err() != nil {
			return
		}
		c.read(func(*fleet.Fleet) {
			if c.nomad.StreamProblem == "" {
				c.log.Warn("no events from Nomad; lists take their place", "error", err)
			}
			c.nomad.StreamProblem = err.Error()
		})
		if opened {
			c.requestList() // shows at once whether Nomad itself is down
		}
	}
}

func (c *Coordinator) applyEvents(events []nomad.Event) {
	c.update(func(f *fleet.Fleet) {
		c.nomad.LastEvent = time.Now()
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
	listing, err := c.options.Nomad.List(ctx, func(runnerID string) (known bool) {
		c.read(func(f *fleet.Fleet) { known = f.HoldsLoss(runnerID) })
		return known
	})
	if ctx.Err() != nil {
		return ctx.Err()
	}
	c.update(func(f *fleet.Fleet) {
		if err != nil {
			if c.nomad.Problem == "" {
				c.log.Warn("cannot list Nomad's state; linked runners keep working", "error", err)
			}
			c.nomad.Problem = err.Error()
			return
		}
		if c.nomad.Problem != "" || !f.HasListed() {
			c.log.Info("read Nomad's state", "environments", len(listing.Definitions), "slots", len(listing.Jobs), "nodes", len(listing.Nodes))
		}
		c.nomad.Problem, c.nomad.LastList = "", at
		f.Listed(began, listing)
		maps.DeleteFunc(c.staleImages, func(driverID string, _ []string) bool { return !f.HasDriver(driverID) })
		c.spreadNews()
	})
	return err
}
