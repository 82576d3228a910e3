package process

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"nereus/driver/supervisor/internal/procfs"
	"nereus/shared/slack"
	"nereus/shared/wire"
)

// tinyMemory is too little for a cgroup to show of a program that ends at once, since the kernel charges pages in batches.
const tinyMemory = 512 << 10

// RunAlone runs the one program of an isolated step, in a process that has no Launcher. It returns once the program has
// ended and all its descendants have been killed. The driver measures its CPU time, and any memory above tinyMemory.
//
// The driver must first put the program into a cgroup, and the seccomp filter refuses the call that would fork it there. So
// it starts as a traced process, which the kernel stops before its first instruction, and runs once held has returned.
func RunAlone(ctx context.Context, program Program, timeLimit time.Duration, held func() error) (result Result, err error) {
	runtime.LockOSThread() // only the thread that has forked it can let it go
	defer runtime.UnlockOSThread()
	defer killAndReapAll()
	var started leader
	program.Traced = true
	slack.WithDefault(func() { started, err = spawn(procfs.OpenSelf(), program, false) })
	if err != nil {
		return result, err
	}
	if _, _, err := waitFor(started.PID, unix.WSTOPPED|unix.WEXITED); err != nil {
		return result, fmt.Errorf("start %s: %w", program.Path, err)
	}
	if err := held(); err != nil {
		return result, err
	}
	began := time.Now()
	if err := unix.PtraceDetach(started.PID); err != nil {
		return result, fmt.Errorf("start %s: %w", program.Path, err)
	}
	if timeLimit > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeLimit)
		defer cancel()
	}
	spare := context.AfterFunc(ctx, killAll)
	var ended exit
	for ended.PID != started.PID && err == nil {
		ended, err = nextExit(0, func(int) bool { return false })
	}
	result = Result{ExitCode: ended.ExitCode, Signal: ended.Signal, Usage: wire.Usage{Wall: time.Since(began), PeakMemory: min(ended.Faulted, tinyMemory)}}
	if killed := !spare() && ended.Signal == int(unix.SIGKILL); killed && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		result.Kill = wire.KilledAtTimeLimit
	} else if killed {
		result.Kill = wire.KilledOnRequest
	}
	return result, err
}

// killAll kills all processes but PID 1. No fork can outrun that.
func killAll() { _ = unix.Kill(-1, unix.SIGKILL) }

func killAndReapAll() {
	killAll()
	for err := error(nil); err == nil; {
		_, _, err = waitFor(anyChild, unix.WEXITED)
	}
}
