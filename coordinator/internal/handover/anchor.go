package handover

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// anchor is the part of the first process that outlives its own service. All successors are its children. It passes
// signals on to them, and ends when the one that serves does.
type anchor struct {
	// lifeline brings the id of each process that takes over. The successors die when it closes.
	lifeline *os.File
	outcome  chan error // nil until start

	serving  int
	children []int // those that have taken over at some time, and have not ended
	// ending is how the serving one has ended, once it has.
	ending *syscall.WaitStatus
}

func (a *anchor) start(stop context.Context, hangups <-chan os.Signal) context.Context {
	needed, cancel := context.WithCancel(stop)
	a.outcome = make(chan error, 1)
	go func() {
		defer cancel()
		a.outcome <- a.watch(stop, hangups)
	}()
	return needed
}

func (a *anchor) wait() error {
	if a.outcome == nil {
		return nil
	}
	debug.FreeOSMemory()
	return <-a.outcome
}

func (a *anchor) watch(stop context.Context, hangups <-chan os.Signal) error {
	exits := make(chan os.Signal, 1)
	signal.Notify(exits, syscall.SIGCHLD)
	defer signal.Stop(exits)
	stopped, reload := stop.Done(), false
	for a.refresh(); len(a.children) > 0; a.refresh() {
		if stop.Err() != nil || !slices.Contains(a.children, a.serving) {
			for _, pid := range a.children {
				_ = syscall.Kill(pid, syscall.SIGTERM)
			}
		} else if reload {
			_ = syscall.Kill(a.serving, syscall.SIGHUP)
		}
		reload = false
		select {
		case <-hangups:
			reload = true
		case <-exits:
		case <-stopped:
			stopped = nil
		}
	}
	switch {
	case a.ending == nil:
		return fmt.Errorf("process %d has ended as it took over", a.serving)
	case a.ending.Signaled():
		return fmt.Errorf("process %d, which had taken over, was ended by a signal: %s", a.serving, a.ending.Signal())
	case a.ending.ExitStatus() != 0 || stop.Err() == nil:
		return fmt.Errorf("process %d, which had taken over, has exited with code %d", a.serving, a.ending.ExitStatus())
	}
	return nil
}

// refresh learns of exits first. A process names its successor before it exits, so its exit is then not mistaken for
// that of the one that serves.
func (a *anchor) refresh() {
	ended := map[int]syscall.WaitStatus{}
	for {
		var status syscall.WaitStatus
		pid, _ := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
		if pid <= 0 {
			break
		}
		ended[pid] = status
	}
	news := make([]byte, 4096)
	n, _, _ := syscall.Recvfrom(int(a.lifeline.Fd()), news, syscall.MSG_DONTWAIT)
	for _, line := range strings.Fields(string(news[:max(n, 0)])) {
		if pid, err := strconv.Atoi(line); err == nil {
			a.serving, a.ending, a.children = pid, nil, append(a.children, pid)
		}
	}
	if status, ok := ended[a.serving]; ok {
		a.ending = &status
	}
	// One that has died just before it was named is no child any more either.
	a.children = slices.DeleteFunc(a.children, func(pid int) bool { return syscall.Kill(pid, 0) != nil })
}
