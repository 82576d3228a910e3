package direct

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"time"
)

const versionWait = 10 * time.Second

var (
	versionLine = regexp.MustCompile(`^(crun|runc) version (\S+)`)
	// oldCrun matches the releases before the oldest that is tested. Ubuntu 22.04's takes no compiled seccomp filter.
	oldCrun = regexp.MustCompile(`^crun (0\.|1\.[0-7]\b)`)
)

// ociRuntime is crun or runc.
type ociRuntime struct {
	Path string `json:"path"`
	// Title is its name and version.
	Title string `json:"title"`
}

func (r ociRuntime) isCrun() bool { return strings.HasPrefix(r.Title, "crun") }

// runtimeFinder knows the runtime for new sandboxes. It looks again when that has been uninstalled, and now and then
// while the node has none.
type runtimeFinder struct {
	configured string

	mu       sync.Mutex
	found    ociRuntime
	failure  error
	searched time.Time
}

func (f *runtimeFinder) current(ctx context.Context) (ociRuntime, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if _, missing := os.Stat(f.found.Path); missing != nil && (f.failure == nil || time.Since(f.searched) > trialInterval) {
		f.found, f.failure = findRuntime(ctx, f.configured)
		f.searched = time.Now()
	}
	return f.found, f.failure
}

// findRuntime returns the configured program, or else the first of crun and runc that works.
func findRuntime(ctx context.Context, configured string) (ociRuntime, error) {
	if configured != "" {
		found, err := identify(ctx, configured)
		if err != nil {
			err = fmt.Errorf("runners.oci_runtime: %w", err)
		}
		return found, err
	}
	crun, crunErr := identify(ctx, "crun")
	if crunErr == nil {
		return crun, nil
	}
	runc, runcErr := identify(ctx, "runc")
	if runcErr != nil {
		return ociRuntime{}, fmt.Errorf("the node has no OCI runtime: %w; %w", crunErr, runcErr)
	}
	return runc, nil
}

func identify(ctx context.Context, name string) (ociRuntime, error) {
	path, err := exec.LookPath(name)
	if err != nil {
		return ociRuntime{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, versionWait)
	defer cancel()
	ask := exec.CommandContext(ctx, path, "--version")
	ask.WaitDelay = time.Second
	answer, err := ask.Output()
	if err != nil {
		return ociRuntime{}, fmt.Errorf("%s --version: %w", path, err)
	}
	version := versionLine.FindSubmatch(answer)
	if version == nil {
		return ociRuntime{}, fmt.Errorf("%s is neither crun nor runc", path)
	}
	found := ociRuntime{Path: path, Title: fmt.Sprintf("%s %s", version[1], version[2])}
	if oldCrun.MatchString(found.Title) {
		return ociRuntime{}, fmt.Errorf("%s is %s, and the driver needs 1.8 or later", path, found.Title)
	}
	return found, nil
}
