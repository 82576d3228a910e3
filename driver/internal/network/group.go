package network

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"nereus/driver/internal/engine"
	"nereus/driver/internal/payload"
	"nereus/shared/retry"
)

const (
	allocLabel    = "nereus.network-of"
	nodeLabel     = "nereus.network-on"
	sweepInterval = 10 * time.Minute
	// enginePatience covers a restart of Docker.
	enginePatience = 2 * time.Minute
)

var enginePoll = retry.Policy{First: 100 * time.Millisecond, Longest: time.Second}

// Groups makes the network namespaces that the tasks of an allocation share. Docker can join only those of its own
// containers, so each is held by a container that does nothing; Nomad wires it up.
type Groups struct {
	Engine *engine.Client
	Log    hclog.Logger
	// Supervisor returns the host path of the supervisor's file.
	Supervisor func() (string, error)
	// DriverID tells this node's containers from those of others on the same engine.
	DriverID func() (string, error)

	swept atomic.Int64 // the time of the last sweep, in Unix seconds
}

// Create returns the container that holds an allocation's namespace, and whether it is new. A restarted agent asks again for
// those of running tasks, and stops the tasks on any error. So this waits for an engine that is restarting too.
func (g *Groups) Create(ctx context.Context, allocID, hostname string) (holder engine.Container, created bool, err error) {
	supervisor, err := g.Supervisor()
	if err != nil {
		return holder, false, err
	}
	node, err := g.DriverID()
	if err != nil {
		return holder, false, err
	}
	spec := engine.Spec{
		Name: holderName(allocID), Labels: map[string]string{allocLabel: allocID, nodeLabel: node},
		Network: engine.Network{Mode: "none", Hostname: hostname},
	}
	patience, cancel := context.WithTimeout(ctx, enginePatience)
	defer cancel()
	isAway := func(err error) bool { return errors.Is(err, engine.ErrUnavailable) }
	announce := sync.OnceFunc(func() { g.Log.Warn("a group's network waits for Docker", "alloc_id", allocID) })
	err = enginePoll.Do(patience, isAway, func() (err error) {
		var started bool
		holder, started, err = g.ensure(ctx, supervisor, spec)
		if created = created || started; isAway(err) {
			announce()
		}
		return err
	})
	return holder, created, err
}

func (g *Groups) ensure(ctx context.Context, supervisor string, spec engine.Spec) (engine.Container, bool, error) {
	info, err := g.Engine.Info(ctx)
	if err == nil {
		supervisor, err = payload.OwnedBy(info.Root.UID, supervisor)
	}
	if err != nil {
		return engine.Container{}, false, err
	}
	return ensureHolder(ctx, g.Engine, supervisor, spec)
}

// Destroy removes an allocation's namespace, if it has one.
func (g *Groups) Destroy(ctx context.Context, allocID string) error {
	return g.Engine.Remove(ctx, holderName(allocID))
}

// Sweep removes the namespaces that Nomad has forgotten: those of allocations with no folder in allocRoot. It does
// nothing if it has run lately.
func (g *Groups) Sweep(ctx context.Context, allocRoot string) error {
	last, now := g.swept.Load(), time.Now()
	if now.Sub(time.Unix(last, 0)) < sweepInterval || !g.swept.CompareAndSwap(last, now.Unix()) {
		return nil
	}
	node, err := g.DriverID()
	if err != nil {
		return err
	}
	holders, err := g.Engine.List(ctx, nodeLabel, node)
	for _, holder := range holders {
		if _, missing := os.Stat(filepath.Join(allocRoot, holder.Labels[allocLabel])); errors.Is(missing, os.ErrNotExist) {
			err = errors.Join(err, g.Engine.Remove(ctx, holder.ID))
		}
	}
	return err
}
