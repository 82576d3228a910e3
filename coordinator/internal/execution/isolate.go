package execution

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"

	"nereus/coordinator/internal/traffic"
	"nereus/shared/link"
	"nereus/shared/wire"
)

// leastTries is how often an isolated step is tried even if one try takes longer than repeatFor.
const leastTries = 3

// Sandboxes are those of an isolated step and of its peer, in that order.
type Sandboxes struct {
	runner Runner
	conn   *wire.Conn
	steps  []link.Step
}

// Isolate makes a sandbox for a step, and one for its peer if a second is given. They last while use runs.
//
// If the link breaks they are lost, and nothing that ran in them has had an effect. So use is then called again, with new ones.
func (r Runner) Isolate(ctx context.Context, steps []link.Step, use func(Sandboxes) error) error {
	var failures int
	var firstFailure time.Time
	open := func(ctx context.Context) (*wire.Conn, error) {
		if failures > 0 { // as for any program that may have started
			return r.resume(ctx)
		}
		return r.open(ctx)
	}
	return r.repeat(ctx, ctx, open, thenClose(func(conn *wire.Conn) error {
		err := Sandboxes{r, conn, slices.Clone(steps)}.hold(use)
		if err == nil {
			return nil
		}
		if failures++; failures == 1 {
			firstFailure = time.Now()
		}
		if failures >= leastTries && time.Since(firstFailure) >= repeatFor {
			return unrepeatable{err}
		}
		return err
	}))
}

func (s Sandboxes) hold(use func(Sandboxes) error) error {
	for i := range s.steps {
		s.steps[i].ID = uuid.NewString()
	}
	request := link.Isolate{Step: s.steps[0]}
	if len(s.steps) > 1 {
		request.Peer = &s.steps[1]
	}
	if err := s.conn.Send(request); err != nil {
		return err
	}
	if _, err := wire.Expect[wire.Done](s.conn); err != nil {
		return err
	}
	err := use(s)
	broken, streamFailed := errors.AsType[streamError](err)
	switch {
	case err == nil:
		return nil
	case streamFailed:
		return broken.error
	case wire.CodeOf(err) == wire.NotFound || errors.Is(err, ErrUnreachable): // of an operation on their files
		return wire.Failf(wire.Unavailable, "the step's sandbox was lost: %v", err)
	default:
		return callersError{err}
	}
}

// streamError carries an error of the stream that holds the sandboxes through the caller's function.
type streamError struct{ error }

// Files returns a handle whose operations on files reach one of the sandboxes. Its Step is also the id of the execution there.
func (s Sandboxes) Files(index int) Runner {
	s.runner.Step = s.steps[index].ID
	return s.runner
}

// Program is what runs in one of the sandboxes. A step with a peer has no Stdin.
type Program struct {
	Spec  wire.Spec
	Stdin []byte
	Sink  Sink
}

// Run runs one program in each sandbox, and returns their records with their verdicts.
func (s Sandboxes) Run(programs []Program) ([]link.Execution, error) {
	// A driver that refuses stops reading, so its answer is read at the same time. A failure to send shows there too.
	var sender sync.WaitGroup
	defer sender.Wait()
	sender.Go(func() { _ = s.send(programs) })
	records := make([]link.Execution, len(programs))
	for i, program := range programs {
		record, err := s.receive(program.Sink)
		if err != nil {
			_ = s.conn.Close()
			return nil, streamError{err}
		}
		records[i] = s.runner.Coordinator.Refine(record)
	}
	return records, nil
}

func (s Sandboxes) send(programs []Program) error {
	for i, program := range programs {
		if err := s.conn.Queue(wire.Prepare{ID: s.steps[i].ID, Spec: program.Spec}); err != nil {
			return err
		}
		for part := range slices.Chunk(program.Stdin, writeSize) {
			s.conn.QueueData(part)
			s.runner.Traffic.Add(traffic.ProgramIn, len(part))
			if err := s.conn.Flush(); err != nil {
				return err
			}
		}
	}
	return s.conn.Send(wire.Done{})
}

func (s Sandboxes) receive(sink Sink) (link.Execution, error) {
	output := cursor{traffic: s.runner.Traffic}
	for {
		frame, err := s.conn.Receive()
		if err != nil {
			return link.Execution{}, err
		}
		if frame.Kind != wire.KindChunk {
			return endedRecord(frame)
		}
		if err := output.pass(frame, sink); err != nil {
			return link.Execution{}, err
		}
	}
}

// DropStdout deletes what the node has kept of those executions' stdout.
func (r Runner) DropStdout(ctx context.Context, executionIDs []string) error {
	return r.do(ctx, func(conn *wire.Conn) error {
		if err := conn.Send(link.DropStdout{IDs: executionIDs}); err != nil {
			return err
		}
		_, err := wire.Expect[wire.Done](conn)
		return err
	})
}
