package direct

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"nereus/driver/internal/engine"
	"nereus/driver/internal/process"
)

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
