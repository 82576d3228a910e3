package snapshots

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"nereus/driver/internal/blobs"
	"nereus/driver/internal/layer"
	"nereus/shared/link"
	"nereus/shared/wire"
)

// sizeFile lies beside an unpacked snapshot's files, and has their link.Packed.Bytes and their Unpacked.DiskBytes.
const sizeFile = "size"

// Key is a snapshot of one caller's runners.
type Key = blobs.Key

// KeyOf returns the snapshot with which a runner was claimed. Its Digest is empty if there is none.
func KeyOf(runner link.Task) Key {
	if runner.Lease == nil {
		return Key{}
	}
	return Key{Caller: runner.Caller(), Digest: runner.Lease.From}
}

// Cache has unpacked snapshots. Its limit leaves out those in use, which their runners' disk limits bound. Otherwise one
// caller's forks could keep another from forking at all.
//
// Its files are never synced, so they count only until the node reboots.
type Cache struct {
	config Config
	// parent has dir, and all that is unfinished.
	parent, dir string
	// fetching makes those who want the same snapshot take turns, so that one fetches it and the others find it.
	fetching link.Keys
	// arriving has the bytes of those that are being fetched, so that no two count on the same room.
	arriving atomic.Int64

	mu      sync.Mutex
	entries map[Key]*cached
	garbage []string // folders to remove
}

type cached struct {
	bytes, diskBytes int64
	lastUsed         time.Time
}

// Unpacked is a snapshot in the cache.
type Unpacked struct {
	Dir string
	// DiskBytes is what it takes of a fork's disk limit.
	DiskBytes int64
}

// Source sends a snapshot's content. It calls begin with the size, and writes to the writer that this returns.
type Source func(begin func(size int64) (io.Writer, error)) error

func openCache(config Config) *Cache {
	c := &Cache{config: config, parent: filepath.Join(config.Dir, "cache", formatDir), entries: map[Key]*cached{}}
	c.dir = filepath.Join(c.parent, config.BootID)
	for _, name := range namesIn(c.parent) {
		if name != config.BootID {
			c.garbage = append(c.garbage, filepath.Join(c.parent, name))
		}
	}
	for _, name := range namesIn(c.dir) {
		text, _ := os.ReadFile(filepath.Join(c.dir, name, sizeFile)) // without it, only its age evicts it
		entry := &cached{lastUsed: time.Now()}
		_, _ = fmt.Sscan(string(text), &entry.bytes, &entry.diskBytes)
		if key := blobs.KeyNamed(name); key.Valid() {
			c.entries[key] = entry
		}
	}
	return c
}

func (c *Cache) path(key Key) string { return filepath.Join(c.dir, key.Name()) }

// Get returns a snapshot's files, which it first fetches if need be. Config.InUse must name the snapshot.
func (c *Cache) Get(ctx context.Context, key Key, packed link.Packed, source Source) (Unpacked, error) {
	if !key.Valid() {
		return Unpacked{}, wire.Failf(wire.Invalid, "a snapshot's digest or caller is malformed")
	}
	unlock, err := c.fetching.Lock(ctx, key.Name())
	if err != nil {
		return Unpacked{}, err
	}
	defer unlock()
	files := filepath.Join(c.path(key), layer.Files)
	diskBytes, found := c.touch(key, files)
	if !found {
		diskBytes, err = c.fetch(key, packed, source)
	}
	return Unpacked{files, diskBytes}, classify(err)
}

// touch says whether the cache has a snapshot, and notes its use.
func (c *Cache) touch(key Key, files string) (diskBytes int64, found bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	entry := c.entries[key]
	if entry == nil {
		return 0, false
	}
	if _, err := os.Stat(files); errors.Is(err, os.ErrNotExist) { // someone has deleted it
		c.evict(key)
		return 0, false
	}
	entry.lastUsed = time.Now()
	return entry.diskBytes, true
}

