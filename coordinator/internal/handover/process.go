// Package handover lets one process of the coordinator start the next, and pass it the listeners.
//
// Whoever started the first process takes its exit for the end of the service. systemd can be told of a new main process.
// Under anything else, such as Nomad, a container runtime or a shell, the first process stays as the anchor of its
// successors.
package handover

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"syscall"

	"github.com/coreos/go-systemd/v22/activation"
)

// Process is this process's place between a predecessor and a successor.
type Process struct {
	// Predecessor is nil in the first process.
	Predecessor *Predecessor
	// Sockets are those that systemd or the predecessor has passed.
	Sockets []Socket

	hangups  chan os.Signal
	requests chan Request
	// lifeline is the successors' end of a connection to the anchor. It is nil under systemd.
	lifeline *os.File
	// anchor is set in the first process, unless that is under systemd.
	anchor *anchor
}

// Socket is a listener that passes from one process to the next.
type Socket struct {
	net.Listener `json:"-"`
	// Link tells the link's socket from the API's.
	Link bool `json:"link,omitempty"`
	// Setting is the address for which it was opened. It is empty for one from systemd.
	Setting string `json:"setting,omitempty"`
}

// linkSocketName is the FileDescriptorName of the link's socket unit. Every other socket from systemd is the API's.
const linkSocketName = "link"

// Begin takes what this process has inherited. From here on, SIGHUP asks for a handover.
func Begin() (*Process, error) {
	p := &Process{hangups: make(chan os.Signal, 1), requests: make(chan Request)}
	signal.Notify(p.hangups, syscall.SIGHUP)
	if _, isSuccessor := os.LookupEnv(successorVariable); isSuccessor {
		return p, errors.Join(os.Unsetenv(successorVariable), p.inherit())
	}
	passed, err := activation.ListenersWithNames()
	if err != nil {
		return p, fmt.Errorf("take sockets from systemd: %w", err)
	}
	for name, listeners := range passed {
		for _, listener := range listeners {
			p.Sockets = append(p.Sockets, Socket{Listener: listener, Link: name == linkSocketName})
		}
	}
	// A container ends with its process 1, also if its runtime passes systemd's notices on.
	if os.Getenv("NOTIFY_SOCKET") == "" || os.Getpid() == 1 {
		p.anchor = &anchor{}
		p.anchor.lifeline, p.lifeline, err = socketPair()
	}
	return p, err
}

// UnderSystemd reports whether systemd must be told of a successor.
func (p *Process) UnderSystemd() bool { return p.lifeline == nil }

// Anchored reports whether an anchor passes signals to this process, which may then get one twice.
func (p *Process) Anchored() bool { return p.lifeline != nil && p.anchor == nil }

// dieWithAnchor does to this process what was done to the anchor, since whoever did it is about to start another.
func (p *Process) dieWithAnchor() {
	_, _ = io.Copy(io.Discard, p.lifeline)
	_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
}

// Retire has the successor take over, and from then on passes it each request for a handover. The context that it returns
// ends with stop, or when the anchor sees that nothing serves any more.
func (p *Process) Retire(stop context.Context, successor *Successor) context.Context {
	// Neither write has anyone to fail to: a successor that has just died is for systemd or the anchor to notice.
	if p.lifeline != nil {
		_, _ = fmt.Fprintln(p.lifeline, successor.PID())
	}
	_ = successor.send(order{TakeOver: true})
	if p.anchor != nil {
		return p.anchor.start(stop, p.hangups)
	}
	go func() {
		for request, ok := p.Next(stop); ok; request, ok = p.Next(stop) {
			_ = successor.process.Signal(syscall.SIGHUP)
			request.Answer(fmt.Errorf("process %d has taken over meanwhile, and was asked to reload", successor.PID()))
		}
	}()
	return stop
}

// End is the last call, with the error that ends this process. A predecessor that still waits is told of it. In the
// anchor, End returns only when the successors have ended.
func (p *Process) End(err error) error {
	if err != nil && p.Predecessor != nil {
		_ = p.Predecessor.send(report{Problem: err.Error()})
	}
	if p.anchor != nil {
		return errors.Join(err, p.anchor.wait())
	}
	return err
}
