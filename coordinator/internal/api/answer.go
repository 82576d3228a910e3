package api

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strconv"

	"nereus/coordinator/client"
)

// WriteJSON sends a whole answer.
func WriteJSON(w http.ResponseWriter, status int, value any) { _ = writeJSON(w, w, status, value) }

// WriteError sends the answer that an error of the coordinator, of a runner or of type *client.Error calls for.
func WriteError(w http.ResponseWriter, err error) {
	refusal := refusalOf(err)
	if refusal.Message == "" {
		w.WriteHeader(refusal.Status)
		return
	}
	WriteJSON(w, refusal.Status, refusal)
}

func writeJSON(w http.ResponseWriter, body io.Writer, status int, value any) error {
	text, err := json.Marshal(value)
	if err != nil {
		WriteError(w, fmt.Errorf("encode the answer: %w", err))
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(text)))
	w.WriteHeader(status)
	_, err = body.Write(text)
	return err
}

// answer ends a handler with a 200. A client that has gone cannot be told of anything, so there is no error.
func (s *Server) answer(w http.ResponseWriter, r *http.Request, value any) error {
	_ = writeJSON(w, s.timed(w, r), http.StatusOK, value)
	return nil
}

func noContent(w http.ResponseWriter) error {
	w.WriteHeader(http.StatusNoContent)
	return nil
}

func refuse(status int, format string, args ...any) error {
	return &client.Error{Status: status, Message: fmt.Sprintf(format, args...)}
}

func badRequest(format string, args ...any) error {
	return refuse(http.StatusBadRequest, format, args...)
}
