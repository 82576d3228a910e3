// Package execution carries programs and file operations to a runner, across any number of breaks of its link.
package execution

import (
	"context"
	"errors"
	"fmt"
	"time"

	"nereus/coordinator/internal/control"
	"nereus/coordinator/internal/fleet"
	"nereus/coordinator/internal/store"
	"nereus/coordinator/internal/traffic"
	"nereus/shared/link"
	"nereus/shared/verdict"
	"nereus/shared/wire"
)

// repeatFor is how long an operation is tried again. It covers the restart of a driver or of its agent.
const repeatFor = 15 * time.Second

// Coordinator reaches runners through their drivers.
type Coordinator interface {
	// Open makes one attempt at a connection for an operation. The context bounds its wait for a node that is not linked.
	Open(ctx context.Context, to link.Route) (*wire.Conn, error)
	// Resume is Open for a program that has started, whose record it reaches even if the runner has ended.
	Resume(ctx context.Context, to link.Route) (*wire.Conn, error)
	// Patience is how long a request should wait for a node that is not linked.
	Patience() time.Duration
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
	// Blobs has the blobs that its files name.
	Blobs *store.Share
	// Step, unless empty, makes operations on files reach the sandbox of that isolated step.
	Step string
	// Outputs has the ids of the executions whose stdout the node keeps, by the index that a file's StdoutOf gives.
	Outputs []string
	// Traffic counts its files, input and output.
	Traffic *traffic.Meter
}

func (r Runner) route() link.Route { return link.Route{RunnerID: r.ID, Step: r.Step} }

// ErrUnreachable marks an operation whose connection broke, so that its effect is unknown.
var ErrUnreachable = errors.New("the connection to the runner broke")

// RunnerVerdict returns why the runner has ended, if that is what the error reports. Otherwise it returns nil.
func RunnerVerdict(err error) *verdict.Verdict {
	if gone, ok := errors.AsType[*control.GoneError](err); ok {
		return gone.Verdict
	}
	return nil
}

// unrepeatable wraps an error after which an operation must not be tried again.
type unrepeatable struct{ error }

func (e unrepeatable) Unwrap() error { return e.error }

// callersError wraps an error that arose on the caller's side of an operation, and not on the link.
type callersError struct{ error }

func (e callersError) Unwrap() error { return e.error }

// linkError wraps an error on an open connection that may not recur on the next.
type linkError struct{ error }

func (e linkError) Unwrap() error { return e.error }

type (
	opener    func(context.Context) (*wire.Conn, error)
	operation func(*wire.Conn) error
)

// open connects for a client that waits, and so gives up on a node that does not link soon.
func (r Runner) open(ctx context.Context) (*wire.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, r.Coordinator.Patience())
	defer cancel()
	conn, err := r.Coordinator.Open(ctx, r.route())
	if err != nil && ctx.Err() != nil || errors.Is(err, control.ErrAskAnother) {
		return nil, unrepeatable{err}
	}
	return conn, err
}

// resume connects for a program that has started, and waits until the node links or counts as lost.
func (r Runner) resume(ctx context.Context) (*wire.Conn, error) {
	return r.Coordinator.Resume(ctx, r.route())
}

// do runs an operation that is safe to repeat, for as long as a client would wait.
func (r Runner) do(ctx context.Context, operate operation) error {
	repeating, cancel := context.WithTimeout(ctx, repeatFor)
	defer cancel()
	return r.repeat(ctx, repeating, r.open, thenClose(operate))
}

// persist runs an operation that is safe to repeat until it is answered or the runner has ended.
func (r Runner) persist(ctx context.Context, operate operation) error {
	return r.repeat(ctx, ctx, r.resume, thenClose(operate))
}

func thenClose(operate operation) operation {
	return func(conn *wire.Conn) error {
		defer conn.Close()
		return operate(conn)
	}
}

// repeat tries an operation on one connection after another, and leaves open the one on which it succeeds. The end of ctx
// breaks off an attempt. The end of repeating only prevents the next, so that a long transfer is not cut short.
func (r Runner) repeat(ctx, repeating context.Context, open opener, operate operation) error {
	err := control.Pacing.Do(repeating, mayPass, func() error {
		conn, err := open(ctx)
		if err != nil {
			return err
		}
		return attempt(ctx, conn, operate)
	})
	_, broke := errors.AsType[linkError](err)
	switch {
	case wire.CodeOf(err) == wire.Gone:
		return r.Coordinator.WhyGone(ctx, r.ID)
	case broke && ctx.Err() != nil:
		return ctx.Err()
	case broke:
		return fmt.Errorf("%w: %w", ErrUnreachable, err)
	default:
		return err
	}
}

func attempt(ctx context.Context, conn *wire.Conn, operate operation) error {
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	err := operate(conn)
	if err == nil {
		return nil
	}
	_ = conn.Close()
	_, callers := errors.AsType[callersError](err)
	if callers || errors.Is(err, wire.ErrProtocol) || Refused(err) {
		return err
	}
	return linkError{err}
}

// Refused reports whether a node has given an answer that asking again would not change.
func Refused(err error) bool {
	code := wire.CodeOf(err)
	return code != "" && code != wire.Unavailable || errors.Is(err, link.ErrNoRoom)
}

func mayPass(err error) bool {
	_, last := errors.AsType[unrepeatable](err)
	_, broke := errors.AsType[linkError](err)
	return !last && (broke || errors.Is(err, fleet.ErrNodeUnreachable) || errors.Is(err, fleet.ErrNomadUnreachable))
}
