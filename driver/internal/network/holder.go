package network

import (
	"context"
	"errors"
	"strings"
	"sync"

	"nereus/driver/internal/config"
	"nereus/driver/internal/engine"
	"nereus/driver/internal/payload"
)

// pauseImage has no files. The supervisor is mounted into it, so no registry is needed.
const pauseImage = "nereus-pause:1"

// importing keeps concurrent starts from importing pauseImage once each.
var importing sync.Mutex

// holderName avoids the form of a UUID, by which Nomad's Docker driver recognises its own containers.
func holderName(id string) string { return "nereus_net_" + strings.ReplaceAll(id, "-", "") }

// ensureHolder returns a running container that does nothing but hold a network namespace, and whether it is new.
// The spec gives its name, labels, runtime and network.
func ensureHolder(ctx context.Context, client *engine.Client, supervisor string, spec engine.Spec) (engine.Container, bool, error) {
	holder, err := client.Inspect(ctx, spec.Name)
	switch {
	case err == nil && holder.Running:
		return holder, false, nil
	case err == nil: // its namespace went with a restart of the engine or the node, or it was never started
		err = client.Remove(ctx, spec.Name)
	case errors.Is(err, engine.ErrNotFound):
		err = nil
	}
	if err == nil {
		err = startHolder(ctx, client, supervisor, spec)
	}
	if err != nil {
		return engine.Container{}, false, err
	}
	holder, err = client.Inspect(ctx, spec.Name)
	return holder, true, err
}

func startHolder(ctx context.Context, client *engine.Client, supervisor string, spec engine.Spec) error {
	if err := ensurePauseImage(ctx, client); err != nil {
		return err
	}
	spec.Image, spec.Entrypoint, spec.User = pauseImage, payload.PauseCommand(), payload.User
	spec.Mounts = []engine.Mount{{Type: "bind", Source: supervisor, Target: payload.BinaryPath, ReadOnly: true}}
	spec.Security = engine.Security{CapDrop: []string{config.AllCaps}, Options: []string{"no-new-privileges"}}
	id, err := client.Create(ctx, spec)
	if err != nil {
		return err
	}
	if err := client.Start(ctx, id); err != nil {
		return errors.Join(err, client.Remove(context.WithoutCancel(ctx), id))
	}
	return nil
}

func ensurePauseImage(ctx context.Context, client *engine.Client) error {
	importing.Lock()
	defer importing.Unlock()
	if _, err := client.Image(ctx, pauseImage); !errors.Is(err, engine.ErrNotFound) {
		return err
	}
	emptyArchive := make([]byte, 1024)
	return client.Import(ctx, pauseImage, emptyArchive)
}
