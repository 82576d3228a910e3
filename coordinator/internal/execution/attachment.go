package execution

import (
	"context"
	"errors"
	"fmt"

	"github.com/google/uuid"

	"nereus/coordinator/internal/control"
	"nereus/coordinator/internal/traffic"
	"nereus/shared/link"
	"nereus/shared/wire"
)

// ackAfter is how much output is passed on before it is acknowledged. It spares a short program every acknowledgement,
// and must stay well below what the supervisor holds before it makes a program wait.
const ackAfter = 32 << 10

// ErrSuperseded ends the attachment to a detached program when another client attaches.
var ErrSuperseded = errors.New("another client has attached")

// Attachment connects one client to a program. One goroutine follows it while another gives it input.
type Attachment struct {
	Pipes, Detached bool
	// StdinOffset is how much input the program had got from earlier clients.
	StdinOffset int64

	runner  Runner
	request wire.Attach
	input   *input

	// These belong to the goroutine that follows.
	conn   *wire.Conn
	output cursor
	acked  int64
	record link.Execution // has a verdict once the program has ended
}

// Attach connects to a prepared or detached program, whose output then begins at from. The caller calls Close.
func (r Runner) Attach(ctx context.Context, id string, from wire.Offsets) (*Attachment, error) {
	return r.attach(ctx, wire.Attach{ID: id, From: from})
}

// Start prepares a program and attaches to it in one step. With keepStdout, the node keeps all of its stdout, whatever the
// spec's limit on what is passed on. The caller calls Close.
func (r Runner) Start(ctx context.Context, prepare wire.Prepare, keepStdout bool) (*Attachment, error) {
	request := wire.Attach{ID: prepare.ID, Prepare: &prepare}
	if limit := &prepare.Spec.OutputLimit; keepStdout {
		request.KeepStdout, limit.Stdout = limit.Stdout, 0
	}
	return r.attach(ctx, request)
}

func (r Runner) attach(ctx context.Context, request wire.Attach) (*Attachment, error) {
	request.Session = wire.Session{Coordinator: r.Coordinator.Instance(), ID: uuid.NewString()}
	a := &Attachment{runner: r, request: request, input: newInput(), output: cursor{next: request.From, traffic: r.Traffic}}
	// Once the request may have arrived, the program may run, and giving up would leave it without a client.
	requested := false
	open := func(ctx context.Context) (*wire.Conn, error) {
		if requested {
			return r.resume(ctx)
		}
		return r.open(ctx)
	}
	repeating, cancel := context.WithTimeout(ctx, repeatFor)
	defer cancel()
	err := r.repeat(ctx, repeating, open, func(conn *wire.Conn) error {
		requested = true
		accepted, err := a.connect(conn)
		a.Pipes, a.Detached, a.StdinOffset = accepted.Pipes, accepted.Detached, accepted.Received
		return err
	})
	if err != nil {
		return nil, err
	}
	return a, nil
}

// connect attaches on a new connection, at the offsets reached so far.
func (a *Attachment) connect(conn *wire.Conn) (accepted wire.Attached, err error) {
	a.request.From, a.acked = a.output.next, a.output.total()
	if err := send(conn, a.request); err != nil {
		return accepted, err
	}
	frame, err := conn.Receive()
	switch {
	case err != nil:
	case frame.Kind == link.KindExecution: // the runner has ended meanwhile
		err = a.end(frame)
	default:
		accepted, err = wire.Decode[wire.Attached](frame)
	}
	if err != nil {
		return accepted, err
	}
	a.conn, a.request.Prepare, a.request.Again = conn, nil, accepted.Detached
	a.input.moveTo(conn, accepted.Received)
	return accepted, nil
}

// Follow passes the program's output to the sink, each byte once and in order, and returns the record with its verdict.
// It waits through breaks of the link until the node counts as lost.
func (a *Attachment) Follow(ctx context.Context, sink Sink) (link.Execution, error) {
	defer a.input.abandon()
	// The first attempt continues on the connection that attached.
	attached := a.conn
	open := func(ctx context.Context) (*wire.Conn, error) {
		if attached != nil {
			return attached, nil
		}
		return a.runner.resume(ctx)
	}
	err := a.runner.repeat(ctx, ctx, open, func(conn *wire.Conn) error {
		if attached == nil {
			if _, err := a.connect(conn); err != nil && a.Detached {
				return a.interpretConflict(err)
			} else if err != nil {
				return err
			}
		}
		attached = nil
		return a.receive(sink)
	})
	return a.outcome(err)
}

