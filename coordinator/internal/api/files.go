package api

import (
	"cmp"
	"fmt"
	"io"
	"mime"
	"net/http"
	"path"
	"strconv"
	"strings"

	"nereus/coordinator/client"
	"nereus/shared/wire"
)

func (s *Server) updateFiles(w http.ResponseWriter, r *http.Request) error {
	var update client.FileUpdate
	if err := s.readBody(w, r, maxFilesSize, &update); err != nil {
		return err
	}
	if err := cmp.Or(checkPaths("delete", update.Delete), checkFiles("copy", update.Copy)); err != nil {
		return err
	}
	updated, err := s.addressed(r).Update(r.Context(), update)
	if err != nil {
		return err
	}
	if updated.Failed > 0 {
		return refuse(http.StatusInternalServerError, "%s", describeFailures(updated))
	}
	return noContent(w)
}

func describeFailures(updated wire.Updated) string {
	text := strings.Join(updated.Failures, "; ")
	if more := updated.Failed - len(updated.Failures); more > 0 {
		text += fmt.Sprintf("; and %d more", more)
	}
	return text
}

func (s *Server) upload(w http.ResponseWriter, r *http.Request) error {
	q := queryOf(r)
	file := q.path("")
	if strings.HasSuffix(file, "/") {
		q.fail(badRequest("path: %.100q names a directory", file))
	}
	if q.err != nil {
		return q.err
	}
	updated, err := s.addressed(r).Upload(r.Context(), file, s.timed(w, r))
	if err != nil {
		return err
	}
	if updated.Failed > 0 {
		return refuse(http.StatusFailedDependency, "%s", describeFailures(updated))
	}
	return noContent(w)
}

func (s *Server) listFiles(w http.ResponseWriter, r *http.Request) error {
	q := queryOf(r)
	list := wire.List{Path: q.path("./"), Recursive: q.flag("recursive", true), Privileged: q.flag("privilegedExecution", false)}
	if q.err != nil {
		return q.err
	}
	entries, err := s.addressed(r).List(r.Context(), list)
	if err != nil {
		return err
	}
	return s.answer(w, r, client.FileList{Files: each(entries, fileEntryOf)})
}

func (s *Server) download(w http.ResponseWriter, r *http.Request) error {
	q := queryOf(r)
	download := wire.Download{Path: q.path(""), Privileged: q.flag("privilegedExecution", false)}
	if q.err != nil {
		return q.err
	}
	begun := false
	err := s.addressed(r).Download(r.Context(), download, func(size int64) io.Writer {
		begun = true
		w.Header().Set("Content-Type", "application/octet-stream")
		w.Header().Set("Content-Length", strconv.FormatInt(size, 10))
		w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": path.Base(download.Path)}))
		return s.timed(w, r)
	})
	if err != nil && begun {
		// All that is left to tell the client is a broken connection, short of Content-Length.
		s.log.Debug("download broke off", "runner_id", r.PathValue("runnerId"), "error", err)
		panic(http.ErrAbortHandler)
	}
	return err
}
