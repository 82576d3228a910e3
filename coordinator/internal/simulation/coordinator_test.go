package simulation

import (
	"errors"
	"slices"
	"time"

	"nereus/coordinator/internal/cause"
	"nereus/coordinator/internal/fleet"
	"nereus/shared/link"
)

var errLinkBroke = errors.New("the link broke")

// coordinator does for the real fleet what package control does in production.
type coordinator struct {
	w       *world
	fleet   *fleet.Fleet
	alarm   time.Time
	clients map[string]*client
	// stopped holds the slots that this instance has asked Nomad to stop.
	stopped map[string]bool
	// knowsLoss holds the lost runners that a list has named.
	knowsLoss map[string]bool
	// heardOpen says of each allocation whether it was last reported as an open slot.
	heardOpen map[string]bool
}

func (w *world) startCoordinator() {
	c := &coordinator{w: w, clients: map[string]*client{}, stopped: map[string]bool{}, knowsLoss: map[string]bool{}, heardOpen: map[string]bool{}}
	c.fleet = fleet.New(fleet.Settings{
		Instance: w.name("instance"), Secret: "secret", ClaimWait: 5 * time.Second, NodeGrace: grace,
		PlacementTimeout: 15 * time.Second, Retention: time.Hour, ShrinkAfter: 10 * time.Second,
	}, w.now)
	c.fleet.Lead(fleet.TermWithoutLock, w.now.Add(time.Hour))
	w.coordinator = c
	w.logf("coordinator starts")
	c.list()
	for _, n := range w.nodes {
		w.soon(n.dial)
	}
}

func (c *coordinator) alive() bool { return c.w.coordinator == c }

func (c *coordinator) update(change func(*fleet.Fleet)) {
	if !c.alive() {
		return
	}
	c.fleet.Advance(c.w.now)
	change(c.fleet)
	c.step()
}

func (c *coordinator) step() {
	for _, action := range c.fleet.Step() {
		c.start(action)
	}
	if next := c.fleet.NextStep(); !next.IsZero() && (c.alarm.IsZero() || next.Before(c.alarm)) {
		c.alarm = next
		c.w.at(next, func() {
			if c.alarm.Equal(next) {
				c.update(func(*fleet.Fleet) { c.alarm = time.Time{} })
			}
		})
	}
}

func (c *coordinator) list() {
	if !c.alive() {
		return
	}
	began := c.fleet.Mark()
	var listing fleet.Listing
	c.call(func(n *nomad) error { listing = n.list(); return nil }, func(f *fleet.Fleet, err error) {
		if err != nil {
			c.w.after(time.Second, c.list)
			return
		}
		for _, lost := range listing.Losses {
			c.knowsLoss[lost.ID] = true
		}
		f.Listed(began, listing, c.step)
		c.w.after(listInterval, c.list)
	})
}

// call reaches Nomad even if the coordinator dies meanwhile, and may lose the answer to a write that was applied.
func (c *coordinator) call(apply func(*nomad) error, finish func(*fleet.Fleet, error)) {
	w := c.w
	w.soon(func() {
		err := fleet.ErrNomadUnreachable
		if w.nomad.down == 0 {
			if err = apply(w.nomad); w.unlucky(0.05) {
				err = fleet.ErrNomadUnreachable
			}
		}
		w.soon(func() { c.update(func(f *fleet.Fleet) { finish(f, err) }) })
	})
}

func (c *coordinator) start(action fleet.Action) {
	switch action := action.(type) {
	case fleet.Answer:
		c.w.logf("claim %s: runner %q, %v", action.ClaimID, action.Runner.ID, action.Err)
		c.w.soon(func() { c.clients[action.ClaimID].answered(c, action.Runner, action.Err) })
	case fleet.Announce:
		c.w.logf("verdict of %s: %s", action.Task.ID, action.Task.Verdict)
		c.w.checkAnnouncement(action.Task)
	case fleet.Ask:
		c.w.logf("ask %s: %T %+v", action.DriverID, action.Request, action.Request)
		c.ask(action)
	case fleet.RecordLoss:
		c.w.logf("record the loss of %s", action.Runner.ID)
		c.w.checkRecordedLoss(action.Runner)
		c.startWrite(action)
	default:
		c.w.logf("%T %+v", action, action)
		c.startWrite(action)
		c.startRead(action)
	}
}

func (c *coordinator) startWrite(action fleet.Action) {
	switch action := action.(type) {
	case fleet.Dispatch:
		var slot string
		c.call(func(n *nomad) (err error) {
			slot, err = n.dispatch(action.Environment, action.Ticket)
			return err
		}, func(f *fleet.Fleet, err error) { f.Dispatched(action, slot, err) })
	case fleet.Purge:
		c.stopped[action.Slot] = true
		c.w.checkPurge(c, action.Slot)
		c.call(func(n *nomad) error {
			n.deregister(action.Slot, true)
			return nil
		}, func(f *fleet.Fleet, err error) { f.Purged(action, err) })
	case fleet.RecordLoss:
		c.stopped[action.Runner.JobID] = true
		c.call(func(n *nomad) error {
			n.losses[action.Runner.ID] = action.Runner
			n.deregister(action.Runner.JobID, false)
			return nil
		}, func(f *fleet.Fleet, err error) { f.LossRecorded(action, err) })
	case fleet.DeleteLoss:
		c.call(func(n *nomad) error {
			delete(n.losses, action.RunnerID)
			return nil
		}, func(f *fleet.Fleet, err error) { f.LossDeleted(action, err) })
	}
}

func (c *coordinator) startRead(action fleet.Action) {
	switch action := action.(type) {
	case fleet.ReadSlot:
		var reading fleet.SlotReading
		c.call(func(n *nomad) error {
			reading = n.readSlot(action.Slot)
			return nil
		}, func(f *fleet.Fleet, err error) { f.SlotRead(action, reading, err) })
	case fleet.ReadEnvironment:
		var definition *fleet.Definition
		c.call(func(n *nomad) error {
			definition = n.definition(action.Environment)
			return nil
		}, func(f *fleet.Fleet, err error) { f.EnvironmentRead(action, definition, err) })
	case fleet.Inquire:
		var alloc cause.Allocation
		var host cause.Node
		c.call(func(n *nomad) error {
			alloc, host = n.allocs[action.AllocID].Allocation, n.allocs[action.AllocID].node.record
			return nil
		}, func(f *fleet.Fleet, err error) { f.Inquired(action, &alloc, &host, err) })
	}
}

// ask loses the request or its answer if the link breaks on the way. An operation on a slot may also be carried out long
// after it has timed out, even when its coordinator is gone.
func (c *coordinator) ask(action fleet.Ask) {
	w := c.w
	n := w.nodes[slices.IndexFunc(w.nodes, func(n *node) bool { return n.driverID == action.DriverID })]
	l := n.link
	w.require(l != nil, "link", "an operation on %s went to an unlinked node", action.TaskID)
	if _, isClaim := action.Request.(link.Claim); isClaim {
		w.checkOffer(c, w.history.runners[action.TaskID])
	}
	w.soon(func() {
		answer, err := link.Task{}, errLinkBroke
		switch {
		case n.link != l:
		case action.TaskID == "" && w.unlucky(0.1):
			w.after(w.upTo(15*time.Second), func() { _, _ = n.serve("", action.Request) })
		default:
			answer, err = n.serve(action.TaskID, action.Request)
		}
		w.soon(func() {
			if n.link != l {
				answer, err = link.Task{}, errLinkBroke
			}
			c.update(func(f *fleet.Fleet) { f.Answered(action, answer, err) })
		})
	})
}
