package simulation

import (
	"fmt"
	"time"

	"nereus/coordinator/internal/fleet"
	edge "nereus/coordinator/internal/nomad"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

// limitedCaller is the one that has a quota.
const limitedCaller, maxRunners = "limited", 2

// client claims a runner from any coordinator, holds it for a while and releases it. One with a key repeats a claim whose answer it missed.
type client struct {
	w       *world
	request fleet.Claim
	tries   int
}

func (w *world) anyEnvironment() int { return []int{1, 10}[w.rng.IntN(2)] }

func (w *world) startClient() {
	environment := w.anyEnvironment()
	caller, _ := pick(w, []string{link.DefaultCaller, "course", limitedCaller})
	for range 1 + 4*count(w.unlucky(0.1)) {
		cl := &client{w: w, request: fleet.Claim{Environment: environment, Caller: caller, MaxRunners: maxRunners * count(caller == limitedCaller)}}
		if w.unlucky(0.3) {
			cl.request.Key = w.name("key")
		}
		cl.claim()
	}
}

func (cl *client) claim() {
	c, found := pick(cl.w, cl.w.coordinators())
	if cl.tries++; !found {
		cl.retry()
		return
	}
	c.update(func(f *fleet.Fleet) {
		if cl.request.Key != "" {
			if first, err := f.Reclaim(cl.request); err != nil || first != nil {
				cl.w.soon(func() { cl.reclaimed(c, first, err) })
				return
			}
		}
		cl.request.ID = cl.w.name("claim")
		c.clients[cl.request.ID] = cl
		c.unserved[cl.request.ID] = &unservedClaim{cl.request, map[string]int{}}
		f.Claim(cl.request)
	})
}

func (cl *client) reclaimed(c *coordinator, first *link.Task, err error) {
	if err != nil {
		cl.retry()
	} else {
		cl.answered(c, *first, nil)
	}
}

func (cl *client) retry() {
	if cl.request.Key != "" && cl.tries < 4 {
		cl.w.after(cl.w.upTo(3*time.Second), cl.claim)
	}
}

func (cl *client) answered(c *coordinator, granted link.Task, err error) {
	w := cl.w
	if err != nil {
		return
	}
	if c.paused {
		c.whenAwake(func() { cl.answered(c, granted, nil) })
		return
	}
	told := c.alive() && !w.unlucky(0.1)
	c.update(func(f *fleet.Fleet) { f.Delivered(granted.ID, told) })
	if !told {
		cl.retry()
		return
	}
	r := w.history.runners[granted.ID]
	w.checkDelivery(r)
	w.require(r.Caller() == cl.request.Caller, ownerIsKept, "runner %s of %s was handed to %s", r.ID, r.Caller(), cl.request.Caller)
	w.history.held[r.ID] = r
	w.soon(func() {
		if r.node.linked() {
			r.node.confirm(r)
		}
	})
	hold, _ := pick(w, []time.Duration{100 * time.Millisecond, 25 * time.Second})
	w.after(w.upTo(hold), func() { cl.release(r) })
}

func (cl *client) release(r *runner) {
	w := cl.w
	if !r.node.linked() && r.State != link.Ended {
		w.after(time.Second, func() { cl.release(r) })
		return
	}
	delete(w.history.held, r.ID)
	if r.State != link.Ended {
		r.node.end(r, verdict.New(verdict.Released, verdict.FromCoordinator, w.now, "its client released it"))
	}
}

// putEnvironment creates, resizes or changes an environment.
func (w *world) putEnvironment(id int) {
	n := w.nomad
	definition, exists := n.definitions[id]
	definition.Environment = fleet.Environment{ID: id, PoolSize: w.rng.IntN(5), MaxPoolSize: 8 * w.rng.IntN(2)}
	definition.Halted, definition.JobModifyIndex = "", n.write()
	if !exists {
		definition.CreateIndex = definition.JobModifyIndex
	}
	if !exists || w.unlucky(0.5) {
		definition.Revision = fmt.Sprint("r", definition.JobModifyIndex)
	}
	n.definitions[id] = definition
	w.environmentChanged(id)
}

// environmentChanged tells a coordinator as its own write does, or leaves all to find out, as after an operator's.
func (w *world) environmentChanged(id int) {
	w.logf("environment %d is %+v", id, w.nomad.definition(id))
	w.nomad.publish(edge.Event{Reread: fleet.JobID(id)})
	if c, found := pick(w, w.coordinators()); found && !w.unlucky(0.3) {
		c.update(func(f *fleet.Fleet) { f.Defined(f.Mark(), id, w.nomad.definition(id)) })
	}
}
