// Package docker runs sandboxes as Docker containers.
//
// Docker's events tell when a container exits, but they are lost while the engine or the driver is away. So the node
// also lists the containers regularly, and has each sandbox that seems to have stopped look at its container.
package docker

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/semaphore"

	"nereus/driver/internal/cgroup"
	"nereus/driver/internal/config"
	"nereus/driver/internal/engine"
	"nereus/driver/internal/image"
	"nereus/driver/internal/prepare"
	"nereus/driver/internal/sandbox"
	"nereus/shared/link"
)

// concurrentRemovals is apart from the limit on starts, so that neither waits for the other.
const concurrentRemovals = 4

// Host is a node's Docker engine, with what all its sandboxes share.
type Host struct {
	ctx      context.Context // ends when the driver shuts down
	driverID string
	timeout  time.Duration // of one call to the engine
	log      hclog.Logger
	engine   *engine.Client
	preparer *prepare.Preparer
	cgroups  string // their version

	starts, removals *semaphore.Weighted
	lastInfo         atomic.Pointer[engine.Info] // nil until Docker has answered
	layersDir        atomic.Pointer[string]      // holds the writable layers; nil until one was found

	mu   sync.Mutex
	open map[string]*container // the sandboxes that are not closed, by their id
}

// NewHost returns the host of the driver with that id. End the context, and then close it.
func NewHost(ctx context.Context, cfg config.Plugin, driverID string, log hclog.Logger) (*Host, error) {
	client, err := engine.New(cfg.Endpoint, cfg.EngineTimeout)
	if err != nil {
		return nil, err
	}
	h := &Host{
		ctx: ctx, driverID: driverID, timeout: cfg.EngineTimeout, log: log,
		engine: client, preparer: prepare.New(ctx, client, cfg, driverID, log), open: map[string]*container{},
		starts: semaphore.NewWeighted(int64(cfg.MaxConcurrentStarts)), removals: semaphore.NewWeighted(concurrentRemovals),
	}
	h.cgroups = h.tree(false).Version()
	return h, nil
}

// Close leaves the containers running, and removes the runners' network if none uses it.
func (h *Host) Close(ctx context.Context) {
	h.preparer.Close(ctx)
	_ = h.engine.Close()
}

// RemoveCgroup removes the cgroup that holds those of the sandboxes, if it is empty. No sandbox may be starting.
func (h *Host) RemoveCgroup(ctx context.Context) error {
	if !h.Answered() {
		return nil
	}
	return h.tree(h.UsesSlices()).RemoveIfEmpty(ctx)
}

// Engine returns the client of Docker.
func (h *Host) Engine() *engine.Client { return h.engine }

// Preparer returns what prepares the node's containers.
func (h *Host) Preparer() *prepare.Preparer { return h.preparer }

// Answered says whether Docker has ever described itself.
func (h *Host) Answered() bool { return h.lastInfo.Load() != nil }

// UsesSlices says whether systemd manages the cgroups of Docker's containers, as far as that is known.
func (h *Host) UsesSlices() bool { return h.info().UsesSlices() }

// NetworkProblem returns why runners with a network are unfiltered at present, if they are.
func (h *Host) NetworkProblem() error { return h.preparer.Network.Problem() }

// Describe returns the host's part of the node's report.
func (h *Host) Describe() link.Node {
	info := h.info()
	runtime := info.Runtime("")
	node := link.Node{Docker: info.Version, Cgroups: h.cgroups, Runtime: runtime.Name, GVisor: runtime.GVisor}
	if runtime.LacksHostSockets {
		node.RuntimeProblem = fmt.Sprintf("Docker's default runtime %q is gVisor without the flag %s, so no runner can start under it",
			runtime.Name, engine.HostSocketFlag)
	} else if info.RootProblem != nil {
		node.RuntimeProblem = fmt.Sprintf("no runner can start: %v", info.RootProblem)
	}
	return node
}

// RefreshImage returns the id of the image that a name now stands for. It is empty if the node has no such image, which
// is then not pulled either.
func (h *Host) RefreshImage(ctx context.Context, request link.RefreshImage) (string, error) {
	current, err := h.engine.Image(ctx, request.Image)
	if errors.Is(err, engine.ErrNotFound) {
		return "", nil
	}
	if err == nil && !request.SkipPull {
		pull := image.Request{Name: request.Image, Policy: image.Preferably}
		current, err = h.preparer.Images.Ensure(ctx, pull, func(line string) { h.log.Debug(line, "image", request.Image) })
	}
	return current.ID, err
}

// ImageNeeds are the images that must stay though no container may have them.
type ImageNeeds = image.Needs

// RemoveUnusedImages removes those that the driver has pulled, as they fall out of use, until ctx ends.
func (h *Host) RemoveUnusedImages(ctx context.Context, needs func() ImageNeeds) {
	h.preparer.Images.Collect(ctx, needs)
}

// info returns what Docker last said of itself, if anything.
func (h *Host) info() engine.Info {
	if info := h.lastInfo.Load(); info != nil {
		return *info
	}
	return engine.Info{}
}

// refreshInfo asks Docker to describe itself. After a failure it returns the earlier answer too.
func (h *Host) refreshInfo(ctx context.Context) (engine.Info, error) {
	info, err := h.engine.Info(ctx)
	if err == nil {
		h.lastInfo.Store(&info)
	}
	return h.info(), err
}

// Info returns what Docker last said of itself. It asks only if Docker has never answered.
func (h *Host) Info(ctx context.Context) (engine.Info, error) {
	if h.Answered() {
		return h.info(), nil
	}
	return h.refreshInfo(ctx)
}

func (h *Host) tree(slices bool) cgroup.Tree { return cgroup.NewTree(cgroup.Mount, h.driverID, slices) }

// find returns the open sandbox that a container belongs to, or nil.
func (h *Host) find(labels map[string]string, containerID string) *container {
	h.mu.Lock()
	c := h.open[labels[taskLabel]]
	h.mu.Unlock()
	if c == nil || !(sandbox.Listed{ContainerID: containerID}).IsOwn(c.record().ContainerID) {
		return nil
	}
	return c
}
