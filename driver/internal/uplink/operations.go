package uplink

import (
	"context"
	"time"

	"nereus/driver/internal/roster"
	"nereus/shared/link"
	"nereus/shared/wire"
)

// noticeBacklog is how far a coordinator may be behind and still be passed notices. One may be large, and the next replaces it.
const noticeBacklog = 256

// Node does what an operation needs beyond a change in the roster.
type Node interface {
	// LinksChanged is called when Client.Coordinator or Client.Version may have another answer, and before a new link's
	// first operation.
	LinksChanged()
	// Offerable returns why an idle runner must not be claimed, if there is a reason.
	Offerable(*roster.Entry) error
	// Leased is called after a lease was granted or amended.
	Leased(*roster.Entry)
	Relay(entry *roster.Entry, step string, client *wire.Conn) error
	RefreshImage(context.Context, link.RefreshImage) error
	Fill(link.Fill) (link.Task, error)
	CloseSlot(link.CloseSlot) (link.Task, error)
	Collect(coordinator *wire.Conn) error
}

func (c *Client) serveStream(ctx context.Context, l *openLink, stream *wire.Conn) {
	defer func() { _ = stream.Close() }()
	frame, err := stream.Receive()
	if err != nil {
		return
	}
	if err := c.dispatch(ctx, l, stream, frame); err != nil {
		_ = stream.Send(wire.AsFailure(err)) // the stream may be what failed
	}
}

func (c *Client) dispatch(ctx context.Context, l *openLink, stream *wire.Conn, frame wire.Frame) error {
	switch frame.Kind {
	case link.KindNotice:
		return acknowledge(stream, frame, func(notice link.Notice) {
			c.roster.Post(link.Report{Notice: &notice}, func(feed *roster.Feed) bool {
				return feed != l.feed && len(feed.Changes) < noticeBacklog
			})
		})
	case link.KindEcho:
		return acknowledge(stream, frame, func(echo link.Echo) {
			c.roster.Post(link.Report{Echo: &echo}, func(feed *roster.Feed) bool { return feed == l.feed })
		})
	case link.KindRedial:
		return acknowledge(stream, frame, func(link.Redial) { l.askForRedial() })
	case link.KindKeepImages:
		return acknowledge(stream, frame, func(keep link.KeepImages) { l.images.Store(&keep) })
	case link.KindHoldKey:
		return wire.Handle(frame, func(request link.HoldKey) error { return c.keys.Serve(stream, request) })
	case link.KindAdmit:
		return wire.Handle(frame, func(request link.Admit) error { return c.changeTask(stream, request.RunnerID, request) })
	case link.KindClaim:
		return wire.Handle(frame, func(request link.Claim) error { return c.changeTask(stream, request.RunnerID, request) })
	case link.KindAmend:
		return wire.Handle(frame, func(request link.Amend) error { return c.changeTask(stream, request.RunnerID, request) })
	case link.KindRetire:
		return wire.Handle(frame, func(request link.Retire) error { return c.changeTask(stream, request.RunnerID, request) })
	case link.KindEnd:
		return wire.Handle(frame, func(request link.End) error { return c.changeTask(stream, request.RunnerID, request) })
	case link.KindSettle:
		return wire.Handle(frame, func(request link.Settle) error { return c.changeTask(stream, request.TaskID, request) })
	case link.KindFill:
		return changeSlot(stream, frame, c.node.Fill)
	case link.KindCloseSlot:
		return changeSlot(stream, frame, c.node.CloseSlot)
	case link.KindCollect:
		return c.node.Collect(stream)
	case link.KindDescribe:
		return wire.Handle(frame, func(request link.Describe) error { return c.describe(stream, request) })
	case link.KindRoute:
		return wire.Handle(frame, func(request link.Route) error { return c.route(stream, request) })
	case link.KindRefreshImage:
		return wire.Handle(frame, func(request link.RefreshImage) error {
			if err := c.node.RefreshImage(ctx, request); err != nil {
				return err
			}
			return stream.Send(wire.Done{})
		})
	default:
		return wire.Failf(wire.Unsupported, "this driver knows no operation of kind %d", frame.Kind)
	}
}

// acknowledge serves an operation that cannot fail, and whose answer is Done.
func acknowledge[R wire.Message](stream *wire.Conn, frame wire.Frame, carryOut func(R)) error {
	return wire.Handle(frame, func(request R) error {
		carryOut(request)
		return stream.Send(wire.Done{})
	})
}

func (c *Client) find(id string) (*roster.Entry, error) {
	if entry := c.roster.Entry(id); entry != nil {
		return entry, nil
	}
	return nil, wire.Failf(wire.Gone, "this node has no record of %s", id)
}

// changeTask serves an operation whose answer is a Task.
func (c *Client) changeTask(stream *wire.Conn, id string, request wire.Message) error {
	entry, err := c.find(id)
	if err == nil && request.Kind() == link.KindClaim {
		err = c.node.Offerable(entry)
	}
	if err != nil {
		return err
	}
	task, changed, err := entry.Apply(request, time.Now())
	if err != nil {
		return err
	}
	if changed && task.State == link.Claimed {
		c.node.Leased(entry)
	}
	return stream.Send(task)
}

// changeSlot serves an operation whose answer is a slot's latest runner.
func changeSlot[R wire.Message](stream *wire.Conn, frame wire.Frame, change func(R) (link.Task, error)) error {
	return wire.Handle(frame, func(request R) error {
		latest, err := change(request)
		if err != nil {
			return err
		}
		return stream.Send(latest)
	})
}

func (c *Client) describe(stream *wire.Conn, request link.Describe) error {
	for _, entry := range c.roster.Describe(request.ID) {
		answer := []wire.Message{entry.Task().Task}
		if request.Executions {
			for _, record := range entry.Executions() {
				answer = append(answer, record.Execution)
			}
		}
		if err := stream.Send(answer...); err != nil {
			return err
		}
	}
	return stream.Send(wire.Done{})
}

func (c *Client) route(stream *wire.Conn, request link.Route) error {
	entry, err := c.find(request.RunnerID)
	if err != nil {
		return err
	}
	return c.node.Relay(entry, request.Step, stream)
}
