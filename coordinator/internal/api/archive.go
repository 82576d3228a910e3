package api

import (
	"io"
	"net/http"

	"nereus/coordinator/client"
	"nereus/shared/wire"
)

func (s *Server) putArchive(w *exchange, r *http.Request) error {
	q := queryOf(r)
	owner := client.Owner(q.Get("owner"))
	request := wire.Unpack{Path: q.path("./"), ForUser: owner == client.OwnerUser}
	if q.fail(checkOwner("owner", owner)); q.err != nil {
		return q.err
	}
	updated, err := s.runner(r).Unpack(r.Context(), request, w, w.memory)
	w.discardBody(maxFilesSize) // tar pads an archive beyond its end
	return answerUpload(w, updated, err)
}

func (s *Server) getArchive(w *exchange, r *http.Request) error {
	q := queryOf(r)
	request := wire.Pack{Path: q.path("./"), Privileged: q.flag("privilegedExecution", false)}
	if q.err != nil {
		return q.err
	}
	begun := false
	err := s.runner(r).Pack(r.Context(), request, func() io.Writer {
		begun = true
		w.Header().Set("Content-Type", "application/x-tar")
		return w
	})
	return s.abortIfBegun(r, begun, err)
}
