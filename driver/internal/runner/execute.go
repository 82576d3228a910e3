package runner

import (
	"syscall"
	"time"

	"nereus/driver/internal/journal"
	"nereus/shared/wire"
)

func (r *Runner) prepare(client *wire.Conn, request wire.Prepare) error {
	if err := r.noteUse(); err != nil {
		return err
	}
	record, known, err := r.findPrepared(request)
	if err == nil && !known {
		if request.Spec.Detached {
			request.OOMKills = r.Memory().Kills
		}
		record, err = r.requestStatus(request.ID, request, client)
	}
	if err != nil {
		return err
	}
	return client.Send(record.Execution)
}

// findPrepared checks a Prepare, and looks for an earlier one with the same id. The supervisor may have forgotten that
// one, and would then run the program twice. A new execution adds to the budget of Watch.
func (r *Runner) findPrepared(request wire.Prepare) (journal.Execution, bool, error) {
	record, known := r.Entry.Execution(request.ID)
	switch {
	case request.ID == "" || max(len(request.ID), len(request.Digest)) > maxID:
		return record, known, wire.Failf(wire.Invalid, "an execution's id and digest must have 1 to %d bytes", maxID)
	case known && record.Digest != request.Digest:
		return record, known, wire.Failf(wire.Conflict, "execution %s exists with another request", request.ID)
	case !known:
		r.watchBudget.Add(watchBudgetPerExecution)
	}
	return record, known, r.checkStdinFile(request.Spec)
}

// checkStdinFile refuses what an older supervisor would ignore.
func (r *Runner) checkStdinFile(spec wire.Spec) error {
	if spec.StdinFile == "" {
		return nil
	}
	switch greeting, dialled := r.Supervisor(); {
	case !dialled:
		return errUnreachable
	case !greeting.StdinFiles:
		return wire.Failf(wire.Unsupported, "stdinFile: this runner was started by an older driver, whose supervisor lacks it")
	}
	return nil
}

func (r *Runner) control(client *wire.Conn, request wire.Control) error {
	record, known := r.Entry.Execution(request.ID)
	if !known || record.Phase != wire.Ended {
		if request.Signal == int(syscall.SIGKILL) {
			r.changeUnended(request.ID, func(record *journal.Execution) { record.SentKill = true })
		}
		var err error
		if record, err = r.requestStatus(request.ID, request, client); err != nil {
			return err
		}
	}
	return client.Send(record.Execution)
}

// requestStatus sends a request that a Status answers. It gives up when the client, which may be nil, goes away.
func (r *Runner) requestStatus(id string, request wire.Message, client *wire.Conn) (journal.Execution, error) {
	x, err := r.open(request)
	if err != nil {
		return journal.Execution{}, err
	}
	defer x.close()
	if client != nil {
		go x.relayInput(client, allowNothing)
	}
	frame, err := x.receive()
	if err != nil {
		return journal.Execution{}, err
	}
	record, err := r.observeAnswer(id, frame)
	if err == nil {
		x.leaveForReuse()
	}
	return record, err
}

func (r *Runner) observeAnswer(id string, frame wire.Frame) (journal.Execution, error) {
	status, err := decodeStatus(frame, time.Now())
	if err != nil {
		return journal.Execution{}, err
	}
	if status.ID != id {
		return journal.Execution{}, violation("the status of another execution than %s", id)
	}
	return r.observe(status)
}

func (r *Runner) attach(client *wire.Conn, request wire.Attach) error {
	if err := r.completeAttach(&request); err != nil {
		return err
	}
	if !request.Peek {
		defer r.countAttachment(request.ID)()
	}
	var output outputCheck
	record, err := r.relayAttachment(client, request, &output)
	if err = r.endOnViolation(err); err == nil {
		return client.Send(record.Execution)
	}
	// The supervisor has given no Status. The client to whom the execution belongs may still be owed a last frame.
	delivered := wire.Offsets{
		Stdout: max(request.From.Stdout, output.next[wire.Stdout]), Stderr: max(request.From.Stderr, output.next[wire.Stderr]),
	}
	record, known := r.Entry.Execution(request.ID)
	isItsClient := known && !request.Peek && (output.attached || record.Session == request.Session)
	switch code := wire.CodeOf(err); {
	case isItsClient && code == wire.Gone:
		return client.Send(lastFrameAfterRunner(r.Entry, record.Execution, delivered))
	case isItsClient && code == wire.NotFound && record.Phase == wire.Ended && covers(delivered, record.Written):
		return client.Send(record.Execution) // only the last frame was lost, and the supervisor has forgotten it
	default:
		return err
	}
}

// completeAttach checks an Attach, adds the kernel's count of kills, and drops a Prepare that was done before.
func (r *Runner) completeAttach(request *wire.Attach) error {
	if max(len(request.Session.ID), len(request.Session.Coordinator)) > maxID {
		return wire.Failf(wire.Invalid, "a session's ids must have at most %d bytes", maxID)
	}
	request.OOMKills = r.Memory().Kills
	if request.Prepare != nil {
		_, known, err := r.findPrepared(*request.Prepare)
		if err != nil {
			return err
		}
		if request.Prepare.OOMKills = request.OOMKills; known {
			request.Prepare = nil
		}
	}
	if record, known := r.Entry.Execution(request.ID); known && !request.Peek && record.Session == request.Session {
		return nil // attaching again after a broken link does not count as activity
	}
	return r.noteUse()
}

// relayAttachment relays input and output, and returns the record once the Status has come.
func (r *Runner) relayAttachment(client *wire.Conn, request wire.Attach, output *outputCheck) (record journal.Execution, err error) {
	x, err := r.open(request)
	if err != nil {
		return record, err
	}
	defer x.close()
	go x.relayInput(client, allowInput)
	tap := r.kept.tap(request)
	defer tap.close()
	err = x.relayAnswer(client, func(frame wire.Frame) (last bool, err error) {
		if frame.Kind != wire.KindStatus {
			if err := output.check(frame, x.sent.Load()); err != nil {
				return false, err
			}
			return false, tap.take(frame, client)
		}
		if record, err = r.observeAnswer(request.ID, frame); err == nil && record.Phase != wire.Ended && !request.Peek {
			err = violation("an attachment ended before its program")
		}
		return true, err
	})
	return record, err
}

func allowInput(frame wire.Frame) error {
	if frame.Kind == wire.KindChunk || frame.Kind == wire.KindAck || frame.Kind == wire.KindInputEnd {
		return nil
	}
	return allowNothing(frame)
}
