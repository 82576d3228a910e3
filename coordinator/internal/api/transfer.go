package api

import (
	"io"
	"net/http"
	"time"
)

// transfer is a request's body and its answer's, either of which fails when the client stalls it for too long.
type transfer struct {
	body       io.Reader
	answer     http.ResponseWriter
	connection *http.ResponseController
	timeout    time.Duration
}

func (s *Server) timed(w http.ResponseWriter, r *http.Request) transfer {
	return transfer{r.Body, w, http.NewResponseController(w), s.options.ClientTimeout}
}

func (t transfer) Read(p []byte) (int, error) {
	_ = t.connection.SetReadDeadline(time.Now().Add(t.timeout))
	n, err := t.body.Read(p)
	if err == nil || err == io.EOF {
		_ = t.connection.SetReadDeadline(time.Time{})
		return n, err
	}
	return n, badRequest("the body broke off: %v", err)
}

func (t transfer) Write(p []byte) (int, error) {
	_ = t.connection.SetWriteDeadline(time.Now().Add(t.timeout))
	return t.answer.Write(p)
}
