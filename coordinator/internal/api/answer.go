package api

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"

	"nereus/coordinator/client"
)

// writeError sends the answer that an error of the coordinator, of a runner or of type *client.Error calls for.
func writeError(w http.ResponseWriter, err error) {
	refusal := refusalOf(err)
	if refusal.RetryAfter > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(int(refusal.RetryAfter.Seconds())))
	}
	if refusal.Message == "" {
		w.WriteHeader(refusal.Status)
		return
	}
	_ = writeJSON(w, refusal.Status, encoded(refusal))
}

func writeJSON(w http.ResponseWriter, status int, text []byte) error {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(text)))
	w.WriteHeader(status)
	_, err := w.Write(text)
	return err
}

// answer ends a handler with a 200. A client that has gone cannot be told of anything, so that is no error.
func (w *exchange) answer(value any) error {
	text, err := json.Marshal(value)
	if err != nil {
		return fmt.Errorf("encode the answer: %w", err)
	}
	if err := w.memory.Take(len(text)); err != nil {
		return err
	}
	_ = writeJSON(w, http.StatusOK, text)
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
