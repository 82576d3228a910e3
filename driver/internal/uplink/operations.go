package uplink

import (
	"context"
	"time"

	"nereus/driver/internal/roster"
	"nereus/shared/link"
	"nereus/shared/verdict"
	"nereus/shared/wire"
)

// Node does what an operation needs beyond a change in the roster.
type Node interface {
	// Linked is called on each new link, before its first operation.
	Linked()
	// Offerable returns why an idle runner must not be claimed, if there is a reason.
	Offerable(*roster.Entry) error
	// Leased is called after a lease was granted or amended.
	Leased(*roster.Entry)
	Relay(*roster.Entry, *wire.Conn) error
	RefreshImage(context.Context, link.RefreshImage) error
}

func (c *Client) serveStream(ctx context.Context, stream *wire.Conn) {
	defer func() { _ = stream.Close() }()
	frame, err := stream.Receive()
	if err != nil {
		return
	}
	if err := c.dispatch(ctx, stream, frame); err != nil {
		_ = stream.Send(wire.AsFailure(err)) // the stream may be what failed
	}
}

func (c *Client) dispatch(ctx context.Context, stream *wire.Conn, frame wire.Frame) error {
	switch frame.Kind {
	case link.KindClaim:
		return change(stream, frame, c.claim)
	case link.KindAmend:
		return change(stream, frame, c.amend)
	case link.KindRetire:
		return change(stream, frame, c.retire)
	case link.KindEnd:
		return change(stream, frame, c.end)
	case link.KindSettle:
		return change(stream, frame, c.settle)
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

// change serves an operation whose answer is a Task.
func change[M wire.Message](stream *wire.Conn, frame wire.Frame, operation func(M) (link.Task, error)) error {
	return wire.Handle(frame, func(request M) error {
		task, err := operation(request)
		if err != nil {
			return err
		}
		return stream.Send(task)
	})
}

func (c *Client) find(id string) (*roster.Entry, error) {
	if entry := c.roster.Entry(id); entry != nil {
		return entry, nil
	}
	return nil, wire.Failf(wire.Gone, "this node has no record of %s", id)
}

// findToEnd also checks the verdict that a request brings.
func (c *Client) findToEnd(id string, v verdict.Verdict) (*roster.Entry, error) {
	if v.Reason == "" || v.Time.IsZero() {
		return nil, wire.Failf(wire.Invalid, "a verdict needs a reason and a time")
	}
	return c.find(id)
}

func (c *Client) claim(request link.Claim) (link.Task, error) {
	if request.Lease.ClaimID == "" || request.Lease.Inactivity < 0 {
		return link.Task{}, wire.Failf(wire.Invalid, "a lease needs a claim id, and an inactivity timeout that is not negative")
	}
	entry, err := c.find(request.RunnerID)
	if err == nil {
		err = c.node.Offerable(entry)
	}
	if err != nil {
		return link.Task{}, err
	}
	task, granted, err := entry.Claim(request.Lease, time.Now())
	if granted {
		c.node.Leased(entry)
	}
	return task, err
}

func (c *Client) amend(request link.Amend) (link.Task, error) {
	entry, err := c.find(request.RunnerID)
	if err != nil {
		return link.Task{}, err
	}
	task, amended, err := entry.Amend(request.Inactivity, time.Now())
	if amended && request.Inactivity != nil {
		c.node.Leased(entry)
	}
	return task, err
}

func (c *Client) retire(request link.Retire) (link.Task, error) {
	entry, err := c.findToEnd(request.RunnerID, request.Verdict)
	if err != nil {
		return link.Task{}, err
	}
	task, _, err := entry.Retire(request.Verdict)
	return task, err
}

func (c *Client) end(request link.End) (link.Task, error) {
	entry, err := c.findToEnd(request.RunnerID, request.Verdict)
	if err != nil {
		return link.Task{}, err
	}
	task, ended := entry.End(request.Verdict)
	if !ended {
		return task, roster.Gone(task)
	}
	return task, nil
}

func (c *Client) settle(request link.Settle) (task link.Task, err error) {
	entry, err := c.findToEnd(request.TaskID, request.Why)
	switch {
	case err != nil:
	case request.Override:
		task, _, err = entry.Override(request.Why)
	default:
		task, _, err = entry.Settle(roster.Required, request.Why)
	}
	return task, err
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
	return c.node.Relay(entry, stream)
}
