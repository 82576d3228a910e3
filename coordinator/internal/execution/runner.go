// Package execution carries programs and file operations to a runner, across any number of breaks of its link.
package execution

import (
	"context"
	"errors"
	"fmt"
	"time"

	"nereus/coordinator/internal/control"
	"nereus/shared/link"
	"nereus/shared/verdict"
	"nereus/shared/wire"
)

const (
	// patience is how long an operation is tried again. It covers the restart of a driver or of its agent.
	patience   = 15 * time.Second
	firstPause = 10 * time.Millisecond
	maxPause   = 500 * time.Millisecond
)

// Coordinator reaches runners through their drivers.
type Coordinator interface {
	// Open returns a connection for one operation, and waits briefly for a node that is not linked.
	Open(ctx context.Context, runnerID string) (*wire.Conn, error)
	// Resume is Open for a running program: it waits through the node's grace.
	Resume(ctx context.Context, runnerID string) (*wire.Conn, error)
	// WhyGone explains a driver's answer Gone.
	WhyGone(ctx context.Context, runnerID string) error
	// Refine gives a program that its runner's end cut off the best reason known for that end.
	Refine(execution link.Execution) link.Execution
	// Instance names this run of the coordinator.
	Instance() string
}

// Runner is a handle on a claimed runner.
type Runner struct {
	Coordinator Coordinator
	ID          string
}

// ErrUnreachable marks an operation whose connection broke, so that its effect is unknown.
var ErrUnreachable = errors.New("the connection to the runner broke")

// RunnerVerdict returns why the runner has ended, if that is what the error reports. Otherwise it returns nil.
func RunnerVerdict(err error) *verdict.Verdict {
	if gone, ok := errors.AsType[*control.GoneError](err); ok {
		return gone.Verdict
	}
	return nil
}

// final wraps an error after which an operation must not be repeated.
type final struct{ error }

func (f final) Unwrap() error { return f.error }

// callersError wraps an error that arose on the caller's side of an operation, and not on the link.
type callersError struct{ error }

func (e callersError) Unwrap() error { return e.error }

type opener func(ctx context.Context, runnerID string) (*wire.Conn, error)

// do runs an operation that is safe to repeat, for as long as a client would wait.
func (r Runner) do(ctx context.Context, operation func(*wire.Conn) error) error {
	return r.retry(ctx, r.Coordinator.Open, time.Now().Add(patience), closing(operation))
}

// persist runs an operation that is safe to repeat until it is answered or the runner has ended.
func (r Runner) persist(ctx context.Context, operation func(*wire.Conn) error) error {
	return r.retry(ctx, r.Coordinator.Resume, time.Time{}, closing(operation))
}

func closing(operation func(*wire.Conn) error) func(*wire.Conn) error {
	return func(conn *wire.Conn) error {
		defer conn.Close()
		return operation(conn)
	}
}

// retry runs an operation on one connection after another. It leaves the connection of a successful one open.
func (r Runner) retry(ctx context.Context, open opener, deadline time.Time, operation func(*wire.Conn) error) error {
	for pause := firstPause; ; pause = min(2*pause, maxPause) {
		conn, err := open(ctx, r.ID)
		if err != nil {
			return err
		}
		stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
		err = operation(conn)
		stop()
		if err == nil {
			return nil
		}
		_ = conn.Close()
		_, isFinal := errors.AsType[final](err)
		if isFinal || !passing(err) || !deadline.IsZero() && time.Now().After(deadline) {
			return r.explain(ctx, err)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
	}
}

// passing reports whether an error on a connection may not recur on the next.
func passing(err error) bool {
	if _, callers := errors.AsType[callersError](err); callers || errors.Is(err, wire.ErrProtocol) {
		return false
	}
	code := wire.CodeOf(err)
	return code == "" || code == wire.Unavailable
}

func (r Runner) explain(ctx context.Context, err error) error {
	switch {
	case wire.CodeOf(err) == wire.Gone:
		return r.Coordinator.WhyGone(ctx, r.ID)
	case passing(err) && ctx.Err() != nil:
		return ctx.Err()
	case passing(err):
		return fmt.Errorf("%w: %w", ErrUnreachable, err)
	default:
		return err
	}
}
