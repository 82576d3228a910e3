package process

import (
	"errors"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// anyChild stands for the id of whichever child is first.
const anyChild = 0

// exit is the end of one child, with the usage of all the processes that it had waited for.
type exit struct {
	PID              int
	ExitCode, Signal int
	CPU              time.Duration
	PeakMemory       int64 // of the largest single process, mapped files included
	Faulted          int64 // the page faults, in bytes
}

// childEvent is the kernel's siginfo as waitid fills it on a 64-bit machine. Package unix leaves these fields out.
type childEvent struct {
	_, _, code, _  int32
	pid, _, status int32
	_              [100]byte
}

// The values of childEvent.code that matter here.
const childExited, childTrapped, childStopped = 1, 4, 5

func waitFor(child, options int) (event childEvent, usage unix.Rusage, err error) {
	idType := unix.P_PID
	if child == anyChild {
		idType = unix.P_ALL
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Waitid(idType, child, (*unix.Siginfo)(unsafe.Pointer(&event)), options|unix.WALL, &usage)
	}
	return event, usage, err
}

// nextExit returns the next child that has ended, and reaps it unless the options have WNOWAIT. With WNOHANG, the PID
// is 0 if there is none yet. The error is ECHILD if there will be none.
//
// Children that stop meanwhile stay stopped, with two exceptions. Ctrl-Z is undone, since no shell could resume the
// job. And a child for which mustRun is true is continued whatever stopped it.
func nextExit(options int, mustRun func(pid int) bool) (exit, error) {
	for {
		event, usage, err := waitFor(anyChild, options|unix.WEXITED|unix.WSTOPPED)
		pid := int(event.pid)
		if err != nil || pid == 0 {
			return exit{}, err
		}
		if event.code != childStopped && event.code != childTrapped {
			return exitOf(event, usage), nil
		}
		if options&unix.WNOWAIT != 0 {
			_, _, _ = waitFor(pid, unix.WSTOPPED|unix.WNOHANG) // or the same stop would be returned for ever
		}
		if unix.Signal(event.status) == unix.SIGTSTP || mustRun(pid) {
			_ = unix.Kill(-pid, unix.SIGCONT)
		}
	}
}

// reap waits for the end of one child, and removes it from the process table.
func reap(child int) { _, _, _ = waitFor(child, unix.WEXITED) }

func cpuOf(usage unix.Rusage) time.Duration {
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func exitOf(event childEvent, usage unix.Rusage) exit {
	ended := exit{
		PID: int(event.pid), CPU: cpuOf(usage),
		PeakMemory: usage.Maxrss << 10, Faulted: usage.Minflt * int64(os.Getpagesize()),
	}
	if event.code == childExited {
		ended.ExitCode = int(event.status)
	} else {
		ended.Signal = int(event.status)
	}
	return ended
}
