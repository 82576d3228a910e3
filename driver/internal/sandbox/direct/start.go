package direct

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"

	"nereus/driver/internal/engine"
	"nereus/driver/internal/oci"
	"nereus/driver/internal/process"
	"nereus/driver/internal/sandbox"
	"nereus/driver/internal/spec"
)

// earlierRuntimeWait is how long a runtime that outlived its driver may still take. It needs a hundredth of that.
const earlierRuntimeWait = 5 * time.Second

func (c *container) Start(ctx context.Context, request sandbox.Request) (sandbox.Started, error) {
	stored, err := c.start(ctx, request)
	if err == nil {
		err = c.group.Weigh(request.Task.Resources.CPUShares)
	}
	if err != nil {
		failure := sandbox.AsStartError(err)
		// Only a network's removal needs Docker.
		failure.Stalled = failure.Stalled && c.config.Networked
		failure.NodeFault = failure.NodeFault || errors.Is(err, errStuck)
		return sandbox.Started{}, failure
	}
	return sandbox.Started{ContainerID: c.config.ID, ImageID: stored.ImageID, Time: time.Now(), Ports: stored.Ports}, nil
}

func (c *container) start(ctx context.Context, request sandbox.Request) (record, error) {
	if c.bundle.exists() {
		if stored, done := c.carryOn(ctx); done {
			return stored, nil
		}
		if err := c.host.newContainer(c.config).Remove(ctx); err != nil {
			return record{}, engine.MarkRetryable(fmt.Errorf("remove what an earlier start has left: %w", err))
		}
	}
	info, err := c.host.docker.Info(ctx)
	if err != nil {
		return record{}, err
	}
	runtime, err := c.host.runtimeUnder(info, request.Task.Config.Runtime)
	if err != nil { // the next slot will get Docker
		return record{}, engine.MarkRetryable(fmt.Errorf("the node cannot run a direct sandbox: %w", err))
	}
	if err := os.Mkdir(c.bundle.dir, 0o700); err != nil {
		return record{}, err
	}
	runner, err := c.host.docker.Preparer().Prepare(ctx, request.Task, spec.Placement{
		Runtime: info.Runtime(request.Task.Config.Runtime), ImageID: request.ImageID, FilesDir: c.bundle.dir,
		Supervisor: request.Supervisor, SocketDir: request.SocketDir,
	}, request.Progress)
	if err != nil {
		return record{}, err
	}
	stored := record{
		Version: recordVersion, Slot: c.config.Slot, Runtime: runtime, ImageID: runner.Image, Ports: sandbox.HostPorts(runner.Network.Ports),
	}
	if err := writeJSON(c.bundle.path(recordFile), stored); err != nil {
		return record{}, err
	}
	return stored, c.run(ctx, runtime, runner, request.Supervisor)
}

// carryOn adopts the container if the runtime that an earlier driver called gets as far as running it. Its supervisor may
// have dialled already, and the runner would take that connection for one of a second container's.
func (c *container) carryOn(ctx context.Context) (stored record, done bool) {
	patience, cancel := context.WithTimeout(ctx, earlierRuntimeWait)
	defer cancel()
	_ = leftovers.Do(patience, isBusy, func() error { return busyIf(c.bundle.runtimeAtWork()) }) // Remove ends one that is stuck
	stored, err := c.bundle.record()
	if _, missing := os.Stat(c.bundle.path(pidFile)); err != nil || errors.Is(missing, fs.ErrNotExist) {
		return record{}, false
	}
	c.Adopt(sandbox.Started{})
	c.Refresh(ctx) // for Defect
	return stored, true
}

// run mounts the runner's files and has the runtime start it.
func (c *container) run(ctx context.Context, runtime ociRuntime, runner spec.Container, supervisor string) error {
	overlay, image, err := c.root.Mount(ctx, runner.Image)
	if err != nil {
		return err
	}
	defer overlay.Close()
	at := oci.Placement{Root: c.bundle.path(rootDir), CgroupsPath: c.group.Parent(), Crun: runtime.isCrun()}
	mounts := map[string]*os.File{at.Root: overlay}
	if c.config.Networked {
		var files *os.File
		if at.NetNS, files, err = c.connect(ctx, &runner, supervisor); err != nil {
			return err
		}
		defer files.Close()
		mounts[c.bundle.path(networkDir)] = files
	}
	config, err := oci.Translate(runner.Spec, image.Defaults, at)
	if err != nil {
		return err
	}
	first, err := c.launch(ctx, config, call{runtime: runtime, mounts: mounts})
	if err != nil {
		return err
	}
	c.startMeter()
	c.follow(first)
	return nil
}

// launch has the runtime start the container, and returns its first process.
func (c *container) launch(ctx context.Context, config *specs.Spec, what call) (*process.Process, error) {
	err := writeJSON(c.bundle.path(configFile), config)
	for target := range what.mounts {
		err = errors.Join(err, os.Mkdir(target, 0o700))
	}
	if err != nil {
		return nil, err
	}
	if err := c.host.starts.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer c.host.starts.Release(1)
	what.verb, what.dir = "run", c.bundle.dir
	// A task that is ended meanwhile can only be killed once the runtime has named its process.
	return c.callRuntime(c.host.ctx, what)
}
