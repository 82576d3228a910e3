package store

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"nereus/coordinator/internal/traffic"
	"nereus/shared/link"
)

// draftsDir holds uploads until their digest is checked. So nothing else ever reaches a backend under a blob's name.
const draftsDir = format + "drafts"

var errNoDir = errors.New("the coordinator has neither a state nor a cache folder; set store_dir")

// Put stores a blob, and reports whether that is new. The size is what the client has announced, or -1.
func (s *Share) Put(ctx context.Context, digest link.Digest, content io.Reader, size int64) (created bool, err error) {
	if _, err := s.Use(ctx, digest); err == nil {
		return false, copyChecked(io.Discard, io.LimitReader(content, MaxBlobSize+1), digest)
	} else if !isMissing(err) {
		return false, err
	}
	d, err := s.newDraft(ctx, size)
	if err != nil {
		return false, err
	}
	defer d.close()
	if err := copyChecked(s.options.Traffic.Writer(traffic.BlobIn, d), content, digest); err != nil {
		return false, err
	}
	if err := d.keep(s.keyOf(digest), digest); err != nil {
		// Many clients put a blob at once when it was missing for all, and a service may refuse those that collide.
		if stored, lacking := s.Use(ctx, digest); lacking == nil && stored == d.size {
			return false, nil
		}
		return false, err
	}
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

// draft is an upload under way, which counts toward the store's size and its caller's share.
type draft struct {
	ctx            context.Context
	store          *Share
	file           *os.File
	size, reserved int64
}

// newDraft begins with room for so many bytes.
func (s *Share) newDraft(ctx context.Context, size int64) (d *draft, err error) {
	d = &draft{ctx: ctx, store: s}
	if d.file, err = s.newDraftFile(); err != nil {
		return nil, unavailable(err)
	}
	if err := d.reserve(size); err != nil {
		d.close()
		return nil, err
	}
	return d, nil
}

// keep makes it an entry of the store.
func (d *draft) keep(key string, digest link.Digest) error {
	err := d.store.room.keep(key, d.size, d.reserved, func() error { return d.store.backend.adopt(d.ctx, key, d.file, d.size, digest) })
	if err == nil {
		d.reserved = 0
	}
	return unavailable(err)
}

func (d *draft) close() {
	_, _ = d.file.Close(), os.Remove(d.file.Name()) // if it was kept, a folder has moved it
	d.store.room.unreserve(d.store.caller, d.reserved)
}

// reserve makes sure of room for so many bytes in all.
func (d *draft) reserve(size int64) error {
	if limit := min(MaxBlobSize, d.store.options.Size); size > limit {
		return fmt.Errorf("%w: the limit is %d MB", ErrTooLarge, limit>>20)
	}
	if share := d.store.options.Shares[d.store.caller]; share > 0 && size > share {
		return fmt.Errorf("%w: this is larger than the whole max_store_mb of %d that token %s has", ErrShareFull, share>>20, d.store.caller)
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
