package rootfs

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"nereus/driver/internal/config"
	"nereus/driver/internal/engine"
	"nereus/driver/internal/oci"
	"nereus/driver/internal/payload"
	"nereus/shared/retry"
)

const (
	// holderLabel has the driver's id. An image from `docker commit` passes labels on, so only the name proves a holder.
	holderLabel = "nereus.image-on"
	// sandboxLabel marks the containers of Docker's sandboxes. A holder that inherited it would be swept away as a stray.
	sandboxLabel = "nereus.node"

	holderMemory = 64 << 20
	holderPids   = 64

	// Docker keeps a name taken while it creates or removes that container, as for a driver that was killed.
	conflictWait, conflictPoll = 30 * time.Second, 50 * time.Millisecond
)

// holderPrefix begins the name of each holder. The name has no UUID, by which Nomad's Docker driver knows its containers.
func (s *Store) holderPrefix() string { return "nereus_image_" + s.config.DriverID + "_" }

func (s *Store) holderName(imageID string) string {
	return s.holderPrefix() + strings.TrimPrefix(imageID, "sha256:")
}

// hold makes a slot a user of an image's holder. It calls Docker only if the node has no such holder.
func (s *Store) hold(ctx context.Context, user *slot, imageID string) (*holder, error) {
	if h, err := s.useHolder(user, imageID); h != nil || err != nil {
		return h, err
	}
	if err := s.changingHolders.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer s.changingHolders.Release(1)
	if h, err := s.useHolder(user, imageID); h != nil || err != nil {
		return h, err
	}
	// Docker finishes a call even if its caller gives up, and other slots may wait for the same holder.
	if err := s.provide(context.WithoutCancel(ctx), imageID); err != nil {
		s.reviewSoon()
		return nil, fmt.Errorf("hold the image: %w", err)
	}
	if h, err := s.useHolder(user, imageID); h != nil || err != nil {
		return h, err
	}
	return nil, engine.MarkRetryable(errLayersRemoved)
}

// useHolder returns nil if the image has no usable holder.
func (s *Store) useHolder(user *slot, imageID string) (*holder, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	h := s.holders[imageID]
	if h == nil || !h.usable() {
		return nil, nil
	}
	if user.holder != h {
		link := filepath.Join(user.dir, imageLink)
		if err := errors.Join(os.MkdirAll(user.dir, 0o700), os.RemoveAll(link), os.Symlink(h.dir, link)); err != nil {
			return nil, engine.MarkNodeFault(err)
		}
		s.setHolder(user, h)
	}
	return h, nil
}

// setHolder needs mu.
func (s *Store) setHolder(user *slot, h *holder) {
	if user.holder != nil {
		user.holder.lastUsed = time.Now()
		s.reviewSoon()
	}
	user.holder = h
}

// provide gives an image a usable holder. Like all that follows, it needs changingHolders.
func (s *Store) provide(ctx context.Context, imageID string) error {
	s.mu.Lock()
	known := s.holders[imageID]
	s.mu.Unlock()
	if known != nil && known.check() == nil {
		if _, err := s.keepRunning(ctx, known); known.lost.Err() == nil {
			return err
		}
	}
	id, err := s.create(ctx, imageID)
	if err != nil {
		return err
	}
	h := newHolder(s.path(imagesDir, id), Image{ID: imageID})
	running, err := s.keepRunning(ctx, h)
	if err != nil {
		return err
	}
	h.image.StopSignal = running.StopSignal
	if h.image.Defaults, err = oci.Observe(ctx, running); err != nil {
		return err
	}
	if err := h.save(); err != nil {
		return engine.MarkNodeFault(err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.holders[imageID] = h
	return nil
}

// create creates a holder's container, in the place of any that a lost holder or a killed driver has left.
func (s *Store) create(ctx context.Context, imageID string) (id string, err error) {
	supervisor, err := s.config.Supervisor()
	if err != nil {
		return "", err
	}
	spec := engine.Spec{
		Name: s.holderName(imageID), Image: imageID, Labels: map[string]string{holderLabel: s.config.DriverID, sandboxLabel: ""},
		Entrypoint: payload.PauseCommand(), User: payload.User, NoHealthcheck: true, Runtime: engine.StockRuntime,
		// Docker makes the mount points in the holder's layer, which spares each runner's start from making them.
		Mounts: []engine.Mount{
			{Type: "bind", Source: supervisor, Target: payload.BinaryPath, ReadOnly: true},
			{Type: "tmpfs", Target: payload.SocketDir, ReadOnly: true},
		},
		Network:  engine.Network{Mode: "none", Disabled: true},
		Limits:   engine.Limits{MemoryBytes: holderMemory, Pids: holderPids},
		Security: engine.Security{CapDrop: []string{config.AllCaps}, Options: []string{"no-new-privileges"}, ReadonlyRoot: true},
	}
	patience, cancel := context.WithTimeout(ctx, conflictWait)
	defer cancel()
	taken := func(err error) bool { return errors.Is(err, engine.ErrConflict) }
	err = retry.Policy{First: conflictPoll, Longest: time.Second}.Do(patience, taken, func() (err error) {
		if id, err = s.config.Engine.Create(ctx, spec); taken(err) {
			_ = s.config.Engine.Remove(ctx, spec.Name) // the next attempt shows whether it worked
		}
		return err
	})
	return id, err
}

// keepRunning starts a holder's container unless it runs, and mounts its root. If it is gone, the holder is lost.
func (s *Store) keepRunning(ctx context.Context, h *holder) (engine.Container, error) {
	docker := s.config.Engine
	found, err := docker.Inspect(ctx, h.containerID())
	if err == nil && !found.Running && !found.Removing {
		if err = docker.Start(ctx, found.ID); err == nil {
			found, err = docker.Inspect(ctx, found.ID)
		}
	}
	switch {
	case errors.Is(err, engine.ErrNotFound) || found.Removing:
		h.lose()
		return found, engine.MarkRetryable(errLayersRemoved)
	case err != nil:
		return found, err
	case !found.Running:
		return found, engine.MarkRetryable(fmt.Errorf("the image's holder exited with code %d", found.ExitCode))
	}
	if err := h.mountRoot(found.Pid); err != nil {
		if errors.Is(err, errRootHidden) {
			s.setHiddenLayers(err)
		}
		return found, engine.MarkNodeFault(err)
	}
	return found, nil
}

func (s *Store) setHiddenLayers(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hiddenLayers = err
}
