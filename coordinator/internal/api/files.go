package api

import (
	"cmp"
	"io"
	"mime"
	"net/http"
	"path"
	"slices"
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
	if i := slices.IndexFunc(update.Copy, func(file client.File) bool { return file.StdoutOf != nil }); i >= 0 {
		return badRequest("copy[%d].stdoutOf: only a step's files can have it", i)
	}
	runner := s.runner(r)
	runner.Blobs = s.share(w)
	if err := requireBlobs(r.Context(), runner.Blobs, update.Copy); err != nil {
		return err
	}
	updated, err := runner.Update(r.Context(), update)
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
	file := client.File{Path: q.path(""), Owner: client.Owner(q.Get("owner")), Mode: q.Get("mode")}
	if strings.HasSuffix(file.Path, "/") {
		q.fail(badRequest("path: %.100q names a directory", file.Path))
	}
	if q.fail(checkFile("", file)); q.err != nil {
		return q.err
	}
	updated, err := s.runner(r).Upload(r.Context(), file, w)
	w.discardBody(maxFilesSize)
	return answerUpload(w, updated, err)
}

func answerUpload(w *exchange, updated wire.Updated, err error) error {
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
	withHidden := q.flag("hidden", false)
	if q.err != nil {
		return q.err
	}
	parts, err := s.runner(r).List(r.Context(), list, withHidden, w.memory)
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
		describeBytes(w, size)
		w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": path.Base(download.Path)}))
		return w
	})
	return s.abortIfBegun(r, begun, err)
}

// abortIfBegun ends a download. Once that has begun, only a broken connection can tell the client of an error.
func (s *Server) abortIfBegun(r *http.Request, begun bool, err error) error {
	if err != nil && begun {
		s.log.Debug("download broke off", "route", r.Pattern, "runner_id", r.PathValue("runnerId"), "error", err)
		panic(http.ErrAbortHandler)
	}
	return err
}
