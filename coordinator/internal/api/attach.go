package api

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/coder/websocket"
	"github.com/hashicorp/go-hclog"

	"nereus/coordinator/client"
	"nereus/coordinator/internal/control"
	"nereus/coordinator/internal/execution"
	"nereus/shared/link"
	"nereus/shared/verdict"
	"nereus/shared/wire"
)

const (
	// statusSuperseded closes the WebSocket of a detached execution to which another client has attached.
	statusSuperseded websocket.StatusCode = 4409
	// verdictWait is how long a stream that the coordinator ends waits for its program's verdict. It leaves a shutdown
	// time to send the last message.
	verdictWait = cleanupTime * 2 / 3
)

// streamOptions are the parameters by which a client leaves Poseidon's stream.
type streamOptions struct{ verdict, binary, control bool }

func (s *Server) attach(w *exchange, r *http.Request) error {
	q := queryOf(r)
	options := streamOptions{q.flag("verdict", false), q.flag("binary", false), q.flag("control", false)}
	runner, id, from := s.runner(r), q.Get("executionID"), q.offsets()
	q.fail(checkHandshake(r))
	if q.err != nil {
		return q.err
	}
	// Attaching starts the program, so it is seen through even if the client leaves meanwhile.
	attaching, cancel := context.WithTimeout(s.lifetime.working, wire.PreparedLifetime)
	defer cancel()
	program, err := runner.Attach(attaching, id, from)
	if err != nil {
		return s.lifetime.blameShutdown(err)
	}
	if program.Detached {
		s.lifetime.countAs(w, follower)
	} else {
		s.lifetime.countAs(w, attachedProgram)
	}
	var streamErr error
	if socket, err := acceptSocket(s.lifetime.cleanup, w.ResponseWriter, r, w.timeout); err == nil {
		defer socket.release(s.lifetime.staying)
		streamErr = s.converse(socket, program, options)
	}
	if err := errors.Join(streamErr, program.Close(s.lifetime.cleanup)); err != nil {
		s.log.Warn("execution broke off", "caller", w.caller.Name, "runner_id", runner.ID, "execution_id", hclog.Quote(id), "error", err)
	}
	return nil
}

// checkHandshake keeps a request that cannot become a WebSocket from using up an execution.
func checkHandshake(r *http.Request) error {
	has := func(header, token string) bool {
		return slices.ContainsFunc(headerTokens(r.Header, header), func(t string) bool { return strings.EqualFold(t, token) })
	}
	if r.Method != http.MethodGet || !has("Connection", "upgrade") || !has("Upgrade", "websocket") ||
		!has("Sec-WebSocket-Version", "13") || r.Header.Get("Sec-WebSocket-Key") == "" {
		return badRequest("the request is no WebSocket handshake of version 13")
	}
	return nil
}

// converse joins a WebSocket and a program until either ends. It returns only errors that are not the client's.
func (s *Server) converse(socket *socket, program *execution.Attachment, options streamOptions) error {
	stage := s.lifetime.working
	var reader sync.WaitGroup
	defer reader.Wait()
	present, left := context.WithCancel(socket.alive)
	following, stop := until(present, stage)
	defer stop()
	reader.Go(func() {
		defer left()
		(&inputReader{socket: socket, program: program, control: options.control}).run(following)
	})

	out := newOutputWriter(socket, program, options)
	start := client.Message{Type: client.Start}
	if program.Detached && options.control {
		start.StdinOffset = &program.StdinOffset
	}
	out.send(start)
	record, err := program.Follow(following, func(piece execution.Output) error {
		out.pass(piece)
		return socket.conn.awaitRoom(following)
	})
	switch {
	case present.Err() != nil:
	case err == nil:
		out.end(lastMessage(*record.Verdict), record)
	case errors.Is(err, execution.ErrSuperseded):
		_ = socket.Close(statusSuperseded, execution.ErrSuperseded.Error())
	case program.Detached && (stage.Err() != nil || errors.Is(err, control.ErrHandedOver)):
		_ = socket.Close(websocket.StatusServiceRestart, errShuttingDown.Message)
	case program.Detached:
		_ = socket.Close(websocket.StatusInternalError, closeReason(err.Error()))
		return err
	case stage.Err() != nil:
		out.end(failure(client.FailureGeneral), s.abort(program, "the coordinator shut down"))
	default:
		out.end(failure(client.FailureGeneral), s.abort(program, "the coordinator lost its output: "+err.Error()))
		return err
	}
	return nil
}

// abort cancels a program whose stream cannot go on, and returns its record, which always has a verdict. That is the
// program's own if it had ended already.
func (s *Server) abort(program *execution.Attachment, cause string) link.Execution {
	defer s.lifetime.needNode()()
	ctx, cancel := context.WithTimeout(s.lifetime.cleanup, verdictWait)
	defer cancel()
	record, _ := program.Cancel(ctx)
	cancelled := verdict.New(verdict.Cancelled, verdict.FromCoordinator, time.Now(), cause)
	switch own := record.Verdict; {
	case own == nil: // its node is out of reach, and cancels it as soon as it learns that the client is gone
		cancelled.Inferred = true
	case own.Reason == verdict.Cancelled && own.Cause == "":
		cancelled = own.With(cancelled.Evidence...)
	default:
		return record
	}
	cancelled.Cause = cause
	record.Verdict = &cancelled
	return record
}
