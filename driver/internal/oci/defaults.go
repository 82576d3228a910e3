package oci

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"nereus/driver/internal/cgroup"
	"nereus/driver/internal/engine"
	"nereus/driver/internal/payload"
	"nereus/shared/retry"
)

const (
	pauseWait = 30 * time.Second
	pausePoll = 5 * time.Millisecond
)

// rlimitNames are the kernel's resource limits, as an OCI configuration calls them.
var rlimitNames = [...]string{
	unix.RLIMIT_AS: "AS", unix.RLIMIT_CORE: "CORE", unix.RLIMIT_CPU: "CPU", unix.RLIMIT_DATA: "DATA",
	unix.RLIMIT_FSIZE: "FSIZE", unix.RLIMIT_LOCKS: "LOCKS", unix.RLIMIT_MEMLOCK: "MEMLOCK", unix.RLIMIT_MSGQUEUE: "MSGQUEUE",
	unix.RLIMIT_NICE: "NICE", unix.RLIMIT_NOFILE: "NOFILE", unix.RLIMIT_NPROC: "NPROC", unix.RLIMIT_RSS: "RSS",
	unix.RLIMIT_RTPRIO: "RTPRIO", unix.RLIMIT_RTTIME: "RTTIME", unix.RLIMIT_SIGPENDING: "SIGPENDING", unix.RLIMIT_STACK: "STACK",
}

// Defaults are what the engine gives every container of one image.
type Defaults struct {
	engine.Defaults
	// Rlimits has every limit: the engine's default-ulimits, and for the rest what its containers inherit from it.
	Rlimits []specs.POSIXRlimit
	// CgroupV1 has a setting for swappiness, and may lack the limit on swap.
	CgroupV1, NoSwapLimit bool
}

// Observe reads the defaults from a running container of the image. That container must run payload.PauseCommand under
// runc, and have no variables, working folder or resource limits of its own.
func Observe(ctx context.Context, holder engine.Container) (Defaults, error) {
	if len(holder.Defaults.MaskedPaths) == 0 || len(holder.Defaults.ReadonlyPaths) == 0 {
		return Defaults{}, errors.New("learn Docker's defaults: it names no masked or read-only paths")
	}
	if err := awaitPause(ctx, holder.Pid); err != nil {
		return Defaults{}, engine.MarkRetryable(fmt.Errorf("learn Docker's defaults: %w", err))
	}
	defaults := Defaults{Defaults: holder.Defaults, CgroupV1: hasV1MemoryFile("memory.swappiness")}
	defaults.NoSwapLimit = defaults.CgroupV1 && !hasV1MemoryFile("memory.memsw.limit_in_bytes")
	for resource, name := range rlimitNames {
		var limit unix.Rlimit
		if err := unix.Prlimit(holder.Pid, resource, nil, &limit); err != nil {
			return Defaults{}, engine.MarkRetryable(fmt.Errorf("learn Docker's limit %s: %w", name, err))
		}
		defaults.Rlimits = append(defaults.Rlimits, rlimit(name, limit.Cur, limit.Max))
	}
	return defaults, nil
}

func hasV1MemoryFile(name string) bool {
	_, err := os.Stat(filepath.Join(cgroup.Mount, "memory", name))
	return err == nil
}

func awaitPause(ctx context.Context, pid int) error {
	ctx, cancel := context.WithTimeout(ctx, pauseWait)
	defer cancel()
	starting := fmt.Errorf("process %d is not the container's that was started", pid)
	isStarting := func(err error) bool { return errors.Is(err, starting) }
	return retry.Policy{First: pausePoll, Longest: pausePoll}.Do(ctx, isStarting, func() error {
		name, err := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid))
		if err == nil && strings.TrimSpace(string(name)) != payload.PausedName {
			return starting
		}
		return err
	})
}

// Unmatched returns which part of the engine's confinement Translate cannot give a runner, if there is one.
func Unmatched(info engine.Info) error {
	builtIn := func(option string) bool {
		return option == "name=seccomp,profile=default" || option == "name=seccomp,profile=builtin"
	}
	switch {
	case info.Uses("userns"):
		return errors.New("the engine remaps users (userns-remap)")
	case info.Uses("rootless"):
		return errors.New("the engine is rootless")
	case info.Uses("selinux"): // two containers must never have the same categories, and only Docker knows which are taken
		return errors.New("the engine gives each container SELinux labels of its own")
	case !slices.ContainsFunc(info.SecurityOptions, builtIn):
		return errors.New("the engine does not use its built-in seccomp profile")
	}
	return nil
}
