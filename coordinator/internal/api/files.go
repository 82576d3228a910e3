package api

import (
	"cmp"
	"io"
	"mime"
	"net/http"
	"path"
	"strconv"
	"strings"

	"nereus/coordinator/client"
	"nereus/coordinator/internal/execution"
	"nereus/shared/wire"
)

func (s *Server) updateFiles(w *exchange, r *http.Request) error {
	var update client.FileUpdate
	if err := w.readBody(maxFilesSize, &update); err != nil {
		return err
	}
	if err := cmp.Or(checkPaths("delete", update.Delete), checkFiles("copy", update.Copy)); err != nil {
		return err
	}
	updated, err := s.runner(r).Update(r.Context(), update)
	if err != nil {
		return err
	}
	if updated.Failed > 0 {
		return refuse(http.StatusInternalServerError, "%s", execution.DescribeFailures(updated))
	}
	return noContent(w)
}

func (s *Server) upload(w *exchange, r *http.Request) error {
	q := queryOf(r)
	file := q.path("")
	if strings.HasSuffix(file, "/") {
		q.fail(badRequest("path: %.100q names a directory", file))
	}
	if q.err != nil {
		return q.err
	}
	updated, err := s.runner(r).Upload(r.Context(), file, w)
	if err != nil {
		return err
	}
	if updated.Failed > 0 {
		return refuse(http.StatusFailedDependency, "%s", execution.DescribeFailures(updated))
	}
	return noContent(w)
}

func (s *Server) listFiles(w *exchange, r *http.Request) error {
	q := queryOf(r)
	list := wire.List{Path: q.path("./"), Recursive: q.flag("recursive", true), Privileged: q.flag("privilegedExecution", false)}
	if q.err != nil {
		return q.err
	}
	parts, err := s.runner(r).List(r.Context(), list, w.memory)
	if err != nil {
		return err
	}
	return w.streamAnswer(func(j *jsonStream) {
		j.member("files").array(func() {
			for _, part := range parts {
				for _, entry := range part {
					j.raw(encoded(fileEntryOf(entry)))
				}
			}
		})
	})
}

func (s *Server) download(w *exchange, r *http.Request) error {
	q := queryOf(r)
	download := wire.Download{Path: q.path(""), Privileged: q.flag("privilegedExecution", false)}
	if q.err != nil {
		return q.err
	}
	begun := false
	err := s.runner(r).Download(r.Context(), download, func(size int64) io.Writer {
		begun = true
		w.Header().Set("Content-Type", "application/octet-stream")
		w.Header().Set("Content-Length", strconv.FormatInt(size, 10))
		w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": path.Base(download.Path)}))
		return w
	})
	if err != nil && begun {
		// All that is left to tell the client is a broken connection, short of Content-Length.
		s.log.Debug("download broke off", "runner_id", r.PathValue("runnerId"), "error", err)
		panic(http.ErrAbortHandler)
	}
	return err
}
