package api

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"

	"nereus/coordinator/client"
	"nereus/coordinator/internal/execution"
	"nereus/coordinator/internal/store"
	"nereus/shared/link"
)

func checkDigest(field string, digest link.Digest) error {
	if !digest.Valid() {
		return badRequest("%s: want sha256: and 64 hexadecimal digits in lower case, got %.80q", field, digest)
	}
	return nil
}

// requireBlobs refuses a request whose files name blobs that the store lacks, and keeps the others from expiring.
func (s *Server) requireBlobs(ctx context.Context, lists ...[]client.File) error {
	digests := execution.BlobsOf(lists...)
	if err := checkCount("blobs", len(digests), maxFiles); err != nil || len(digests) == 0 {
		return err
	}
	return s.options.Store.Require(ctx, digests)
}

// ofBlob makes a handler of one for the blob that the path names.
func ofBlob(serve func(*exchange, *http.Request, link.Digest) error) handler {
	return func(w *exchange, r *http.Request) error {
		digest := link.Digest(r.PathValue("digest"))
		if err := checkDigest("digest", digest); err != nil {
			return err
		}
		err := serve(w, r, digest)
		if _, missing := errors.AsType[store.MissingError](err); missing {
			return refuse(http.StatusNotFound, "%v", err)
		}
		return err
	}
}

func (s *Server) putBlob(w *exchange, r *http.Request, digest link.Digest) error {
	created, err := s.options.Store.Put(r.Context(), digest, w, r.ContentLength)
	if err != nil {
		w.discardBody(maxFilesSize)
		return err
	}
	if created {
		w.WriteHeader(http.StatusCreated)
		return nil
	}
	return noContent(w)
}

func (s *Server) headBlob(w *exchange, r *http.Request, digest link.Digest) error {
	size, err := s.options.Store.Use(r.Context(), digest)
	if err == nil {
		describeBytes(w, size)
	}
	return err
}

func (s *Server) getBlob(w *exchange, r *http.Request, digest link.Digest) error {
	if _, err := s.options.Store.Use(r.Context(), digest); err != nil {
		return err
	}
	begun := false
	err := s.options.Store.Read(r.Context(), digest, func(size int64) io.Writer {
		begun = true
		describeBytes(w, size)
		return w
	})
	return s.abortIfBegun(r, begun, err)
}

func (s *Server) deleteBlob(w *exchange, r *http.Request, digest link.Digest) error {
	if err := s.options.Store.Delete(r.Context(), digest); err != nil {
		return err
	}
	return noContent(w)
}

func describeBytes(w http.ResponseWriter, size int64) {
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Length", strconv.FormatInt(size, 10))
}
