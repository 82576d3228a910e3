package runner

import (
	"nereus/driver/internal/roster"
	"nereus/shared/lifecycle"
	"nereus/shared/link"
	"nereus/shared/wire"
)

// Relay serves the operation that follows a link.Route. The caller sends the error, if any, and closes the stream. r is
// nil for a task that is not served as a runner.
func Relay(entry *roster.Entry, r *Runner, step string, client *wire.Conn) error {
	frame, err := client.ReceiveRequest()
	if err != nil {
		return err
	}
	switch task := entry.Task(); {
	case task.State == link.Ended:
		return answerEnded(entry, client, frame)
	case task.State != link.Claimed || r == nil:
		return wire.Failf(wire.Conflict, "runner %s is %s, not claimed", task.ID, task.State)
	case frame.Kind == link.KindRestore:
		return serve(r, client, frame, r.restore)
	case r.awaitsRestore(task.Task):
		return errNotRestored
	case step != "":
		if server := r.gate.step(step); server != nil {
			return server.serveFiles(client, frame)
		}
		return wire.Failf(wire.NotFound, "the sandbox of step %.100q is gone", step)
	}
	switch frame.Kind {
	case wire.KindPrepare:
		return serve(r, client, frame, r.prepare)
	case wire.KindAttach:
		return serve(r, client, frame, r.attach)
	case wire.KindControl:
		return serve(r, client, frame, r.control)
	case link.KindIsolate:
		return serve(r, client, frame, r.isolate)
	case link.KindTakeSnapshot:
		return serve(r, client, frame, r.takeSnapshot)
	case link.KindDropStdout:
		return serve(r, client, frame, r.dropStdout)
	default:
		return r.serveFiles(client, frame)
	}
}

// serve decodes a request and runs its operation.
func serve[M wire.Message](r *Runner, client *wire.Conn, frame wire.Frame, operation func(*wire.Conn, M) error) error {
	return wire.Handle(frame, func(request M) error { return r.endOnViolation(operation(client, request)) })
}

// answerEnded serves an operation on a runner that has ended: only a client that attaches again gets more than Gone.
func answerEnded(entry *roster.Entry, client *wire.Conn, frame wire.Frame) error {
	if request, err := wire.Decode[wire.Attach](frame); err == nil && !request.Peek {
		if record, found := entry.Execution(request.ID); found && record.Session == request.Session {
			return client.Send(lastFrameAfterRunner(entry, record.Execution, request.From))
		}
	}
	return lifecycle.Gone(entry.Task().Task)
}

// lastFrameAfterRunner returns the last frame for a client whose runner has ended. If the program had ended
// before but some of its output never arrived, it is cut off as well: an exit code would say that the output is whole.
func lastFrameAfterRunner(entry *roster.Entry, record link.Execution, delivered wire.Offsets) link.Execution {
	if !covers(delivered, record.Written) {
		record.Verdict = nil
	}
	return record.AfterRunner(entry.Task().Verdict)
}

func covers(delivered, written wire.Offsets) bool {
	return delivered.Stdout >= written.Stdout && delivered.Stderr >= written.Stderr
}