// outcome returns the program's record. An error that reports the runner's end becomes the program's verdict.
func (a *Attachment) outcome(err error) (link.Execution, error) {
	if ending := RunnerVerdict(err); ending != nil {
		a.record, err = link.Execution{ID: a.request.ID, RunnerID: a.runner.ID}.AfterRunner(ending), nil
	}
	return a.runner.Coordinator.Refine(a.record), err
}

func (a *Attachment) receive(sink Sink) error {
	for a.record.Verdict == nil {
		frame, err := a.conn.Receive()
		switch {
		case err != nil:
		case frame.Kind == wire.KindChunk:
			err = a.pass(frame, sink)
		case frame.Kind == wire.KindAck:
			var ack wire.Ack
			ack, err = wire.Decode[wire.Ack](frame)
			a.input.acknowledge(ack.Stdin)
		default:
			err = a.end(frame)
		}
		if err != nil {
			return a.interpretConflict(err)
		}
	}
	return nil
}

// interpretConflict explains the Conflict with which a newer Attach ends this connection. For a detached program that is
// another client. Any other program admits only this session, so one of its own earlier attempts has arrived late, and
// it attaches again.
func (a *Attachment) interpretConflict(err error) error {
	switch {
	case wire.CodeOf(err) != wire.Conflict:
		return err
	case a.Detached:
		return callersError{ErrSuperseded}
	default:
		return wire.Failf(wire.Unavailable, "%v", err)
	}
}

func (a *Attachment) pass(frame wire.Frame, sink Sink) error {
	if err := a.output.pass(frame, sink); err != nil {
		return err
	}
	if total := a.output.total(); total-a.acked >= ackAfter {
		a.acked = total
		// A failure shows in the next Receive, after the frames that have arrived.
		_ = a.conn.Send(wire.Ack(a.output.next))
	}
	return nil
}

func (a *Attachment) end(frame wire.Frame) error {
	record, err := endedRecord(frame)
	if err == nil {
		a.record = record
	}
	return err
}

func endedRecord(frame wire.Frame) (link.Execution, error) {
	record, err := wire.Decode[link.Execution](frame)
	if err == nil && record.Verdict == nil {
		err = fmt.Errorf("%w: execution %.100q ended without a verdict", wire.ErrProtocol, record.ID)
	}
	return record, err
}

// Write gives the program input, and waits while it does not read. Input after the end of either is dropped.
func (a *Attachment) Write(data []byte) {
	a.runner.Traffic.Add(traffic.ProgramIn, len(data))
	a.input.write(data)
}

// CloseInput ends the program's input.
func (a *Attachment) CloseInput() { a.input.close() }

// Control cancels, signals or resizes the program, waiting through breaks of the link.
func (a *Attachment) Control(ctx context.Context, action wire.Control) error {
	action.ID = a.request.ID
	err := a.runner.persist(ctx, exchange(action, new(link.Execution)))
	if _, gone := errors.AsType[*control.GoneError](err); gone {
		return nil
	}
	return err
}

// Cancel kills the program, after Follow has returned, and returns its record. It waits through breaks of the link.
func (a *Attachment) Cancel(ctx context.Context) (link.Execution, error) {
	_ = a.conn.Close() // unread output must not hold the program's end back
	return a.outcome(a.runner.persist(ctx, exchange(wire.Control{ID: a.request.ID, Cancel: true}, &a.record)))
}

// Close ends the attachment, after Follow has returned or in its place. It kills a program that still runs and is not
// detached, and keeps trying while the link is broken.
func (a *Attachment) Close(ctx context.Context) error {
	a.input.abandon()
	_ = a.conn.Close()
	if a.Detached || a.record.Verdict != nil {
		return nil
	}
	return a.Control(ctx, wire.Control{Cancel: true})
}
