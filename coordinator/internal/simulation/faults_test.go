package simulation

import (
	"slices"
	"time"

	"nereus/coordinator/internal/fleet"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

type fault struct {
	name string
	// viaNomad says that it needs the servers.
	viaNomad bool
	inject   func(*world, *node)
}

var faults = []fault{
	{"Nomad is down", false, (*world).stopNomad},
	{"coordinator is killed", false, onCoordinator((*world).kill)},
	{"link is cut", false, func(w *world, n *node) { w.cutLink(n, w.outage()) }},
	{"client is cut from Nomad", false, func(w *world, n *node) { w.cutClient(n, w.outage()) }},
	{"agent restarts", false, (*world).restartAgent},
	{"all agents restart", false, func(w *world, _ *node) {
		w.stopNomad(nil)
		for _, n := range w.nodes {
			w.restartAgent(n)
		}
	}},
	{"starts fail", false, func(w *world, n *node) { w.during(w.upTo(10*time.Second), &n.failingStarts, func() {}) }},
	{"idle runners die at once", false, func(w *world, n *node) { w.during(w.upTo(10*time.Second), &n.dyingRunners, func() {}) }},
	{"an image's name moves", false, (*world).moveImage},
	{"node is made ineligible", true, (*world).makeIneligible},
	{"container dies", false, onRunner(func(w *world, r *runner) {
		reason, _ := pick(w, []verdict.Reason{verdict.OOMKilled, verdict.KilledExternally, verdict.Inactive})
		r.node.end(r, verdict.New(reason, verdict.FromDriver, w.now, "it died"))
	})},
	{"node drains", true, (*world).drain},
	{"alloc stop", true, onRunner(func(w *world, r *runner) {
		// An old server's records do not tell this from a drain that comes before the stop is looked into.
		r.alloc.ambiguous = w.nomad.old
		w.nomad.stopAllocation(r.alloc, verdict.Stopped, true)
	})},
	{"alloc restart", true, onRunner(func(_ *world, r *runner) {
		if r.node.nomadCut == 0 && r.alloc.Live() {
			r.node.restart(r)
		}
	})},
	{"preemption", true, onRunner(func(w *world, r *runner) { w.nomad.stopAllocation(r.alloc, verdict.Preempted, false) })},
	{"job stop -purge", true, onRunner(func(w *world, r *runner) {
		w.history.purgedByOperator[r.JobID] = true
		w.nomad.deregister(r.JobID, true)
	})},
	{"a stranger dispatches", true, (*world).dispatchStranger},
	{"environment is put", true, func(w *world, _ *node) { w.putEnvironment(w.anyEnvironment()) }},
	{"environment is put", true, func(w *world, _ *node) { w.putEnvironment(w.anyEnvironment()) }},
	{"environment is deleted", true, (*world).deleteEnvironment},
	{"environment is stopped", true, (*world).stopEnvironment},
}

// faultsAmongSeveral strike one coordinator, the leader more often than not.
var faultsAmongSeveral = []fault{
	{"coordinator is killed", false, onCoordinator((*world).kill)},
	{"coordinator is paused", false, onCoordinator(func(w *world, c *coordinator) { w.pause(c, w.outage()) })},
	{"scheduler stalls, and the leader is to be paused as it withdraws a slot", true, func(w *world, n *node) {
		w.during(w.upTo(grace), &w.nomad.stalled, w.nomad.schedule)
		w.putEnvironment(w.anyEnvironment())
		pauseAt(func(w *world, action fleet.Action) bool {
			purge, isPurge := action.(fleet.Purge)
			return isPurge && w.nomad.jobs[purge.Slot] != nil && w.nomad.jobs[purge.Slot].wanted
		})(w, n)
	}},
	{"coordinator is to be paused at a write", false, pauseAt(func(w *world, action fleet.Action) bool {
		switch action.(type) {
		case fleet.Dispatch, fleet.Purge, fleet.DeleteLoss, fleet.Ask:
			return w.unlucky(0.1)
		default:
			return false
		}
	})},
	{"link is cut, and the leader is to be paused at a loss", false, func(w *world, n *node) {
		w.cutLink(n, grace+w.upTo(grace/2))
		pauseAt(func(_ *world, action fleet.Action) bool {
			_, isLoss := action.(fleet.RecordLoss)
			return isLoss
		})(w, n)
	}},
	{"link to one coordinator is cut", false, func(w *world, n *node) {
		onCoordinator(func(w *world, c *coordinator) { w.cutRoute(n, c.seat, w.upTo(3*grace)) })(w, n)
	}},
	{"coordinator is cut from Nomad", false, onCoordinator(func(w *world, c *coordinator) { w.during(w.outage(), &c.seat.nomadCut, func() {}) })},
	{"Nomad is down, and a coordinator is killed", false, onCoordinator(func(w *world, c *coordinator) {
		w.stopNomad(nil)
		w.kill(c)
	})},
}

func (w *world) injectFault()             { w.injectOneOf(faults) }
func (w *world) injectFaultAmongSeveral() { w.injectOneOf(faultsAmongSeveral) }

func (w *world) injectOneOf(faults []fault) {
	f, _ := pick(w, faults)
	n, _ := pick(w, w.nodes)
	if !f.viaNomad || w.nomad.down == 0 {
		w.logf("FAULT %s (%s)", f.name, n.record.Name)
		f.inject(w, n)
	}
}

func onRunner(inject func(*world, *runner)) func(*world, *node) {
	return func(w *world, n *node) {
		ready := slices.DeleteFunc(inOrder(n.running), func(r *runner) bool { return r.State == link.Ended || r.State == link.Starting })
		if r, ok := pick(w, ready); ok {
			inject(w, r)
		}
	}
}

func onCoordinator(inject func(*world, *coordinator)) func(*world, *node) {
	return func(w *world, _ *node) {
		alive := w.coordinators()
		leaders := slices.DeleteFunc(slices.Clone(alive), func(c *coordinator) bool { return c.instance != w.nomad.roster.leader })
		if c, ok := pick(w, slices.Concat(alive, leaders, leaders)); ok {
			w.logf("it strikes %s", c.instance)
			inject(w, c)
		}
	}
}

func pauseAt(strikes func(*world, fleet.Action) bool) func(*world, *node) {
	return onCoordinator(func(w *world, c *coordinator) {
		c.pauseAt = func(action fleet.Action) bool { return strikes(w, action) }
	})
}

// outage is a blink, or may well outlast the grace.
func (w *world) outage() time.Duration {
	limit, _ := pick(w, []time.Duration{time.Second, grace / 2, 2 * grace})
	return w.upTo(limit)
}

func (w *world) during(length time.Duration, faults *int, healed func()) {
	*faults++
	w.after(length, func() {
		if *faults--; *faults == 0 {
			healed()
		}
	})
}

func (w *world) stopNomad(*node) {
	w.during(w.outage(), &w.nomad.down, func() {
		for _, m := range w.nomad.roster.members {
			m.expires = w.now.Add(lockLife) // a new leader of Nomad's starts the locks' timers anew
		}
		w.nomad.schedule()
		for _, n := range w.nodes {
			n.sync()
		}
	})
}

func (w *world) kill(c *coordinator) {
	c.seat.coordinator = nil
	for _, n := range w.nodes {
		n.hangUp(c.seat)
	}
	w.after(w.upTo(5*time.Second), func() { w.startCoordinator(c.seat) })
}

// pause stops a coordinator's process. When it goes on, it first acts on its old knowledge, and only then reads the news.
func (w *world) pause(c *coordinator, length time.Duration) {
	if c.paused {
		return
	}
	c.paused = true
	w.logf("%s is paused", c.instance)
	if length > linkTimeout {
		w.after(linkTimeout, func() {
			for _, n := range w.nodes {
				if c.alive() {
					n.hangUp(c.seat)
				}
			}
		})
	}
	w.after(length, func() {
		w.logf("%s goes on", c.instance)
		backlog, unsent := c.backlog, c.unsent
		c.paused, c.backlog, c.unsent = false, nil, nil
		for _, arrive := range unsent {
			w.soon(arrive)
		}
		c.update(func(*fleet.Fleet) {})
		for _, run := range backlog {
			c.whenAwake(run)
		}
		for _, n := range w.nodes {
			w.soon(func() { n.dial(c.seat) })
		}
	})
}

func (w *world) cutLink(n *node, length time.Duration) {
	for _, s := range w.seats {
		w.cutRoute(n, s, length)
	}
}

func (w *world) cutRoute(n *node, s *seat, length time.Duration) {
	n.hangUp(s)
	w.during(length, &n.routes[s.number].cut, func() { n.dial(s) })
}

func (w *world) cutClient(n *node, length time.Duration) { w.during(length, &n.nomadCut, n.sync) }

func (w *world) restartAgent(n *node) {
	length := w.outage()
	w.cutLink(n, length)
	w.cutClient(n, length)
	n.forgetRefills()
}

func (w *world) drain(n *node) {
	if n.record.Ineligible() {
		return
	}
	for _, a := range w.nomad.allocs {
		a.ambiguous = a.ambiguous || a.node == n && a.truth == verdict.Drained // the new record replaces the old
	}
	n.record.SchedulingEligibility = "ineligible"
	w.nomad.setDrain(n, "draining")
	w.after(w.upTo(10*time.Second), func() {
		for _, a := range n.allocs {
			w.nomad.stopAllocation(a, verdict.Drained, true)
		}
		w.nomad.setDrain(n, "complete")
		w.after(2*time.Second+w.upTo(10*time.Second), func() { w.nomad.setEligibility(n, "eligible") })
	})
}

// dispatchStranger makes a slot with a made-up ticket.
func (w *world) dispatchStranger(*node) {
	parent := w.nomad.definition(w.anyEnvironment())
	if parent == nil {
		return
	}
	w.history.strangers[w.nomad.addJob(*parent, "instance-1.0123").ID] = true
}

func (w *world) deleteEnvironment(*node) {
	id := w.anyEnvironment()
	if _, exists := w.nomad.definitions[id]; !exists {
		return
	}
	delete(w.nomad.definitions, id)
	for _, j := range w.nomad.jobs {
		if environment, _, _ := fleet.ParseJobID(j.ID); environment == id {
			w.history.orphans[j.ID] = true
		}
	}
	w.environmentChanged(id)
	if w.unlucky(0.7) {
		w.after(w.upTo(3*time.Second), func() { w.putEnvironment(id) })
	}
}

func (w *world) stopEnvironment(*node) {
	if definition := w.nomad.definition(w.anyEnvironment()); definition != nil {
		definition.Halted, definition.JobModifyIndex = "stopped in Nomad", w.nomad.write()
		w.nomad.definitions[definition.ID] = *definition
		w.environmentChanged(definition.ID)
	}
}
