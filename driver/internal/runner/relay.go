package runner

import (
	"time"

	"nereus/driver/internal/roster"
	"nereus/shared/lifecycle"
	"nereus/shared/link"
	"nereus/shared/wire"
)

// Relay serves the operation that follows a link.Route. The caller sends the error, if any, and closes the stream. r is
// nil for a task that is not served as a runner.
func Relay(entry *roster.Entry, r *Runner, client *wire.Conn) error {
	frame, err := client.ReceiveRequest()
	if err != nil {
		return err
	}
	switch task := entry.Task(); {
	case task.State == link.Ended:
		return answerEnded(entry, client, frame)
	case task.State != link.Claimed || r == nil:
		return wire.Failf(wire.Conflict, "runner %s is %s, not claimed", task.ID, task.State)
	}
	switch frame.Kind {
	case wire.KindPrepare:
		return serve(r, client, frame, r.prepare)
	case wire.KindAttach:
		return serve(r, client, frame, r.attach)
	case wire.KindControl:
		return serve(r, client, frame, r.control)
	case wire.KindUpdate:
		return serve(r, client, frame, r.updateFiles)
	case wire.KindList:
		return serve(r, client, frame, func(client *wire.Conn, request wire.List) error {
			return r.transfer(client, request, allowNothing, checkListing())
		})
	case wire.KindDownload:
		return serve(r, client, frame, func(client *wire.Conn, request wire.Download) error {
			return r.transfer(client, request, allowNothing, checkDownload())
		})
	default:
		return wire.Failf(wire.Unsupported, "this driver knows no operation of kind %d in a runner", frame.Kind)
	}
}

func serve[M wire.Message](r *Runner, client *wire.Conn, frame wire.Frame, operation func(*wire.Conn, M) error) error {
	return wire.Handle(frame, func(request M) error { return r.blame(operation(client, request)) })
}

func answerEnded(entry *roster.Entry, client *wire.Conn, frame wire.Frame) error {
	if request, err := wire.Decode[wire.Attach](frame); err == nil && !request.Peek {
		if record, found := entry.Execution(request.ID); found && record.Session == request.Session {
			return client.Send(afterRunner(entry, record.Execution, request.From))
		}
	}
	return lifecycle.Gone(entry.Task().Task)
}

// afterRunner returns the last frame for a client whose runner has ended. A program that had ended before is cut off as
// well if some of its output never arrived: its exit code would pass that output off as whole.
func afterRunner(entry *roster.Entry, record link.Execution, delivered wire.Offsets) link.Execution {
	if !covers(delivered, record.Written) {
		record.Verdict = nil
	}
	return record.AfterRunner(entry.Task().Verdict)
}

func covers(delivered, written wire.Offsets) bool {
	return delivered.Stdout >= written.Stdout && delivered.Stderr >= written.Stderr
}

// use restarts the inactivity timeout.
func (r *Runner) use() error {
	if !r.Entry.Use(time.Now()) {
		return r.unserved()
	}
	return nil
}

// transfer relays an operation on files.
func (r *Runner) transfer(client *wire.Conn, request wire.Message, allow func(wire.Frame) error, check answerCheck) error {
	if err := r.use(); err != nil {
		return err
	}
	x, err := r.open(request)
	if err != nil {
		return err
	}
	defer x.close()
	go x.pump(client, allow)
	return x.forward(client, check)
}
