package store

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"nereus/shared/link"
)

// draftsDir holds uploads until their digest is checked. So nothing else ever reaches a backend under a blob's name.
const draftsDir = format + "drafts"

var errNoDir = errors.New("the coordinator has neither a state nor a cache folder; set store_dir")

// Put stores a blob, and reports whether that is new. The size is what the client has announced, or -1.
func (s *Store) Put(ctx context.Context, digest link.Digest, content io.Reader, size int64) (created bool, err error) {
	if _, err := s.Use(ctx, digest); err == nil {
		return false, copyChecked(io.Discard, io.LimitReader(content, MaxBlobSize+1), digest)
	} else if !isMissing(err) {
		return false, err
	}
	d := draft{ctx: ctx, store: s}
	if d.file, err = s.newDraftFile(); err != nil {
		return false, unavailable(err)
	}
	defer func() { _, _ = d.file.Close(), os.Remove(d.file.Name()) }() // a folder has moved it by then
	defer func() { s.room.unreserve(d.reserved) }()
	if err := d.reserve(size); err != nil {
		return false, err
	}
	if err := copyChecked(&d, content, digest); err != nil {
		return false, err
	}
	if err := s.backend.adopt(ctx, keyOf(digest), d.file, d.size, digest); err != nil {
		// Many clients put a blob at once when it was missing for all, and a service may refuse those that collide.
		if stored, lacking := s.Use(ctx, digest); lacking == nil && stored == d.size {
			return false, nil
		}
		return false, unavailable(err)
	}
	s.room.add(counted(d.size))
	return true, nil
}

func copyChecked(to io.Writer, content io.Reader, digest link.Digest) error {
	sum := sha256.New()
	if _, err := io.Copy(io.MultiWriter(to, sum), content); err != nil {
		return err
	}
	if got := link.DigestOf(sum.Sum(nil)); got != digest {
		return fmt.Errorf("%w %s, but %s", ErrMismatch, digest, got)
	}
	return nil
}

func (s *Store) newDraftFile() (*os.File, error) {
	if s.options.Dir == "" {
		return nil, errNoDir
	}
	dir := filepath.Join(s.options.Dir, draftsDir)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("store_dir: %w", err)
	}
	return os.CreateTemp(dir, "")
}

// draft is an upload under way, which counts toward the store's size.
type draft struct {
	ctx            context.Context
	store          *Store
	file           *os.File
	size, reserved int64
}

// reserve makes sure of room for so many bytes in all.
func (d *draft) reserve(size int64) error {
	if limit := min(MaxBlobSize, d.store.options.Size); size > limit {
		return fmt.Errorf("%w: the limit is %d MB", ErrTooLarge, limit>>20)
	}
	if more := counted(size) - d.reserved; more > 0 {
		if err := d.store.reserve(d.ctx, more); err != nil {
			return err
		}
		d.reserved += more
	}
	return nil
}

func (d *draft) Write(content []byte) (int, error) {
	if err := d.reserve(d.size + int64(len(content))); err != nil {
		return 0, err
	}
	n, err := d.file.Write(content)
	d.size += int64(n)
	return n, unavailable(err)
}
