// Package process follows processes that the driver has not started itself, such as a container's first one.
//
// It holds each by a descriptor, so a recycled id is never taken for it, and waiting costs no thread.
package process

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// ErrGone is a process that has exited.
var ErrGone = errors.New("the process has exited")

// Exit is how a process ended.
type Exit struct {
	// Code is as a shell gives it, with 128 added to a fatal signal.
	Code int
	// Known is false if the code went to another parent, and the kernel has kept no copy.
	Known bool
	Time  time.Time
}

// Process is one process, until it has exited or is released.
type Process struct {
	pid    int
	handle *os.File // nil if it was reaped before it could be opened
	exited chan struct{}
	exit   Exit // set before exited is closed
}

// Open returns the process that has an id, if that is the wanted one. isWanted is asked once the process is held, so
// its answer cannot be about another. Otherwise the error is ErrGone.
func Open(pid int, isWanted func() bool) (*Process, error) {
	since := time.Now()
	handle, err := openHandle(pid)
	if err != nil {
		return nil, err
	}
	p := &Process{pid: pid, handle: handle, exited: make(chan struct{})}
	if !isWanted() || p.Signal(0) != nil {
		p.Release()
		return nil, ErrGone
	}
	go p.watch(since)
	return p, nil
}

// Descendant returns a process that began after that time, and that only this one can reap; see ReapOrphans. It may
// have exited already.
func Descendant(pid int, since time.Time) (*Process, error) {
	p := &Process{pid: pid, exited: make(chan struct{})}
	reaped.Lock()
	defer reaped.Unlock()
	if exit, found := reaped.find(pid, since); found {
		p.exit = exit
		close(p.exited)
		return p, nil
	}
	var err error
	if p.handle, err = openHandle(pid); err != nil {
		return nil, err
	}
	go p.watch(since)
	return p, nil
}

func openHandle(pid int) (*os.File, error) {
	fd, err := unix.PidfdOpen(pid, unix.PIDFD_NONBLOCK)
	switch {
	case errors.Is(err, unix.ESRCH), errors.Is(err, unix.ENOENT): // the second is an id that a thread has by now
		return nil, ErrGone
	case err != nil:
		return nil, fmt.Errorf("open process %d: %w", pid, err)
	}
	return os.NewFile(uintptr(fd), "process"), nil
}

// CheckKernel says why this kernel cannot hold processes by descriptors, if it cannot.
var CheckKernel = sync.OnceValue(func() error {
	handle, err := openHandle(os.Getpid())
	if err != nil {
		return fmt.Errorf("it needs Linux 5.10 or later: %w", err)
	}
	return handle.Close()
})

// watch returns when the process has exited or is released.
func (p *Process) watch(since time.Time) {
	defer p.Release()
	raw, err := p.handle.SyscallConn()
	if err != nil {
		return
	}
	_ = raw.Read(func(fd uintptr) bool { // fails only after Release
		ready, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		for errors.Is(err, unix.EINTR) {
			ready, err = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		}
		if ready > 0 {
			p.exit = exitOf(int(fd), p.pid, since)
			close(p.exited)
		}
		return ready > 0
	})
}

// ID returns its id, which may be another's once it has exited.
func (p *Process) ID() int { return p.pid }

// Exited is closed once it has exited. If it was the first of its namespace, so have all the others there.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// HasExited does not wait.
func (p *Process) HasExited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Exit waits for the exit and returns it.
func (p *Process) Exit() Exit {
	<-p.exited
	return p.exit
}

// Signal sends a signal. The error is ErrGone if it has exited or was released.
func (p *Process) Signal(signal unix.Signal) error {
	raw, err := p.handle.SyscallConn()
	if err != nil {
		return ErrGone
	}
	if raw.Control(func(fd uintptr) { err = unix.PidfdSendSignal(int(fd), signal, nil, 0) }) != nil || errors.Is(err, unix.ESRCH) {
		return ErrGone
	}
	return err
}

// Join moves the calling thread into namespaces of the process, such as unix.CLONE_NEWNS.
func (p *Process) Join(namespaces int) error {
	raw, err := p.handle.SyscallConn()
	if err != nil || raw.Control(func(fd uintptr) { err = unix.Setns(int(fd), namespaces) }) != nil {
		return ErrGone
	}
	return err
}

// Release stops following a process that may still run. One that has exited needs no call.
func (p *Process) Release() { _ = p.handle.Close() }

// Kill kills the process that has an id, if that is the wanted one; see Open.
func Kill(pid int, isWanted func() bool) {
	if p, err := Open(pid, isWanted); err == nil {
		_ = p.Signal(unix.SIGKILL) // it may have exited by itself
		p.Release()
	}
}
