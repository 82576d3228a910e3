package simulated

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/google/uuid"

	"nereus/shared/lifecycle"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

// refillCost is the mean of what a refill takes of its node, which so makes 60 runners a second.
const refillCost = time.Second / 60

func newRunnerID(environment int) string { return fmt.Sprint(environment, "-", uuid.NewString()) }

// start reports a slot's first task twice, as a real driver does.
func (n *Node) start(task link.Task, open bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if open {
		n.open[task.AllocID] = link.Slot{AllocID: task.AllocID, JobID: task.JobID, Open: true}
		n.report(link.Report{Slot: new(n.open[task.AllocID])})
	}
	n.latest[task.AllocID] = task.ID
	n.store(task)
	n.makeReady(task.ID)
}

// makeReady needs mu.
func (n *Node) makeReady(id string) {
	if task := n.tasks[id]; lifecycle.Ready(&task) {
		task.Started = time.Now()
		n.store(task)
	}
}

// fill serves link.Fill. Starts take turns on the node.
func (n *Node) fill(request link.Fill) (link.Task, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	last := n.tasks[n.latest[request.AllocID]]
	if start, err := lifecycle.Fill(n.open[request.AllocID], last); !start {
		return last, err
	}
	next := link.Task{
		ID: newRunnerID(last.Environment), State: link.Starting, Created: time.Now(), Runner: true, Environment: last.Environment,
		Name: last.Name, AllocID: last.AllocID, JobID: last.JobID, Namespace: last.Namespace, NodeID: last.NodeID, NodeName: last.NodeName, Image: last.Image,
		Admitted: last.Admitted,
	}
	n.latest[next.AllocID] = next.ID
	n.busyUntil = time.Now().Add(max(time.Until(n.busyUntil), 0) + refillCost/2 + rand.N(refillCost))
	time.AfterFunc(time.Until(n.busyUntil), func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.makeReady(next.ID)
	})
	return n.store(next), nil
}

// closeSlot serves link.CloseSlot.
func (n *Node) closeSlot(request link.CloseSlot) (link.Task, error) {
	n.mu.Lock()
	slot, last := n.open[request.AllocID], n.tasks[n.latest[request.AllocID]]
	closed, err := lifecycle.CloseSlot(&slot, last)
	if closed {
		delete(n.open, slot.AllocID)
		n.report(link.Report{Slot: &slot})
	}
	n.mu.Unlock()
	if closed {
		n.tellNomad(slot.JobID)
	}
	return last, err
}

// stop is Nomad's stop of an allocation.
func (n *Node) stop(allocID string) {
	n.mu.Lock()
	id := n.latest[allocID]
	n.mu.Unlock()
	n.EndTask(id, verdict.Stopped)
	_, _ = n.closeSlot(link.CloseSlot{AllocID: allocID}) // only a vacant slot is still open
}
