package direct

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"nereus/driver/internal/engine"
	"nereus/driver/internal/network"
	"nereus/driver/internal/process"
	"nereus/driver/internal/sandbox"
	"nereus/driver/internal/spec"
	"nereus/shared/retry"
)

// holderSearch paces the questions about a network's holder while Docker is away.
var holderSearch = retry.Policy{First: 250 * time.Millisecond, Longest: 10 * time.Second}

// connect gives the runner its network. It returns the namespace to join, and a detached mount for networkDir: the
// network's files are on the slot's disk, which the runtime does not see otherwise.
func (c *container) connect(ctx context.Context, runner *spec.Container, supervisor string) (namespace string, files *os.File, err error) {
	if err := c.host.networks.Acquire(ctx, 1); err != nil {
		return "", nil, err
	}
	defer c.host.networks.Release(1)
	dir := c.root.FilesDir()
	if namespace, err = c.host.docker.Preparer().Connect(ctx, c.config.ID, runner, supervisor, dir); err != nil {
		return "", nil, err
	}
	if _, err := c.inspectNetwork(ctx); err != nil {
		return "", nil, engine.MarkRetryable(err)
	}
	for i, mount := range runner.Mounts {
		if filepath.Dir(mount.Source) == dir {
			runner.Mounts[i].Source = filepath.Join(c.bundle.path(networkDir), filepath.Base(mount.Source))
		}
	}
	files, err = cloneMount(dir)
	return namespace, files, err
}

// inspectNetwork asks Docker about the container that holds the network, and ends the sandbox if that has ended.
func (c *container) inspectNetwork(ctx context.Context) (engine.Container, error) {
	runners, asked := c.host.docker.Preparer().Network, time.Now()
	holder, err := runners.Holder(ctx, c.config.ID)
	if errors.Is(err, network.ErrHolderEnded) {
		c.endFor(err)
	}
	if err == nil {
		defect := runners.Check(holder)
		c.mu.Lock()
		c.connected, c.defect = asked, defect
		c.mu.Unlock()
	}
	return holder, err
}

// watchNetwork ends the sandbox as soon as the network's holder exits, whether Docker can tell of that or not.
func (c *container) watchNetwork() {
	ctx, cancel := context.WithCancel(c.host.ctx)
	defer cancel()
	go func() { _ = c.Wait(ctx); cancel() }()
	var holder *process.Process
	cannotTell := func(err error) bool { return !errors.Is(err, network.ErrHolderEnded) }
	err := holderSearch.Do(ctx, cannotTell, func() error {
		found, err := c.inspectNetwork(ctx)
		if err == nil {
			holder, err = process.Open(found.Pid, func() bool { return c.sharesNetworkWith(found.Pid) })
		}
		return err
	})
	if err != nil {
		return
	}
	defer holder.Release()
	select {
	case <-holder.Exited():
		c.endFor(network.ErrHolderEnded)
	case <-ctx.Done():
	}
}

func (c *container) sharesNetworkWith(pid int) bool {
	namespaceOf := func(pid int) string {
		name, _ := os.Readlink(fmt.Sprintf("/proc/%d/ns/net", pid)) // it has none after its exit
		return name
	}
	own := namespaceOf(c.firstProcess().ID())
	return own != "" && own == namespaceOf(pid)
}

func (c *container) Address(ctx context.Context) (string, error) {
	if !c.config.Networked || c.State() != sandbox.Running {
		return "", nil
	}
	holder, err := c.inspectNetwork(ctx)
	return holder.Address, err
}
