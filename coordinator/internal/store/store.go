// Package store keeps blobs and snapshots in a folder or an S3 service, within a size, until they expire.
//
// Any number of coordinators may share a store. They need no lock: an entry appears whole or not at all, never changes,
// and has the time of its last use beside it.
package store

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/errgroup"

	"nereus/coordinator/internal/traffic"
	"nereus/shared/link"
)

const (
	// MaxBlobSize is within what S3 takes in one request.
	MaxBlobSize = 4 << 30
	// format begins every key, and names the version of the layout.
	format = "v1/"
	// blobsPrefix is followed by the caller's name and the digits of the digest.
	blobsPrefix = format + "blobs/"

	bufferSize = 256 << 10
	// parallelChecks is how many blobs of one request are looked up at once.
	parallelChecks = 16
)

// The errors of a Store wrap one of these, or are a MissingError, or stem from the caller's reader or writer.
var (
	ErrUnavailable = errors.New("the store is unavailable")
	ErrFull        = errors.New("the store is full")
	ErrShareFull   = errors.New("the share of the store is full")
	ErrTooLarge    = errors.New("the content is too large")
	ErrMismatch    = errors.New("the content does not have the digest")
	ErrDamaged     = errors.New("the store has a damaged entry")
)

// MissingError names blobs that the store does not have.
type MissingError struct{ Digests []string }

func (e MissingError) Error() string {
	const named = 10
	text := "the store lacks " + strings.Join(e.Digests[:min(len(e.Digests), named)], ", ")
	if more := len(e.Digests) - named; more > 0 {
		text += fmt.Sprintf(" and %d more", more)
	}
	return text
}

// entry is what a backend knows of a key.
type entry struct {
	key  string
	size int64
	used time.Time
}

// backend is a folder or a bucket. For a key that it does not have, the error is fs.ErrNotExist.
type backend interface {
	// adopt stores a whole draft.
	adopt(ctx context.Context, key string, draft *os.File, size int64, digest link.Digest) error
	open(ctx context.Context, key string) (content io.ReadCloser, size int64, err error)
	stat(ctx context.Context, key string) (entry, error)
	// touch makes the present time that of the last use.
	touch(ctx context.Context, key string) error
	remove(ctx context.Context, key string) error
	list(ctx context.Context, prefix string, visit func(entry)) error
	// names returns, in order, the first n names past after that follow a prefix which ends in a slash.
	names(ctx context.Context, prefix, after string, n int) ([]string, error)
}

// Options configure a Store.
type Options struct {
	// Dir holds the uploads under way, and the store itself unless S3 is set.
	Dir string
	// S3 is an address such as https://s3.example.com/bucket/prefix. The credentials are the usual AWS_* variables.
	S3   string
	Size int64
	// Shares bounds what each caller may have, by name. One that it lacks may fill the store.
	Shares  map[string]int64
	Expiry  time.Duration
	Traffic *traffic.Meter
	Log     hclog.Logger
}

// Store is safe for concurrent use.
type Store struct {
	options Options
	backend backend
	// grain is how stale the time of a last use may be, so that not every use costs a write.
	grain time.Duration
	room  *room
}

// New touches neither folder nor bucket, so that a coordinator without blobs needs none.
func New(options Options) (_ *Store, err error) {
	options.Log = cmp.Or(options.Log, hclog.NewNullLogger())
	s := &Store{options: options, backend: folder(options.Dir), room: newRoom(), grain: min(max(options.Expiry/10, time.Second), time.Hour)}
	if options.S3 != "" {
		s.backend, err = newBucket(options.S3, stallTimeout)
	}
	return s, err
}

// Share is one caller's part of a store. It has nothing of another's, not even the same content.
type Share struct {
	*Store
	caller string
}

// Of returns a caller's part. The name must pass link.ValidCaller.
func (s *Store) Of(caller string) *Share { return &Share{s, caller} }

func (s *Share) keyOf(digest link.Digest) string { return blobsPrefix + s.caller + "/" + digest.Hex() }

