package execution

import (
	"context"

	"nereus/shared/link"
	"nereus/shared/wire"
)

// Prepare registers a program, and starts it if it is detached.
func (r Runner) Prepare(ctx context.Context, prepare wire.Prepare) (link.Execution, error) {
	var record link.Execution
	err := r.do(ctx, exchange(prepare, &record))
	return record, err
}

// Control cancels, signals or resizes a program, and returns its record. With no action it only returns the record.
func (r Runner) Control(ctx context.Context, control wire.Control) (link.Execution, error) {
	var record link.Execution
	err := r.do(ctx, exchange(control, &record))
	return record, err
}

func exchange(request wire.Message, record *link.Execution) operation {
	return func(conn *wire.Conn) (err error) {
		if err := send(conn, request); err != nil {
			return err
		}
		*record, err = wire.Expect[link.Execution](conn)
		return err
	}
}

// send writes an operation's first message.
//
// An older driver refuses a program that needs several frames, and stops reading in the middle of it. So a long program is
// sent in the background, while the caller reads the answer. A failure to send shows there too.
func send(conn *wire.Conn, request wire.Message) error {
	var program wire.Spec
	switch request := request.(type) {
	case wire.Prepare:
		program = request.Spec
	case wire.Attach:
		if request.Prepare != nil {
			program = request.Prepare.Spec
		}
	}
	if program.ProgramSize() <= wire.MaxArgumentSize {
		return conn.Send(request)
	}
	go func() { _ = conn.Send(request) }()
	return nil
}

// Peek passes on the retained output of a detached program, each byte once, and returns its present record.
func (r Runner) Peek(ctx context.Context, id string, from wire.Offsets, sink Sink) (link.Execution, error) {
	var record link.Execution
	output := cursor{next: from, traffic: r.Traffic}
	err := r.do(ctx, func(conn *wire.Conn) error {
		if err := conn.Send(wire.Attach{ID: id, From: output.next, Peek: true}); err != nil {
			return err
		}
		for {
			frame, err := conn.Receive()
			switch {
			case err != nil:
			case frame.Kind == wire.KindChunk:
				err = output.pass(frame, sink)
			case frame.Kind != wire.KindAttached:
				record, err = wire.Decode[link.Execution](frame)
				return err
			}
			if err != nil {
				return err
			}
		}
	})
	return record, err
}
