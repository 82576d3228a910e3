package network

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"nereus/driver/internal/config"
	"nereus/driver/internal/engine"
	"nereus/driver/internal/payload"
)

const (
	// pauseImage has no files. The supervisor is mounted into it, so no registry is needed.
	pauseImage    = "nereus-pause:1"
	allocLabel    = "nereus.network-of"
	nodeLabel     = "nereus.network-on"
	sweepInterval = 10 * time.Minute
)

// Groups makes the network namespaces that the tasks of an allocation share. Docker can join only those of its own
// containers, so each is held by a container that does nothing; Nomad wires it up.
type Groups struct {
	Engine *engine.Client
	// Supervisor returns the host path of the supervisor's file.
	Supervisor func() (string, error)
	// DriverID tells this node's containers from those of others on the same engine.
	DriverID func() (string, error)

	importing sync.Mutex
	swept     atomic.Int64 // the time of the last sweep, in Unix seconds
}

// Create returns the container that holds an allocation's namespace, and whether it is new.
func (g *Groups) Create(ctx context.Context, allocID, hostname string) (holder engine.Container, created bool, err error) {
	name := holderName(allocID)
	holder, err = g.Engine.Inspect(ctx, name)
	switch {
	case err == nil && holder.Running:
		return holder, false, nil
	case err == nil: // its namespace went with a restart of the engine or the node
		err = g.Engine.Remove(ctx, name)
	case errors.Is(err, engine.ErrNotFound):
		err = nil
	}
	if err == nil {
		err = g.start(ctx, allocID, hostname)
	}
	if err != nil {
		return engine.Container{}, false, err
	}
	holder, err = g.Engine.Inspect(ctx, name)
	return holder, true, err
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

// holderName avoids the form of a UUID, by which Nomad's Docker driver recognises its own containers.
func holderName(allocID string) string { return "nereus_net_" + strings.ReplaceAll(allocID, "-", "") }

func (g *Groups) start(ctx context.Context, allocID, hostname string) error {
	supervisor, err := g.Supervisor()
	if err != nil {
		return err
	}
	node, err := g.DriverID()
	if err != nil {
		return err
	}
	if err := g.ensureImage(ctx); err != nil {
		return err
	}
	id, err := g.Engine.Create(ctx, engine.Spec{
		Name: holderName(allocID), Image: pauseImage, Labels: map[string]string{allocLabel: allocID, nodeLabel: node},
		Entrypoint: payload.PauseCommand(), User: payload.User,
		Mounts:   []engine.Mount{{Type: "bind", Source: supervisor, Target: payload.BinaryPath, ReadOnly: true}},
		Network:  engine.Network{Mode: "none", Hostname: hostname},
		Security: engine.Security{CapDrop: []string{config.AllCaps}, Options: []string{"no-new-privileges"}},
	})
	if err != nil {
		return err
	}
	if err := g.Engine.Start(ctx, id); err != nil {
		return errors.Join(err, g.Engine.Remove(context.WithoutCancel(ctx), id))
	}
	return nil
}

func (g *Groups) ensureImage(ctx context.Context) error {
	g.importing.Lock()
	defer g.importing.Unlock()
	if _, err := g.Engine.Image(ctx, pauseImage); !errors.Is(err, engine.ErrNotFound) {
		return err
	}
	emptyArchive := make([]byte, 1024)
	return g.Engine.Import(ctx, pauseImage, bytes.NewReader(emptyArchive))
}
