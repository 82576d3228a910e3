package api

import (
	"cmp"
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
func requireBlobs(ctx context.Context, share *store.Share, lists ...[]client.File) error {
	digests := execution.BlobsOf(lists...)
	if err := checkCount("blobs", len(digests), maxFiles); err != nil || len(digests) == 0 {
		return err
	}
	return share.Require(ctx, digests)
}

// ofBlob makes a handler of one for the blob that the path names.
func (s *Server) ofBlob(serve func(*exchange, *http.Request, *store.Share, link.Digest) error) handler {
	return func(w *exchange, r *http.Request) error {
		digest := link.Digest(r.PathValue("digest"))
		share, ownerErr := s.namedShare(w)
		if err := cmp.Or(checkDigest("digest", digest), ownerErr); err != nil {
			return err
		}
		err := serve(w, r, share, digest)
		if _, missing := errors.AsType[store.MissingError](err); missing {
			return refuse(http.StatusNotFound, "%v", err)
		}
		return err
	}
}

func putBlob(w *exchange, r *http.Request, share *store.Share, digest link.Digest) error {
	created, err := share.Put(r.Context(), digest, w, r.ContentLength)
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

func headBlob(w *exchange, r *http.Request, share *store.Share, digest link.Digest) error {
	size, err := share.Use(r.Context(), digest)
	if err == nil {
		describeBytes(w, size)
	}
	return err
}

func (s *Server) getBlob(w *exchange, r *http.Request, share *store.Share, digest link.Digest) error {
	if _, err := share.Use(r.Context(), digest); err != nil {
		return err
	}
	begun := false
	err := share.Read(r.Context(), digest, func(size int64) io.Writer {
		begun = true
		describeBytes(w, size)
		return w
	})
	return s.abortIfBegun(r, begun, err)
}

func deleteBlob(w *exchange, r *http.Request, share *store.Share, digest link.Digest) error {
	if err := share.Delete(r.Context(), digest); err != nil {
		return err
	}
	return noContent(w)
}

func describeBytes(w http.ResponseWriter, size int64) {
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Length", strconv.FormatInt(size, 10))
}
