// Package direct runs runners with an OCI runtime that the driver calls itself, on an overlay of the image that Docker
// holds.
//
// The runtime is called once, to start the container, and leaves nothing running beside it. From then on the driver
// holds the first process by a descriptor, and kills and removes the container through the kernel. A sandbox has a
// bundle, a cgroup, its slot's disk and perhaps a network. The bundle is made first and removed last, so it is what a
// later driver finds of a start or a removal that was cut short.
package direct

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/semaphore"

	"nereus/driver/internal/cgroup"
	"nereus/driver/internal/config"
	"nereus/driver/internal/engine"
	"nereus/driver/internal/oci"
	"nereus/driver/internal/prepare"
	"nereus/driver/internal/rootfs"
)

// trialInterval is how long a node that cannot run direct sandboxes waits before it tries again.
const trialInterval = time.Minute

// Docker is what direct sandboxes need of the engine, which holds their images and makes their networks.
type Docker interface {
	Engine() *engine.Client
	Preparer() *prepare.Preparer
	// Info asks the engine only if that has never answered.
	Info(context.Context) (engine.Info, error)
	// DownSince returns when the engine took its containers down, if it did after that time. Otherwise it returns zero.
	DownSince(ctx context.Context, lastRunning time.Time) time.Time
}

// Config is what a host is made of.
type Config struct {
	Plugin   config.Plugin
	DriverID string
	Docker   Docker
	// Supervisor returns the host path of the supervisor's file.
	Supervisor func() (string, error)
	// Mounted are the host folders from which runners mount something.
	Mounted []string
	Log     hclog.Logger
}

// Host has what all the direct sandboxes of a node share.
type Host struct {
	ctx     context.Context // ends when the driver shuts down
	timeout time.Duration   // of one call to the runtime, and of a removal
	log     hclog.Logger
	docker  Docker
	roots   *rootfs.Store
	cgroups cgroup.Tree
	bundles bundles
	// supervisor is as in Config.
	supervisor func() (string, error)
	// The two limits are apart, so that an engine that is slow to make networks holds up no refill.
	starts, networks *semaphore.Weighted

	runtimes *runtimeFinder
	launcher *launcher

	// trial is the last attempt at the mounts that a sandbox needs. Only a failed one is costly to repeat.
	trial struct {
		sync.Mutex
		failure error
		time    time.Time
	}
	// living has the ids of the sandboxes whose first process is being followed.
	living sync.Map
}

// NewHost returns a host. It takes up what earlier drivers have left even on a node that can start no further direct
// sandbox. Call Run, end the context, and then close it.
func NewHost(ctx context.Context, cfg Config) *Host {
	plugin := cfg.Plugin
	resolved, _ := filepath.EvalSymlinks(plugin.DataDir) // runc refuses a root that is reached through a link
	h := &Host{
		ctx: ctx, timeout: plugin.EngineTimeout, log: cfg.Log, docker: cfg.Docker, supervisor: cfg.Supervisor,
		cgroups: cgroup.NewDirectTree(cgroup.Mount, cfg.DriverID), bundles: bundles(filepath.Join(cmp.Or(resolved, plugin.DataDir), "direct")),
		starts: semaphore.NewWeighted(int64(plugin.MaxConcurrentStarts)), networks: semaphore.NewWeighted(int64(plugin.MaxConcurrentStarts)),
		runtimes: &runtimeFinder{configured: plugin.Runners.OCIRuntime},
		roots: rootfs.Open(rootfs.Config{
			Dir: filepath.Join(plugin.DataDir, "rootfs"), DriverID: cfg.DriverID, Engine: cfg.Docker.Engine(), Supervisor: cfg.Supervisor, Log: cfg.Log,
		}),
	}
	h.launcher = &launcher{bundles: h.bundles, mounted: cfg.Mounted, hybridMount: h.cgroups.HybridMount()}
	return h
}

// Run looks after the images that the sandboxes use, until the host's context ends.
func (h *Host) Run() { h.roots.Run(h.ctx) }

// Close leaves the sandboxes running. If there are none, it leaves no mount either.
func (h *Host) Close(ctx context.Context) {
	h.launcher.close()
	h.bundles.unmountIfEmpty()
	h.roots.Close(ctx)
}

// RemoveCgroup removes the cgroup that holds those of the sandboxes, if it is empty. No sandbox may be starting.
func (h *Host) RemoveCgroup(ctx context.Context) error { return h.cgroups.RemoveIfEmpty(ctx) }

// Runtime names the program that runs new sandboxes, such as "crun 1.8.1". It is empty if there is none.
func (h *Host) Runtime() string {
	found, _ := h.runtimes.current(h.ctx) // Check gives the cause
	return found.Title
}

// CheckRuntime is the part of Check that needs no word from Docker.
func (h *Host) CheckRuntime(runtime string) error {
	_, noRuntime := h.runtimes.current(h.ctx)
	return cmp.Or(checkStock(runtime), noRuntime)
}

// Check returns why a runner cannot have a direct sandbox under that engine. runtime is the one of Docker's that its
// environment names, if any.
func (h *Host) Check(info engine.Info, runtime string) error {
	_, err := h.runtimeUnder(info, runtime)
	return err
}

// runtimeUnder is Check, and also returns the runtime to call.
func (h *Host) runtimeUnder(info engine.Info, runtime string) (ociRuntime, error) {
	found, noRuntime := h.runtimes.current(h.ctx)
	if err := cmp.Or(checkStock(info.Runtime(runtime).Name), noRuntime, oci.Unmatched(info)); err != nil {
		return ociRuntime{}, err
	}
	h.trial.Lock()
	defer h.trial.Unlock()
	if h.trial.failure == nil || time.Since(h.trial.time) > trialInterval {
		if h.trial.failure = h.roots.Check(info); h.trial.failure == nil {
			h.trial.failure = h.launcher.open(found.Path)
		}
		h.trial.time = time.Now()
	}
	return found, h.trial.failure
}

func checkStock(runtime string) error {
	if runtime != "" && !(engine.Runtime{Name: runtime}).IsStock() {
		return fmt.Errorf("runners get Docker's runtime %q", runtime)
	}
	return nil
}

// Slots returns the slots that have a disk.
func (h *Host) Slots() []string { return h.roots.Slots() }

// ReleaseSlot removes a slot's disk, and its hold on its image. It logs a failure, which the sweep makes up for.
func (h *Host) ReleaseSlot(id string) {
	if err := h.roots.ReleaseSlot(id); err != nil {
		h.log.Warn("cannot remove a slot's disk yet", "slot", id, "error", err)
	}
}
