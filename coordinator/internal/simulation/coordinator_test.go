package simulation

import (
	"time"

	"nereus/coordinator/internal/cause"
	"nereus/coordinator/internal/fleet"
)

// seat is a machine on which one coordinator after another runs.
type seat struct {
	number      int
	coordinator *coordinator // nil while it is down
	// lastInstance ran there last.
	lastInstance string
	nomadCut     int // faults under way
}

// coordinator does for the real fleet what package control does in production.
type coordinator struct {
	w        *world
	seat     *seat
	instance string
	// predecessor is the instance that it knows to be dead.
	predecessor string
	fleet       *fleet.Fleet
	alarm       time.Time
	clients     map[string]*client
	// unserved has the claims for which it has neither made an offer nor given an answer.
	unserved map[string]*unservedClaim
	// links are those that it believes to have, by driver id.
	links map[string]*connection

	// term and peers are those of its last round. In roundsAhead of them in a row it had more links than the leader.
	term        uint64
	peers       []fleet.Peer
	roundsAhead int

	// backlog is what happens to it while it is paused, and unsent what it was about to send when the pause began.
	paused          bool
	backlog, unsent []func()
	// pauseAt pauses it between the decision on an action and the request, once.
	pauseAt func(fleet.Action) bool

	// stopped holds the slots that this instance has asked Nomad to stop.
	stopped map[string]bool
	// knowsLoss holds the lost runners that a list has named.
	knowsLoss map[string]bool
	// heardOpen says of each allocation whether it was last reported as an open slot.
	heardOpen map[string]bool
}

func (w *world) startCoordinator(s *seat) {
	c := &coordinator{
		w: w, seat: s, instance: w.name("instance"), clients: map[string]*client{}, links: map[string]*connection{},
		stopped: map[string]bool{}, knowsLoss: map[string]bool{}, heardOpen: map[string]bool{}, unserved: map[string]*unservedClaim{},
	}
	if len(w.seats) == 1 || !w.unlucky(0.5) {
		c.predecessor = s.lastInstance
	}
	c.fleet = fleet.New(fleet.Settings{
		Instance: c.instance, Secret: "secret", ClaimWait: 5 * time.Second, NodeGrace: grace,
		PlacementTimeout: 15 * time.Second, Retention: time.Hour, ShrinkAfter: 10 * time.Second,
	}, w.now)
	s.coordinator, s.lastInstance = c, c.instance
	w.logf("%s starts", c.instance)
	c.keepListing()
	if w.nomad.old {
		c.fleet.Lead(fleet.TermWithoutLock, w.now.Add(time.Hour))
	} else {
		c.holdRound()
	}
	for _, n := range w.nodes {
		w.soon(func() { n.dial(s) })
	}
}

// coordinators returns those that live.
func (w *world) coordinators() (alive []*coordinator) {
	for _, s := range w.seats {
		if s.coordinator != nil {
			alive = append(alive, s.coordinator)
		}
	}
	return alive
}

func (c *coordinator) alive() bool { return c.seat.coordinator == c }

// whenAwake runs at once, or after a pause.
func (c *coordinator) whenAwake(run func()) {
	if c.paused {
		c.backlog = append(c.backlog, run)
	} else {
		run()
	}
}

func (c *coordinator) after(delay time.Duration, run func()) {
	c.w.after(delay, func() {
		if c.alive() {
			c.whenAwake(run)
		}
	})
}

// send has a request arrive, even if the coordinator dies meanwhile.
func (c *coordinator) send(arrive func()) {
	if c.paused {
		c.unsent = append(c.unsent, arrive)
	} else {
		c.w.soon(arrive)
	}
}

func (c *coordinator) update(change func(*fleet.Fleet)) {
	c.whenAwake(func() {
		if c.alive() {
			c.fleet.Advance(c.w.now)
			change(c.fleet)
			c.step()
		}
	})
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

func (c *coordinator) keepListing() {
	c.list(func(err error) {
		if err != nil {
			c.after(time.Second, c.keepListing)
		} else {
			c.after(listInterval, c.keepListing)
		}
	})
}

func (c *coordinator) list(done func(error)) {
	began := c.fleet.Mark()
	var listing fleet.Listing
	c.call(func(n *nomad) error { listing = n.list(); return nil }, func(f *fleet.Fleet, err error) {
		if err == nil {
			for _, lost := range listing.Losses {
				c.knowsLoss[lost.ID] = true
			}
			f.Listed(began, listing, c.step)
		}
		done(err)
	})
}

// call may lose the answer to a write that was applied.
func (c *coordinator) call(apply func(*nomad) error, finish func(*fleet.Fleet, error)) {
	w := c.w
	c.send(func() {
		err := fleet.ErrNomadUnreachable
		if w.nomad.down == 0 && c.seat.nomadCut == 0 {
			if err = apply(w.nomad); w.unlucky(0.05) {
				err = fleet.ErrNomadUnreachable
			}
		}
		w.soon(func() { c.update(func(f *fleet.Fleet) { finish(f, err) }) })
	})
}

func (c *coordinator) start(action fleet.Action) {
	w := c.w
	if c.pauseAt != nil && !w.calm && c.pauseAt(action) {
		c.pauseAt = nil
		w.pause(c, lockLife+w.upTo(grace))
	}
	switch action := action.(type) {
	case fleet.Answer:
		w.logf("%s: claim %s: runner %q, %v", c.instance, action.ClaimID, action.Runner.ID, action.Err)
		c.noteAnswer(action)
		w.soon(func() { c.clients[action.ClaimID].answered(c, action.Runner, action.Err) })
	case fleet.Announce:
		w.logf("%s: verdict of %s: %s", c.instance, action.Task.ID, action.Task.Verdict)
		w.checkAnnouncement(c, action.Task)
	case fleet.Ask:
		w.logf("%s: ask %s: %T %+v", c.instance, action.DriverID, action.Request, action.Request)
		c.ask(action)
	case fleet.Notify:
		w.logf("%s: %+v", c.instance, action.Notice)
		c.notify(action)
	case fleet.RecordLoss:
		w.logf("%s: record the loss of %s in %s", c.instance, action.Runner.ID, action.Runner.JobID)
		w.checkRecordedLoss(c, action.Runner)
		c.recordLoss(action)
	default:
		w.logf("%s: %T %+v", c.instance, action, action)
		c.startWrite(action)
		c.startRead(action)
	}
}

// recordLoss makes two requests, of which each may land late.
func (c *coordinator) recordLoss(action fleet.RecordLoss) {
	lost := action.Runner
	c.call(func(n *nomad) error {
		if _, exists := n.losses[lost.ID]; exists {
			return nil
		}
		if !n.old && action.Term != n.roster.term {
			c.w.history.voidLosses++
			return fleet.ErrDeposed
		}
		n.losses[lost.ID], c.w.history.lostAllocations[lost.AllocID] = lost, true
		return nil
	}, func(f *fleet.Fleet, err error) {
		if err != nil {
			f.LossRecorded(action, err)
			return
		}
		c.stopped[lost.JobID] = true
		c.call(func(n *nomad) error {
			n.deregister(lost.JobID, false)
			return nil
		}, func(f *fleet.Fleet, err error) { f.LossRecorded(action, err) })
	})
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
		term := c.term
		c.call(func(n *nomad) error {
			c.w.history.latePurges += count(term != n.roster.term)
			c.w.checkPurgeLands(action.Slot)
			n.deregister(action.Slot, true)
			return nil
		}, func(f *fleet.Fleet, err error) { f.Purged(action, err) })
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
