package runner

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"nereus/shared/retry"
	"nereus/shared/wire"
)

const (
	// batchSize bounds what is queued while more frames are waiting to share the write.
	batchSize = 2 * wire.MaxData
	// A connection to the supervisor usually breaks because the container has died, which Docker reports a little later.
	// So an operation waits endingWait for the runner's verdict, and only then tells the coordinator to try again.
	endingWait = 2 * time.Second
)

var (
	errClientGone   = errors.New("the coordinator closed the stream")
	errExchangeOver = errors.New("the operation is over")
	// errDealtWith is the answer of a check for a frame that is to be neither passed on nor refused.
	errDealtWith = errors.New("the frame needs no relaying")
)

// exchange is one operation's connection to the supervisor.
type exchange struct {
	runner           *Runner
	supervisor       *wire.Conn
	stopClosingAtEnd func() bool
	leaveGate        func()
	aborted          atomic.Pointer[error]
	sent             atomic.Int64 // bytes passed to the supervisor after the request
}

// open sends a request to the supervisor. Close the exchange.
func (r *Runner) open(request wire.Message) (*exchange, error) {
	leaveGate, err := r.passGate(request)
	if err != nil {
		return nil, err
	}
	conn, err := r.takeConn()
	if err != nil {
		leaveGate()
		return nil, err
	}
	x := &exchange{runner: r, supervisor: conn, leaveGate: leaveGate}
	x.stopClosingAtEnd = context.AfterFunc(r.ctx, func() { _ = conn.Close() })
	// A request that is too large fails here. A broken connection shows again in receive, which knows what to make of it.
	if err := conn.Send(request); wire.CodeOf(err) != "" {
		x.close()
		return nil, err
	}
	return x, nil
}

func (x *exchange) close() {
	x.stopClosingAtEnd()
	x.abort(errExchangeOver)
	x.leaveGate()
}

// abort closes the connection, which makes receive fail with that error. Only the first call counts.
func (x *exchange) abort(err error) {
	if x.aborted.CompareAndSwap(nil, &err) {
		_ = x.supervisor.Close()
	}
}

// leaveForReuse ends an exchange that has had its Status and relays no input, and passes its connection on.
func (x *exchange) leaveForReuse() {
	if x.runner.greeting.Reuses && x.aborted.CompareAndSwap(nil, &errExchangeOver) {
		x.runner.keepConn(x.supervisor)
	}
}

// relayInput passes the client's frames to the supervisor. It aborts the exchange at the first that allow refuses, and
// when the client's stream is closed.
func (x *exchange) relayInput(client *wire.Conn, allow func(wire.Frame) error) {
	out := batch{conn: x.supervisor}
	for {
		frame, err := client.Receive()
		if err != nil {
			x.abort(errClientGone)
			return
		}
		if err := allow(frame); errors.Is(err, errDealtWith) {
			continue
		} else if err != nil {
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
		return frame, sanitizeFailure(failure)
	case err == nil || errors.Is(err, wire.ErrProtocol):
		return frame, err
	case x.aborted.Load() != nil:
		return frame, *x.aborted.Load()
	case retry.Wait(x.runner.ctx, endingWait) == nil:
		return frame, errUnreachable
	default:
		return frame, x.runner.whyNotServed()
	}
}

// relayAnswer passes the supervisor's frames to the client, up to the last. It stops at a Status, which is for the driver.
func (x *exchange) relayAnswer(client *wire.Conn, check answerCheck) error {
	out := batch{conn: client}
	for {
		frame, err := x.receive()
		if err != nil {
			return err
		}
		last, err := check(frame)
		if errors.Is(err, errDealtWith) {
			continue
		}
		if err != nil || frame.Kind == wire.KindStatus {
			return err
		}
		if err := out.pass(frame, !last && x.supervisor.Buffered()); err != nil || last {
			return err
		}
	}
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
