package direct

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"nereus/driver/internal/engine"
	"nereus/driver/internal/process"
)

const versionWait = 10 * time.Second

var versionLine = regexp.MustCompile(`^(crun|runc) version (\S+)`)

// ociRuntime is crun or runc.
type ociRuntime struct {
	Path string `json:"path"`
	// Title is its name and version.
	Title string `json:"title"`
}

func (r ociRuntime) isCrun() bool { return strings.HasPrefix(r.Title, "crun") }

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
	return ociRuntime{Path: path, Title: fmt.Sprintf("%s %s", version[1], version[2])}, nil
}

// call is one run of the runtime, which starts a process in a sandbox and then exits.
type call struct {
	runtime ociRuntime
	// verb is "run" or "exec".
	verb    string
	options []string
	// dir takes the runtime's log and the id of the process.
	dir string
	// stdio goes to that process. Without it, it gets /dev/null.
	stdio [3]*os.File
	// mounts are detached ones, by the folder at which the runtime is to find them.
	mounts map[string]*os.File
}

// callRuntime returns the process that the call has started.
func (c *container) callRuntime(ctx context.Context, what call) (*process.Process, error) {
	logPath, pidPath := filepath.Join(what.dir, logFile), filepath.Join(what.dir, pidFile)
	args := slices.Concat([]string{
		what.runtime.Path, "--root", c.host.bundles.stateRoot(), "--log", logPath, "--log-format", "json",
		what.verb, "--detach", "--pid-file", pidPath,
	}, what.options, []string{c.config.ID})

	began := time.Now()
	runtime, err := c.host.launcher.launch(args, what, c.bundle, c.group)
	if err != nil {
		return nil, engine.MarkRetryable(fmt.Errorf("start %s: %w", what.runtime.Path, err))
	}
	ctx, cancel := context.WithTimeout(ctx, c.host.timeout)
	defer cancel()
	select {
	case <-runtime.Exited():
	case <-ctx.Done():
		runtime.Release() // the sandbox's removal ends it
		return nil, fmt.Errorf("%s %w: %w", what.runtime.Title, errStuck, ctx.Err())
	}
	if code := runtime.Exit().Code; code != 0 {
		return nil, engine.MarkRetryable(fmt.Errorf("%s: %s", what.runtime.Title, failureIn(logPath, code)))
	}
	pid, err := readPid(pidPath)
	if err != nil {
		return nil, fmt.Errorf("%s names no process: %w", what.runtime.Title, err)
	}
	return process.Descendant(pid, began)
}

var errStuck = errors.New("did not finish")

func readPid(path string) (int, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(string(bytes.TrimSpace(text)))
}

// failureIn returns the last error in a runtime's log.
func failureIn(path string, code int) string {
	text, _ := os.ReadFile(path) // it has none if it was killed
	failure := fmt.Sprintf("it exited with code %d", code)
	for line := range bytes.Lines(text) {
		var entry struct{ Level, Msg string }
		if json.Unmarshal(line, &entry) == nil && (entry.Level == "error" || entry.Level == "fatal") {
			failure = entry.Msg
		}
	}
	return failure
}