func (c *Cache) fetch(key Key, packed link.Packed, source Source) (diskBytes int64, _ error) {
	dir, err := newUnfinished(c.parent)
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(dir)
	defer c.arriving.Add(-packed.Bytes)
	if err := c.makeRoom(c.arriving.Add(packed.Bytes)); err != nil {
		return 0, err
	}
	if diskBytes, err = unpack(dir, key.Digest, packed, source); err != nil {
		return 0, err
	}
	err = errors.Join(os.WriteFile(filepath.Join(dir, sizeFile), fmt.Appendln(nil, packed.Bytes, diskBytes), 0o600), os.MkdirAll(c.dir, 0o700))
	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil {
		err = os.Rename(dir, c.path(key))
	}
	if err == nil {
		c.entries[key] = &cached{packed.Bytes, diskBytes, time.Now()}
	}
	return diskBytes, err
}

// unpack unpacks the content while it arrives. Unpacking trusts nothing, so it is enough to know the digest afterwards.
func unpack(dir string, digest link.Digest, packed link.Packed, source Source) (diskBytes int64, _ error) {
	reader, writer := io.Pipe()
	unpacked := make(chan error)
	go func() {
		var err error
		diskBytes, err = layer.Unpack(reader, dir, packed.Bytes)
		_ = reader.CloseWithError(err) // which the source then fails with
		unpacked <- err
	}()
	sum := sha256.New()
	err := source(func(size int64) (io.Writer, error) {
		if size != packed.Size {
			return nil, fmt.Errorf("%w: it has %d bytes in the place of %d", layer.ErrDamaged, size, packed.Size)
		}
		return io.MultiWriter(sum, writer), nil
	})
	_ = writer.Close()
	if failure := <-unpacked; err == nil {
		err = failure
	}
	if got := link.DigestOf(sum.Sum(nil)); err == nil && got != digest {
		err = fmt.Errorf("%w: it has reached the node with the digest %s in the place of %s", layer.ErrDamaged, got, digest)
	}
	return diskBytes, err
}

// Trim removes the unused snapshots that are beyond the cache's bounds, and what earlier drivers have left unfinished.
func (c *Cache) Trim() { c.trimTo(c.config.CacheLimit) }

// makeRoom fails unless the node's disk can spare that much, if need be once all that is unused has gone.
func (c *Cache) makeRoom(bytes int64) error {
	if hasRoom(c.config.Dir, bytes) {
		return nil
	}
	if c.trimTo(0); !hasRoom(c.config.Dir, bytes) {
		return link.ErrNoRoom
	}
	return nil
}

func (c *Cache) trimTo(limit int64) {
	for _, dir := range c.evictBeyond(limit) {
		_ = os.RemoveAll(dir) // or else the next driver does
	}
}

// evictBeyond returns the folders to remove.
func (c *Cache) evictBeyond(limit int64) (garbage []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var inUse map[Key]bool
	if len(c.entries) > 0 {
		inUse = c.config.InUse() // under the lock, so a runner that is claimed after this finds no snapshot that is about to go
	}
	latestFirst := func(a, b Key) int { return c.entries[b].lastUsed.Compare(c.entries[a].lastUsed) }
	for _, key := range slices.SortedFunc(maps.Keys(c.entries), latestFirst) {
		switch entry := c.entries[key]; {
		case inUse[key]:
			entry.lastUsed = time.Now()
		case entry.bytes > limit || time.Since(entry.lastUsed) > c.config.CacheAge:
			c.evict(key)
		default:
			limit -= entry.bytes
		}
	}
	garbage, c.garbage = c.garbage, nil
	return garbage
}

// evict needs mu. What fails is tried again by the next Trim.
func (c *Cache) evict(key Key) {
	if aside, err := setAside(c.path(key), c.parent); err == nil {
		delete(c.entries, key)
		c.garbage = append(c.garbage, aside)
	}
}
