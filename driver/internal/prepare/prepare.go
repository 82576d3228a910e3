// Package prepare does all that must precede the creation of a task's container: its translation, its image, its
// network and the files that it mounts.
package prepare

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/hashicorp/go-hclog"

	"nereus/driver/internal/allocdir"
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
		Images:  image.NewStore(client, cfg, log),
		Network: runners,
		node:    spec.Node{Config: cfg, Cores: runtime.NumCPU(), RunnerNetwork: runners.Name()},
	}
}

// Close releases what no running container needs.
func (p *Preparer) Close(ctx context.Context) { p.Network.Close(ctx) }

// Prepare returns what to create. It may take as long as a pull, and reports progress in a few lines for users.
// engine.Retryable says whether an error may go away. For a slot's later runners it calls no engine.
func (p *Preparer) Prepare(ctx context.Context, task spec.Task, at spec.Placement, progress func(string)) (spec.Container, error) {
	node, networked := p.node, task.Config.Runner != nil && task.Config.Runner.Network
	if networked {
		var err error
		if node.Resolvers, err = p.Network.Ensure(ctx, at.Supervisor); err != nil {
			return spec.Container{}, err
		}
	}
	if task.Config.Runner == nil {
		node.DNS = network.NodeDNS()
	}
	container, err := spec.Build(task, at, node)
	if err == nil {
		err = prepareFiles(task.AllocDir, &container, at)
	}
	if err != nil {
		return spec.Container{}, err
	}
	if at.ImageID != "" {
		return container, nil
	}
	request := image.Request{
		Name: task.Config.Image, Policy: image.PolicyOf(task.Config), Timeout: task.Config.ImagePullTimeout,
		Auth: task.Config.Auth, AuthSoftFail: task.Config.AuthSoftFail,
	}
	if task.Config.Load != "" {
		request.OpenArchive = func() (*os.File, error) {
			return task.AllocDir.OpenInput(filepath.Join(task.Dir(), "local", task.Config.Load))
		}
	}
	found, err := p.Images.Ensure(ctx, request, progress)
	if task.Config.Runner != nil {
		container.Image = found.ID // the tag may move before the container is created
	}
	return container, err
}

func prepareFiles(dir allocdir.Dir, container *spec.Container, at spec.Placement) (err error) {
	for _, file := range container.Files {
		switch {
		case at.FilesDir != "":
			err = writePublic(file.Path, []byte(file.Content))
		case at.ImageID == "" || !hasContent(dir, file): // the slot's last runner had it too, read-only
			err = dir.Replace(file.Path, file.Content)
		}
		if err != nil {
			return engine.MarkRetryable(err)
		}
	}
	for _, file := range container.SharedFiles {
		if err := addMissingLines(dir, file); err != nil {
			return engine.MarkRetryable(err)
		}
	}
	container.Security.Options, err = inlineSeccomp(dir, container.Security.Options)
	return err
}

// sharing keeps a group's tasks, which start at once, from each adding the same lines.
var sharing sync.Mutex

// addMissingLines changes the file in place, since running tasks have it mounted.
func addMissingLines(dir allocdir.Dir, wanted spec.File) error {
	sharing.Lock()
	defer sharing.Unlock()
	file, err := dir.OpenFile(wanted.Path, os.O_RDWR|os.O_CREATE|os.O_APPEND)
	if err != nil {
		return err
	}
	defer file.Close()
	const most = 1 << 20 // a task can make it any size
	content, err := io.ReadAll(io.LimitReader(file, most))
	if err != nil {
		return err
	}
	var missing string
	for line := range strings.Lines(wanted.Content) {
		if !strings.Contains("\n"+string(content)+"\n", "\n"+line) {
			missing += line
		}
	}
	if missing != "" && len(content) > 0 && !bytes.HasSuffix(content, []byte("\n")) {
		missing = "\n" + missing
	}
	_, err = file.WriteString(missing)
	return errors.Join(err, file.Chmod(0o644))
}

// writePublic writes a file that everyone may read, whatever the agent's umask.
func writePublic(path string, content []byte) error {
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, content, 0o600), os.Chmod(path, 0o644))
}

func hasContent(dir allocdir.Dir, wanted spec.File) bool {
	file, err := dir.OpenFile(wanted.Path, os.O_RDONLY)
	if err != nil {
		return false
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, int64(len(wanted.Content))+1))
	return err == nil && string(content) == wanted.Content
}

// CheckMounts refuses a source that a task has made a link to the host's files, or to the folder of logs. Docker follows
// links when it starts the container, so call it just before that.
func CheckMounts(dir allocdir.Dir, mounts []spec.AllocMount) error {
	for _, mount := range mounts {
		resolved, err := dir.Resolve(mount.Source)
		if err != nil {
			return fmt.Errorf("the source of the mount at %s must stay inside the allocation's folder: %w", mount.Target, err)
		}
		inEffect := spec.AllocMount{Source: resolved, ReadOnly: mount.ReadOnly}
		if resolved != mount.Source && inEffect.ExposesLogs(dir) {
			return fmt.Errorf("the source of the mount at %s is a link that would make the folder of logs writable", mount.Target)
		}
	}
	return nil
}

func readProfile(dir allocdir.Dir, path string) ([]byte, error) {
	if !dir.Contains(path) {
		return os.ReadFile(path)
	}
	file, err := dir.OpenInput(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(file)
}

// inlineSeccomp puts a profile in the place of its path, as Docker's command line does.
func inlineSeccomp(dir allocdir.Dir, options []string) ([]string, error) {
	options = slices.Clone(options)
	for i, option := range options {
		path, ok := strings.CutPrefix(option, "seccomp=")
		if !ok {
			path, ok = strings.CutPrefix(option, "seccomp:")
		}
		if !ok || path == "unconfined" || path == "builtin" {
			continue
		}
		content, err := readProfile(dir, path)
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
