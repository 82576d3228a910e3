package api

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"

	"github.com/google/uuid"

	"nereus/coordinator/client"
	"nereus/coordinator/internal/control"
	"nereus/coordinator/internal/explain"
	"nereus/coordinator/internal/fleet"
	"nereus/shared/link"
	"nereus/shared/wire"
)

// executeRequest tells a missing command from an empty one.
type executeRequest struct {
	client.ExecuteRequest
	Command optional[string] `json:"command"`
}

func (s *Server) execute(w *exchange, r *http.Request) error {
	var request executeRequest
	if err := w.readBody(maxRequestSize, &request); err != nil {
		return err
	}
	runner := s.runner(r)
	key, keyErr := w.idempotencyKey()
	prepare, err := prepareOf(runner.ID, key, request)
	if err := cmp.Or(keyErr, err); err != nil {
		return err
	}
	if _, err := runner.Prepare(r.Context(), prepare); err != nil {
		if wire.CodeOf(err) == wire.Conflict && key != "" {
			return errKeyReused
		}
		return err
	}
	prepared := client.Prepared{WebSocketURL: webSocketURL(r, runner.ID, prepare.ID)}
	if request.Detached {
		prepared.ExecutionID = prepare.ID
	}
	return w.answer(prepared)
}

// prepareOf derives the id from the key, so that the runner itself recognises a repetition, whichever coordinator asks.
func prepareOf(runnerID, key string, request executeRequest) (wire.Prepare, error) {
	spec, err := specOf("", request.Command, request.Program)
	if err != nil {
		return wire.Prepare{}, err
	}
	spec.Pipes, spec.Size, spec.Detached = request.Pipes, wire.Size(request.TerminalSize), request.Detached
	spec.AwaitClient = request.AwaitClient
	if spec.Pipes && spec.Size != (wire.Size{}) {
		return wire.Prepare{}, badRequest("terminalSize: a program on pipes has no terminal")
	}
	if key == "" {
		return wire.Prepare{ID: uuid.NewString(), Spec: spec}, nil
	}
	id := uuid.NewSHA1(uuid.NameSpaceURL, []byte(runnerID+"\x00"+key))
	return wire.Prepare{ID: id.String(), Digest: digest(spec), Spec: spec}, nil
}

func webSocketURL(r *http.Request, runnerID, executionID string) string {
	address := url.URL{
		Scheme: "ws", Host: r.Host, Path: client.BasePath + "/runners/" + runnerID + "/websocket", RawQuery: "executionID=" + executionID,
	}
	if r.TLS != nil {
		address.Scheme = "wss"
	}
	return address.String()
}

// getExecution reads the driver's record, so it works after the runner's end and does not count as activity.
func (s *Server) getExecution(w *exchange, r *http.Request) error {
	runner, err := s.record(r)
	if err != nil {
		return err
	}
	id := r.PathValue("executionId")
	switch record, found := explain.FindExecution(runner, id); {
	case found:
		return w.answer(executionOf(record))
	case runner.Linked:
		return refuse(http.StatusNotFound, "runner %s has no execution %.100q", runner.ID, id)
	case runner.Verdict != nil:
		return control.Gone(runner.Entry)
	default:
		return fmt.Errorf("%w: the driver of node %s cannot be asked", fleet.ErrNodeUnreachable, runner.NodeName)
	}
}

func (s *Server) cancel(w *exchange, r *http.Request) error {
	record, err := s.control(r, wire.Control{Cancel: true})
	if err != nil {
		return err
	}
	return w.answer(executionOf(record))
}

func (s *Server) signal(w *exchange, r *http.Request) error {
	var request client.SignalRequest
	if err := w.readBody(maxRequestSize, &request); err != nil {
		return err
	}
	number, err := signalNumber(request.Signal)
	if err != nil {
		return err
	}
	if _, err := s.control(r, wire.Control{Signal: number}); err != nil {
		return err
	}
	return noContent(w)
}

func (s *Server) control(r *http.Request, action wire.Control) (link.Execution, error) {
	action.ID = r.PathValue("executionId")
	return s.runner(r).Control(r.Context(), action)
}
