// Package simulated stands in for Nomad's HTTP API and for many drivers, as far as filling pools and claiming go.
// Placements take no time and starts no work, so the coordinator is what a benchmark measures.
package simulated

import (
	"context"
	"fmt"
	"net/http"
	"sync"

	"github.com/google/uuid"
	nomad "github.com/hashicorp/nomad/api"

	"nereus/shared/link"
)

// World is a cluster.
type World struct {
	http.Handler
	drivers []*driver
	stopped chan struct{}

	mu           sync.Mutex // guards all below
	index        uint64
	environments map[string]*nomad.Job
	slots        map[string]*slot
	subscribers  map[chan []byte]bool
}

// New returns a cluster of empty nodes.
func New(nodes int) *World {
	w := &World{
		stopped: make(chan struct{}), index: 1,
		environments: map[string]*nomad.Job{}, slots: map[string]*slot{}, subscribers: map[chan []byte]bool{},
	}
	for i := range nodes {
		w.drivers = append(w.drivers, &driver{
			nodeID: uuid.NewString(), name: fmt.Sprint("node", i), token: uuid.NewString(), tasks: map[string]link.Task{},
		})
	}
	w.Handler = w.routes()
	return w
}

// Link keeps every driver linked until the context ends or the world is stopped.
func (w *World) Link(ctx context.Context, address, secret string) {
	ctx, cancel := context.WithCancel(ctx)
	var group sync.WaitGroup
	for _, d := range w.drivers {
		group.Go(func() { d.run(ctx, address, secret) })
	}
	select {
	case <-w.stopped:
	case <-ctx.Done():
	}
	cancel()
	group.Wait()
}

// Stop ends Link.
func (w *World) Stop() { close(w.stopped) }
