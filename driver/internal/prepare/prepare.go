// Package prepare does all that must precede the creation of a task's container: its translation, its image, its
// network and the files that it mounts.
package prepare

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/hashicorp/go-hclog"

	"nereus/driver/internal/config"
	"nereus/driver/internal/engine"
	"nereus/driver/internal/image"
	"nereus/driver/internal/network"
	"nereus/driver/internal/spec"
)

// Preparer prepares the containers of one node.
type Preparer struct {
	Images  *image.Store
	Network *network.Runners
	node    spec.Node
}

// New returns the preparer of the driver with that id. Close it.
func New(ctx context.Context, client *engine.Client, cfg config.Plugin, driverID string, log hclog.Logger) *Preparer {
	runners := network.NewRunners(ctx, client, cfg.Runners, driverID, log)
	return &Preparer{
		Images:  image.NewStore(client, cfg),
		Network: runners,
		node:    spec.Node{Config: cfg, Cores: runtime.NumCPU(), RunnerNetwork: runners.Name()},
	}
}

// Close releases what no running container needs.
func (p *Preparer) Close(ctx context.Context) { p.Network.Close(ctx) }

// Prepare returns what to create, and the image that it is of. It may take as long as a pull, and tells progress in a
// few lines for users. engine.Retryable tells a passing error from a lasting one.
func (p *Preparer) Prepare(ctx context.Context, task spec.Task, at spec.Placement, progress func(string)) (engine.Spec, engine.Image, error) {
	node, networked := p.node, task.Config.Runner != nil && task.Config.Runner.Network
	if networked {
		node.Resolvers = p.Network.Resolvers()
	}
	container, err := spec.Build(task, at, node)
	if err == nil {
		err = prepareFiles(task, &container)
	}
	if err == nil && networked {
		err = p.Network.Ensure(ctx)
	}
	if err != nil {
		return engine.Spec{}, engine.Image{}, err
	}
	found, err := p.Images.Ensure(ctx, image.Request{
		Name: task.Config.Image, Policy: image.PolicyOf(task.Config), Auth: task.Config.Auth,
		Timeout: task.Config.ImagePullTimeout, ArchiveRoot: filepath.Join(task.Dir(), "local"), Archive: task.Config.Load,
	}, progress)
	if task.Config.Runner != nil {
		container.Image = found.ID // the tag may move before the container is created
	}
	return container.Spec, found, err
}

func prepareFiles(task spec.Task, container *spec.Container) (err error) {
	for _, source := range container.Confined {
		if err := checkConfined(task.AllocDir, source); err != nil {
			return err
		}
	}
	for _, file := range container.Files {
		if err := writeFile(task.AllocDir, file); err != nil {
			return engine.Passing(err)
		}
	}
	container.Security.Options, err = inlineSeccomp(container.Security.Options)
	return err
}

// checkConfined refuses a source that a task has made a symbolic link to the host's files.
func checkConfined(allocDir, source string) error {
	return inAllocation(allocDir, source, func(root *os.Root, name string) error {
		if _, err := root.Stat(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("volumes: a mount's source must stay inside the allocation's folder: %w", err)
		}
		return nil
	})
}

// writeFile replaces whatever is there, since a task that mounts its own folder may have put anything in its place.
func writeFile(allocDir string, file spec.File) error {
	return inAllocation(allocDir, file.Path, func(root *os.Root, name string) error {
		if err := root.RemoveAll(name); err != nil {
			return err
		}
		const mode = 0o644 // whatever the agent's umask
		return errors.Join(root.WriteFile(name, []byte(file.Content), mode), root.Chmod(name, mode))
	})
}

func inAllocation(allocDir, path string, do func(root *os.Root, name string) error) error {
	name, err := filepath.Rel(allocDir, path)
	if err != nil {
		return err
	}
	root, err := os.OpenRoot(allocDir)
	if err != nil {
		return err
	}
	defer root.Close()
	return do(root, name)
}

// inlineSeccomp puts a profile in the place of its path, as Docker's command line does.
func inlineSeccomp(options []string) ([]string, error) {
	options = slices.Clone(options)
	for i, option := range options {
		path, ok := strings.CutPrefix(option, "seccomp=")
		if !ok {
			path, ok = strings.CutPrefix(option, "seccomp:")
		}
		if !ok || path == "unconfined" || path == "builtin" {
			continue
		}
		content, err := os.ReadFile(path)
		if err != nil {
			return nil, fmt.Errorf("security_opt: %w", err)
		}
		var profile bytes.Buffer
		if json.Compact(&profile, content) != nil {
			return nil, fmt.Errorf("security_opt: the seccomp profile %s is not JSON", path)
		}
		options[i] = "seccomp=" + profile.String()
	}
	return options, nil
}
