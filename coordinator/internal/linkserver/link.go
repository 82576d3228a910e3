package linkserver

import (
	"context"
	"fmt"
	"io"
	"sync"
	"sync/atomic"

	"nereus/shared/link"
	"nereus/shared/wire"
)

// maxDescribed bounds the tasks and executions in one answer to Describe.
const maxDescribed = 20_000

// Link is the connection to one driver.
type Link struct {
	link.Peer
	session *link.Session
	reports uint64 // used only by the goroutine that reads them

	echoes        atomic.Uint64 // asked for so far
	awaitedEchoes sync.Map      // from a link.Echo to a channel that is closed when it comes
}

// Close ends the link.
func (l *Link) Close() { l.session.Close() }

// Route returns a stream to a runner, with its first frame queued.
func (l *Link) Route(to link.Route) (*wire.Conn, error) {
	conn, err := l.session.Open()
	if err != nil {
		return nil, err
	}
	return conn, conn.Queue(to)
}

// Call sends an operation and returns its one answer.
func Call[Answer wire.Message](ctx context.Context, l *Link, request wire.Message) (answer Answer, err error) {
	err = l.exchange(ctx, request, func(conn *wire.Conn) error {
		answer, err = wire.Expect[Answer](conn)
		return err
	})
	return answer, err
}

// Description is a task with its executions.
type Description struct {
	Task       link.Task
	Executions []link.Execution
}

// Describe asks the driver what it knows of an id.
func (l *Link) Describe(ctx context.Context, request link.Describe) (found []Description, err error) {
	err = l.exchange(ctx, request, func(conn *wire.Conn) error {
		for range maxDescribed {
			frame, err := conn.Receive()
			if err != nil || frame.Kind == wire.KindDone {
				return err
			}
			if last := len(found) - 1; frame.Kind == link.KindExecution && last >= 0 {
				execution, err := wire.Decode[link.Execution](frame)
				if err != nil {
					return err
				}
				found[last].Executions = append(found[last].Executions, execution)
				continue
			}
			task, err := wire.Decode[link.Task](frame)
			if err != nil {
				return err
			}
			found = append(found, Description{Task: task})
		}
		return fmt.Errorf("%w: a description of more than %d records", wire.ErrProtocol, maxDescribed)
	})
	return found, err
}

// Collect takes one snapshot from the node's spool, and reports whether it had one to give. Keep calls receive at most once. If
// it fails, the snapshot stays on the node.
func (l *Link) Collect(
	ctx context.Context, keep func(spool link.Spool, receive func(io.Writer) (link.Packed, error)) (link.Collected, error),
) (found bool, err error) {
	err = l.exchange(ctx, link.Collect{}, func(conn *wire.Conn) error {
		frame, err := conn.Receive()
		if err != nil || frame.Kind == wire.KindDone {
			return err
		}
		spool, err := wire.Decode[link.Spool](frame)
		if err != nil {
			return err
		}
		found = true
		received := false
		outcome, err := keep(spool, func(layer io.Writer) (link.Packed, error) {
			packed, err := link.ReceivePacked(conn, layer)
			received = err == nil
			return packed, err
		})
		for err == nil && !received { // the driver listens only once it has sent all
			frame, err = conn.Receive()
			received = frame.Kind != wire.KindData
		}
		if err == nil {
			err = conn.Send(outcome)
		}
		if err == nil {
			_, err = wire.Expect[wire.Done](conn)
		}
		return err
	})
	return found, err
}

func (l *Link) exchange(ctx context.Context, request wire.Message, read func(*wire.Conn) error) error {
	conn, err := l.session.Open()
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if err := conn.Send(request); err != nil {
		return err
	}
	return read(conn)
}
