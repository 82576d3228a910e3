// Package simulated stands in for Nomad's HTTP API and for drivers, so that a real coordinator can run without a
// cluster. Placements take no time and runners run no programs. The scale benchmark and the tests of package control
// use it.
package simulated

import (
	"context"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"
	nomad "github.com/hashicorp/nomad/api"

	"nereus/shared/link"
)

// World is a cluster. Its handler is Nomad's API, and its methods are what operators and machines do beside that.
type World struct {
	http.Handler
	Nodes   []*Node
	stopped chan struct{}

	mu               sync.Mutex // guards all below, and each node's record; it is never held with a node's lock
	index            uint64
	oversubscription bool
	environments     map[string]*nomad.Job
	slots            map[string]*slot     // by job id
	dispatched       map[string]*slot     // by idempotency token
	variables        map[string]*variable // by path
	variablesIndex   uint64
	withoutLocks     bool
	subscribers      map[chan []byte]bool
	placements       int
}

// New returns a cluster of empty nodes.
func New(nodes int) *World {
	w := &World{
		stopped: make(chan struct{}), index: 1, oversubscription: true,
		environments: map[string]*nomad.Job{}, slots: map[string]*slot{}, dispatched: map[string]*slot{},
		variables: map[string]*variable{}, subscribers: map[chan []byte]bool{},
	}
	for i := range nodes {
		w.Nodes = append(w.Nodes, newNode(fmt.Sprint("node", i), w.finish))
	}
	w.Handler = w.routes()
	return w
}

// Link keeps every driver linked to one coordinator, until the context ends or the world is stopped.
func (w *World) Link(ctx context.Context, address, secret string) {
	w.LinkThrough(ctx, func() (net.Conn, error) { return net.Dial("tcp", address) }, secret)
}

// LinkThrough is Link with any kind of connection.
func (w *World) LinkThrough(ctx context.Context, dial func() (net.Conn, error), secret string) {
	ctx, cancel := context.WithCancel(ctx)
	var drivers sync.WaitGroup
	for _, node := range w.Nodes {
		drivers.Go(func() { node.keepLinked(ctx, dial, secret) })
	}
	select {
	case <-w.stopped:
	case <-ctx.Done():
	}
	cancel()
	drivers.Wait()
}

// Stop ends Link.
func (w *World) Stop() { close(w.stopped) }

// Slots returns the ids of the jobs that have an allocation, and whether each is stopped.
func (w *World) Slots() (stopped map[string]bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	stopped = map[string]bool{}
	for id, s := range w.slots {
		stopped[id] = *s.job.Stop
	}
	return stopped
}

// Index returns the Raft index, which rises with each write.
func (w *World) Index() uint64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.index
}

// SetOversubscription changes the scheduler's configuration.
func (w *World) SetOversubscription(on bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.oversubscription = on
}

// UseReleasedDriver has a node's further slots end with their first runner, as those of a released driver do.
func (w *World) UseReleasedDriver(node *Node) {
	w.mu.Lock()
	defer w.mu.Unlock()
	node.released = true
}

// RunPlainTask runs a job of one plain task, and returns the task's id.
func (w *World) RunPlainTask(jobID string) string {
	job := nomad.NewBatchJob(jobID, jobID, "", nomad.JobDefaultPriority)
	job.Canonicalize()
	w.mu.Lock()
	s := w.place(job, link.Task{ID: uuid.NewString(), Name: "plain"})
	w.mu.Unlock()
	s.node.start(s.task, false)
	return s.task.ID
}

// Drain has Nomad drain a node and stop every allocation on it.
func (w *World) Drain(node *Node) {
	w.mu.Lock()
	w.index++
	node.drainBegan, node.index = time.Now(), w.index
	w.publish("Node", "NodeDrain", encode(node.record()))
	slots := slices.Collect(maps.Values(w.slots))
	w.mu.Unlock()
	for _, s := range slots {
		if s.node == node {
			w.kill(s, func(alloc *nomad.AllocationListStub) {
				alloc.DesiredStatus, alloc.DesiredDescription = nomad.AllocDesiredStatusStop, "alloc is being migrated"
			})
		}
	}
}

// ExceedMaxRunDuration has Nomad's client end a job as Nomad 2 does at that limit.
func (w *World) ExceedMaxRunDuration(jobID string) {
	w.mu.Lock()
	s := w.slots[jobID]
	w.mu.Unlock()
	w.kill(s, func(alloc *nomad.AllocationListStub) {
		alloc.ClientStatus, alloc.ClientDescription = nomad.AllocClientStatusComplete, "allocation exceeded max_run_duration"
	})
}

// CutEventStreams ends the present subscriptions to Nomad's events.
func (w *World) CutEventStreams() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for subscriber := range w.subscribers {
		w.unsubscribe(subscriber)
	}
}