// callerOf returns who owns an entry. Every key has the form FORMAT/KIND/CALLER/NAME.
func callerOf(key string) string {
	_, rest, _ := strings.Cut(strings.TrimPrefix(key, format), "/")
	caller, _, _ := strings.Cut(rest, "/")
	return caller
}

// failure returns the caller's error for one that a backend gave about a blob.
func failure(digest link.Digest, err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return MissingError{[]string{string(digest)}}
	}
	return unavailable(err)
}

func unavailable(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, err)
}

func isMissing(err error) bool {
	_, missing := errors.AsType[MissingError](err)
	return missing
}

// CannotSupply reports whether a read has failed because of the store, and not because of its writer.
func CannotSupply(err error) bool {
	return isMissing(err) || errors.Is(err, ErrNoSnapshot) || errors.Is(err, ErrDamaged) || errors.Is(err, ErrUnavailable)
}

// Use returns a blob's size, and keeps it for the time of expiry from now.
func (s *Share) Use(ctx context.Context, digest link.Digest) (int64, error) {
	found, err := s.backend.stat(ctx, s.keyOf(digest))
	if err == nil && time.Since(found.used) > s.grain {
		err = s.backend.touch(ctx, found.key)
	}
	return found.size, failure(digest, err)
}

// Require uses all the blobs. A MissingError names all that are missing.
func (s *Share) Require(ctx context.Context, digests []link.Digest) error {
	missing := make([]string, len(digests))
	checks, ctx := errgroup.WithContext(ctx)
	checks.SetLimit(parallelChecks)
	for i, digest := range digests {
		checks.Go(func() error {
			_, err := s.Use(ctx, digest)
			if isMissing(err) {
				missing[i], err = string(digest), nil
			}
			return err
		})
	}
	if err := checks.Wait(); err != nil {
		return err
	}
	if missing = slices.DeleteFunc(missing, func(digest string) bool { return digest == "" }); len(missing) > 0 {
		return MissingError{missing}
	}
	return nil
}

// Read writes a blob to the writer that begin returns. It holds back the end until it has checked the digest. A blob that
// fails the check is removed, so that its client will learn that it is missing.
func (s *Share) Read(ctx context.Context, digest link.Digest, begin func(size int64) io.Writer) error {
	return s.read(ctx, traffic.BlobOut, s.keyOf(digest), digest, begin, func(err error) error {
		if errors.Is(err, ErrDamaged) {
			return cmp.Or(s.Delete(ctx, digest), failure(digest, fs.ErrNotExist))
		}
		return failure(digest, err)
	})
}

// read is Read for any entry. Fail makes the caller's error of ErrDamaged, or of the backend's when it opens the entry.
func (s *Store) read(
	ctx context.Context, flow traffic.Flow, key string, digest link.Digest, begin func(size int64) io.Writer, fail func(error) error,
) error {
	content, size, err := s.backend.open(ctx, key)
	if err != nil {
		return fail(err)
	}
	defer content.Close()
	var out io.Writer
	sum, buffer := sha256.New(), make([]byte, min(size, bufferSize))
	for left := size; ; {
		part := buffer[:min(left, bufferSize)]
		if _, err := io.ReadFull(content, part); err != nil {
			return unavailable(err)
		}
		sum.Write(part)
		if left -= int64(len(part)); left == 0 && link.DigestOf(sum.Sum(nil)) != digest {
			s.options.Log.Error("an entry is damaged", "key", key)
			return fail(ErrDamaged)
		}
		if out == nil {
			out = s.options.Traffic.Writer(flow, begin(size))
		}
		if _, err := out.Write(part); err != nil || left == 0 {
			return err
		}
	}
}

// Delete removes a blob.
func (s *Share) Delete(ctx context.Context, digest link.Digest) error {
	return failure(digest, s.removeKey(ctx, s.keyOf(digest)))
}

func (s *Store) removeKey(ctx context.Context, key string) error {
	found, err := s.backend.stat(ctx, key)
	if err != nil {
		return err
	}
	return s.remove(ctx, found)
}

func (s *Store) remove(ctx context.Context, found entry) error {
	err := s.backend.remove(ctx, found.key)
	if err == nil {
		s.room.free(found)
	}
	return err
}
