package prepare

import (
	"context"
	"fmt"
	"os"
	"path"
	"path/filepath"

	"nereus/driver/internal/engine"
	"nereus/driver/internal/spec"
)

// Connect gives a prepared runner that Docker will not run its place in the runners' network, and returns the path of
// the namespace to join. Network.Detach undoes it.
//
// The runner mounts copies of the files that Docker writes for a network. It may change them, as under Docker, so dir
// must count toward its disk limit.
func (p *Preparer) Connect(ctx context.Context, sandboxID string, runner *spec.Container, supervisor, dir string) (string, error) {
	holder, err := p.Network.Attach(ctx, sandboxID, runner.Spec, supervisor)
	if err != nil {
		return "", err
	}
	process := fmt.Sprint("/proc/", holder.Pid)
	for _, target := range []string{"/etc/resolv.conf", "/etc/hostname", "/etc/hosts"} {
		source := filepath.Join(dir, path.Base(target))
		content, err := os.ReadFile(filepath.Join(process, "root", target))
		if err == nil {
			err = writePublic(source, content)
		}
		if err != nil {
			return "", engine.MarkRetryable(fmt.Errorf("runner.network: copy %s: %w", target, err))
		}
		runner.Mounts = append(runner.Mounts, engine.Mount{Type: "bind", Source: source, Target: target})
	}
	return filepath.Join(process, "ns/net"), nil
}
