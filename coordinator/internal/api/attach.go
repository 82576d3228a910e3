package api

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/coder/websocket"
	"github.com/hashicorp/go-hclog"

	"nereus/coordinator/client"
	"nereus/coordinator/internal/execution"
	"nereus/shared/wire"
)

// statusSuperseded closes the WebSocket of a detached execution to which another client has attached.
const statusSuperseded websocket.StatusCode = 4409

// streamOptions are the parameters by which a client leaves Poseidon's stream.
type streamOptions struct{ verdict, binary, control bool }

func (s *Server) attach(w http.ResponseWriter, r *http.Request) error {
	q := queryOf(r)
	options := streamOptions{q.flag("verdict", false), q.flag("binary", false), q.flag("control", false)}
	runner, id, from := s.addressed(r), q.Get("executionID"), q.offsets()
	q.fail(checkHandshake(r))
	if q.err != nil {
		return q.err
	}
	// Attaching starts the program, so it is seen through even if the client leaves meanwhile.
	attaching, cancel := context.WithTimeout(s.lifetime.working, wire.PreparedLifetime)
	defer cancel()
	program, err := runner.Attach(attaching, id, from)
	if err != nil {
		return err
	}
	stage := s.lifetime.working
	if program.Detached {
		stage = s.lifetime.draining
	}
	err = s.converse(stage, w, r, program, options)
	if err := errors.Join(err, program.Close(s.lifetime.tidying)); err != nil {
		s.log.Warn("execution broke off", "runner_id", runner.ID, "execution_id", hclog.Quote(id), "error", err)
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
func (s *Server) converse(stage context.Context, w http.ResponseWriter, r *http.Request, program *execution.Attachment, options streamOptions) error {
	heart := newHeartbeat(s.options.ClientTimeout, program.InputBlocked)
	socket, err := websocket.Accept(w, r, &websocket.AcceptOptions{
		Subprotocols: []string{subprotocol},
		// A page of another origin knows neither the token nor the id of an execution.
		InsecureSkipVerify: true,
		OnPongReceived:     func(context.Context, []byte) { heart.beat() },
	})
	if err != nil {
		return nil // Accept has told the client
	}
	present, left := context.WithCancel(s.lifetime.tidying)
	following, stop := until(present, stage)
	defer stop()
	context.AfterFunc(present, func() { _ = socket.CloseNow() })

	var helpers sync.WaitGroup
	defer helpers.Wait()
	defer left()
	helpers.Go(func() {
		defer left()
		(&inputReader{socket: socket, program: program, control: options.control, heard: heart.beat}).run(following)
	})
	helpers.Go(func() {
		defer left()
		heart.watch(present, socket)
	})

	out := newOutputWriter(socket, program, options)
	out.send(client.Message{Type: client.Start})
	record, err := program.Follow(following, out.pass)
	switch {
	case present.Err() != nil || out.err != nil:
		return nil
	case err == nil:
		out.end(present, record)
	case errors.Is(err, execution.ErrSuperseded):
		_ = socket.Close(statusSuperseded, execution.ErrSuperseded.Error())
	case program.Detached && stage.Err() != nil:
		_ = socket.Close(websocket.StatusServiceRestart, errShuttingDown.Message)
	default:
		out.fail(present)
		return err
	}
	return nil
}
