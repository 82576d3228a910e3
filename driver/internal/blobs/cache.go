// Package blobs is the node's cache of blobs. It has a bounded size, and gives out nothing whose digest it has not checked.
package blobs

import (
	"container/list"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"nereus/shared/link"
	"nereus/shared/wire"
)

const (
	// formatDir names the version of the layout: one file for each key, under its name.
	formatDir = "v1"
	// fileMode is that of a copy in a runner, since the file itself may be mounted there.
	fileMode = 0o744
	// leastSize is what even an empty blob counts, so that the limit also bounds their number.
	leastSize = 4 << 10
)

// Cache is safe for concurrent use.
type Cache struct {
	dir   string
	limit int64

	mu      sync.Mutex
	entries map[Key]*entry
	unheld  list.List // of *entry, the longest unused first
	used    int64
}

type entry struct {
	Key
	// turn is taken to check or fetch the file. So of many who want a blob, one fetches it and the others find it.
	turn chan struct{}
	// checked is guarded by turn. Files are not synced, so each driver checks anew those that it finds.
	checked bool

	// These are guarded by the cache's mu.
	size   int64 // as counted; 0 without a file
	holds  int
	unheld *list.Element
}

// Source sends the content of a blob. It calls begin with the size, and writes to the writer that this returns.
type Source func(digest link.Digest, begin func(size int64) (io.Writer, error)) error

// New returns the cache in a folder, with what an earlier driver has left there.
func New(dir string, limit int64) *Cache {
	c := &Cache{dir: filepath.Join(dir, formatDir), limit: limit, entries: map[Key]*entry{}}
	names, _ := os.ReadDir(c.dir) // the first fetch makes the folder, or says what is wrong with it
	var files []os.FileInfo
	for _, name := range names {
		if file, err := name.Info(); err == nil && KeyNamed(file.Name()).Valid() {
			files = append(files, file)
		}
	}
	slices.SortFunc(files, func(a, b os.FileInfo) int { return a.ModTime().Compare(b.ModTime()) })
	for _, file := range files {
		e := c.hold(KeyNamed(file.Name()))
		if !c.resize(e, max(file.Size(), leastSize)) {
			c.discard(e)
		}
		c.release(e)
	}
	return c
}

func (c *Cache) path(k Key) string { return filepath.Join(c.dir, k.Name()) }

// Hold gets those of a caller's blobs that the cache lacks from the source, and keeps them all until release is called.
func (c *Cache) Hold(ctx context.Context, caller string, digests []link.Digest, source Source) (release func(), err error) {
	if slices.ContainsFunc(digests, func(digest link.Digest) bool { return !Key{caller, digest}.Valid() }) {
		return nil, wire.Failf(wire.Invalid, "a blob's digest or caller is malformed")
	}
	// All are held first, or fetching one might evict the next.
	var held []*entry
	for _, digest := range slices.Compact(slices.Sorted(slices.Values(digests))) {
		held = append(held, c.hold(Key{caller, digest}))
	}
	release = func() {
		for _, e := range held {
			c.release(e)
		}
	}
	for _, e := range held {
		if err := c.fill(ctx, e, held, source); err != nil {
			release()
			return nil, err
		}
	}
	return release, nil
}

// Open returns the file of a blob that is held.
func (c *Cache) Open(caller string, digest link.Digest) (*os.File, error) {
	c.mu.Lock()
	e := c.entries[Key{caller, digest}]
	held := e != nil && e.holds > 0
	c.mu.Unlock()
	if !held {
		return nil, wire.Failf(wire.Invalid, "blob %.80s is not held", digest)
	}
	return os.Open(c.path(e.Key))
}

// fill makes sure that one of a request's held entries has its file.
func (c *Cache) fill(ctx context.Context, e *entry, held []*entry, source Source) error {
	select {
	case e.turn <- struct{}{}:
		defer func() { <-e.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	var err error
	if _, absent := os.Stat(c.path(e.Key)); absent != nil || !e.checked && !c.isIntact(e.Key) {
		if err = c.fetch(e, held, source); err != nil {
			c.discard(e)
		}
	}
	e.checked = err == nil
	return err
}

func (c *Cache) isIntact(k Key) bool {
	file, err := os.Open(c.path(k))
	if err != nil {
		return false
	}
	defer file.Close()
	sum := sha256.New()
	_, err = io.Copy(sum, file)
	return err == nil && link.DigestOf(sum.Sum(nil)) == k.Digest
}

func (c *Cache) fetch(e *entry, held []*entry, source Source) error {
	c.discard(e)
	if err := os.MkdirAll(c.dir, 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(c.path(e.Key), os.O_WRONLY|os.O_CREATE|os.O_EXCL, fileMode)
	if err != nil {
		return err
	}
	sum := sha256.New()
	err = source(e.Digest, func(size int64) (io.Writer, error) {
		if size = max(size, leastSize); size > c.limit || !c.resize(e, size) {
			return nil, c.whyNoRoom(size, held)
		}
		return io.MultiWriter(file, sum), nil
	})
	if err := errors.Join(err, file.Chmod(fileMode), file.Close()); err != nil {
		return err
	}
	if got := link.DigestOf(sum.Sum(nil)); got != e.Digest {
		return fmt.Errorf("blob %s has reached the node with the digest %s", e.Digest, got)
	}
	return nil
}

func (c *Cache) whyNoRoom(size int64, held []*entry) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, e := range held {
		size += e.size
	}
	if size > c.limit {
		return wire.Failf(wire.TooLarge, "the blobs of one list of files are over the node's blob_cache_mb of %d", c.limit>>20)
	}
	return wire.Failf(wire.Unavailable, "the blobs that are in use fill the node's blob_cache_mb of %d", c.limit>>20)
}

func (c *Cache) hold(k Key) *entry {
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.entries[k]
	if e == nil {
		e = &entry{Key: k, turn: make(chan struct{}, 1)}
		c.entries[k] = e
	}
	if e.holds++; e.unheld != nil {
		c.unheld.Remove(e.unheld)
		e.unheld = nil
	}
	return e
}

func (c *Cache) release(e *entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch e.holds--; {
	case e.holds > 0:
	case e.size == 0:
		delete(c.entries, e.Key)
	default:
		e.unheld = c.unheld.PushBack(e)
	}
}

// resize sets what a held entry counts, if evicting others makes room for that.
func (c *Cache) resize(e *entry, size int64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.used-e.size+size > c.limit {
		if c.unheld.Len() == 0 {
			return false
		}
		oldest := c.unheld.Remove(c.unheld.Front()).(*entry)
		_ = os.Remove(c.path(oldest.Key)) // someone else may have
		delete(c.entries, oldest.Key)
		c.used -= oldest.size
	}
	c.used, e.size = c.used-e.size+size, size
	return true
}

// discard removes the file of a held entry.
func (c *Cache) discard(e *entry) {
	_ = os.Remove(c.path(e.Key)) // mostly, it has none
	c.resize(e, 0)
}
