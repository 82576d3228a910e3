package runner

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"nereus/shared/lifecycle"
	"nereus/shared/link"
	"nereus/shared/wire"
)

const (
	// batchSize bounds what is queued while more frames are waiting to share the write.
	batchSize = 2 * wire.MaxData
	// verdictWait is how long a broken connection waits to learn that its runner has ended, which is the usual cause.
	// After that the coordinator is told to try again.
	verdictWait = 2 * time.Second
)

var errClientGone = errors.New("the coordinator closed the stream")

// exchange is one operation's connection to the supervisor.
type exchange struct {
	runner     *Runner
	supervisor *wire.Conn
	unhook     func() bool
	aborted    atomic.Pointer[error]
	sent       atomic.Int64 // bytes passed to the supervisor after the request
}

// open sends a request to the supervisor. Close the exchange.
func (r *Runner) open(request wire.Message) (*exchange, error) {
	conn, err := r.dial()
	if err != nil {
		return nil, err
	}
	x := &exchange{runner: r, supervisor: conn, unhook: context.AfterFunc(r.ctx, func() { _ = conn.Close() })}
	if err := conn.Send(request); wire.CodeOf(err) != "" { // any other failure shows in receive
		x.close()
		return nil, err
	}
	return x, nil
}

func (x *exchange) close() {
	x.unhook()
	_ = x.supervisor.Close()
}

// abort makes receive fail with that error.
func (x *exchange) abort(err error) {
	x.aborted.CompareAndSwap(nil, &err)
	_ = x.supervisor.Close()
}

// pump passes on those of the client's frames that allow lets through, until the client's stream is closed.
func (x *exchange) pump(client *wire.Conn, allow func(wire.Frame) error) {
	out := batch{conn: x.supervisor}
	for {
		frame, err := client.Receive()
		if err != nil {
			x.abort(errClientGone)
			return
		}
		if err := allow(frame); err != nil {
			x.abort(err)
			return
		}
		x.sent.Add(int64(len(frame.Payload)))
		// A Delete goes at once: the content behind it may have to wait for the room that it makes.
		more := client.Buffered() && frame.Kind != wire.KindDelete
		_ = out.pass(frame, more) // a supervisor that has closed may still have an answer to be read
	}
}

func allowNothing(frame wire.Frame) error {
	return wire.Failf(wire.Invalid, "the operation takes no frame of kind %d", frame.Kind)
}

// receive returns the supervisor's next frame, or its Failure as the error.
func (x *exchange) receive() (wire.Frame, error) {
	frame, err := x.supervisor.Receive()
	switch {
	case err == nil && frame.Kind == wire.KindFailure:
		failure, err := wire.Decode[wire.Failure](frame)
		if err != nil {
			return frame, err
		}
		return frame, tame(failure)
	case err == nil || errors.Is(err, wire.ErrProtocol):
		return frame, err
	case x.aborted.Load() != nil:
		return frame, *x.aborted.Load()
	case x.runner.pause(verdictWait):
		return frame, errUnreachable
	default:
		return frame, x.runner.unserved()
	}
}

// forward passes the supervisor's frames to the client, up to the last. It stops at a Status, which is for the driver.
func (x *exchange) forward(client *wire.Conn, check answerCheck) error {
	out := batch{conn: client}
	for {
		frame, err := x.receive()
		if err != nil {
			return err
		}
		last, err := check(frame)
		if err != nil || frame.Kind == wire.KindStatus {
			return err
		}
		if err := out.pass(frame, !last && x.supervisor.Buffered()); err != nil || last {
			return err
		}
	}
}

// unserved says why the runner is no longer served.
func (r *Runner) unserved() error {
	if task := r.Entry.Task(); task.State == link.Ended {
		return lifecycle.Gone(task.Task)
	}
	return wire.Failf(wire.Unavailable, "the driver is shutting down")
}

// blame ends the runner if err is a violation by its supervisor, and returns the error for the client.
func (r *Runner) blame(err error) error {
	if !errors.Is(err, wire.ErrProtocol) {
		return err
	}
	r.condemn(err)
	return r.unserved()
}

// batch lets frames that arrived together leave in one write.
type batch struct {
	conn   *wire.Conn
	queued int
}

func (b *batch) pass(frame wire.Frame, more bool) error {
	b.conn.QueueFrame(frame)
	if b.queued += len(frame.Payload) + 1; more && b.queued < batchSize {
		return nil
	}
	b.queued = 0
	return b.conn.Flush()
}
