// Package snapshots has what a node keeps of snapshots, and takes them. All of it is in one folder:
//
//	cache/v1/<boot id>/<name of its key>  an unpacked snapshot, which forks have as a layer
//	cache/v1/unfinished-*                 one that is being unpacked or deleted
//	spool/v1/<runner>                     the snapshot that a runner has left, until a coordinator has stored it
//	spool/v1/unfinished-*                 one that is being packed or deleted
package snapshots

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sys/unix"

	"nereus/driver/internal/disk"
	"nereus/driver/internal/layer"
	"nereus/shared/link"
	"nereus/shared/wire"
)

const (
	// formatDir names the version of a folder's layout.
	formatDir  = "v1"
	unfinished = "unfinished-"
	// concurrentPacks bounds the memory and the descriptors of packing, as when a node drains.
	concurrentPacks = 4
	// packWait bounds one turn to pack. The wait for it does not count, or a drain would lose the files of the last in line.
	packWait = 5 * time.Minute
)

// Config is what a node's snapshots are made of.
type Config struct {
	Dir, BootID string
	// CacheLimit and CacheAge bound the unpacked snapshots that no runner uses. Limits are in bytes.
	CacheLimit, SpoolLimit int64
	CacheAge               time.Duration
	// InUse returns the snapshots with which runners were claimed, for as long as those need their files.
	InUse func() map[Key]bool
	// SpoolChanged is called when Spool.Count has another answer.
	SpoolChanged func()
}

// Node is safe for concurrent use, as are its parts.
type Node struct {
	Cache *Cache
	Spool *Spool
	dir   string
	packs *semaphore.Weighted
}

// Packer is layer.Pack for one runner.
type Packer func(ctx context.Context, w io.Writer) (bytes int64, err error)

// Open finds what earlier drivers have left.
func Open(config Config) *Node {
	n := &Node{Cache: openCache(config), dir: config.Dir, packs: semaphore.NewWeighted(concurrentPacks)}
	n.Spool = openSpool(config, n)
	return n
}

// Taken is a snapshot that has yet to be compressed. It lies in a file without a name, so not even a crash leaves it behind.
type Taken struct {
	file   *os.File
	packed link.Packed
}

// Take packs a runner's files as fast as the node can copy them. Close the result.
func (n *Node) Take(ctx context.Context, runner link.Task, pack Packer) (*Taken, error) {
	if err := os.MkdirAll(n.dir, 0o700); err != nil {
		return nil, classify(err)
	}
	file, err := os.OpenFile(n.dir, os.O_RDWR|unix.O_TMPFILE, 0o600)
	if err != nil {
		return nil, classify(err)
	}
	bytes, err := n.pack(ctx, pack, &diskWriter{file: file, cache: n.Cache})
	if err != nil {
		_ = file.Close()
		return nil, classify(err)
	}
	return &Taken{file, packedOf(runner, bytes)}, nil
}

func (n *Node) pack(ctx context.Context, pack Packer, w io.Writer) (bytes int64, err error) {
	if err := n.packs.Acquire(ctx, 1); err != nil {
		return 0, err
	}
	defer n.packs.Release(1)
	turn, cancel := context.WithTimeout(ctx, packWait)
	defer cancel()
	if bytes, err = pack(turn, w); err != nil && turn.Err() != nil && ctx.Err() == nil {
		err = fmt.Errorf("its node could not pack the files within %s", packWait)
	}
	return bytes, err
}

func packedOf(runner link.Task, bytes int64) link.Packed {
	return link.Packed{Bytes: bytes, Image: runner.Image, ImageDigest: runner.ImageDigest}
}

// Send answers a link.TakeSnapshot.
func (t *Taken) Send(conn *wire.Conn) error {
	out := &dataWriter{conn: conn}
	err := layer.Compress(out, func(w io.Writer) error {
		_, err := io.Copy(w, io.NewSectionReader(t.file, 0, 1<<62))
		return err
	})
	if err != nil {
		return err
	}
	t.packed.Size = out.size
	return conn.Send(t.packed)
}

// Close frees its room on the node's disk.
func (t *Taken) Close() { _ = t.file.Close() }

// dataWriter sends Data frames.
type dataWriter struct {
	conn *wire.Conn
	size int64
}

func (w *dataWriter) Write(content []byte) (int, error) {
	w.conn.QueueData(content)
	w.size += int64(len(content))
	return len(content), w.conn.Flush()
}

// diskWriter writes a file, and leaves the node's disk its reserve.
type diskWriter struct {
	file  *os.File
	cache *Cache
}

func (w *diskWriter) Write(content []byte) (int, error) {
	if err := w.cache.makeRoom(int64(len(content))); err != nil {
		return 0, err
	}
	return w.file.Write(content)
}

func hasRoom(dir string, bytes int64) bool {
	room, err := disk.NodeRoom(dir)
	return err != nil || room >= bytes // a write then says what is wrong
}

// classify gives the failures of packing and unpacking their codes.
func classify(err error) error {
	switch {
	case errors.Is(err, layer.ErrTooLarge):
		return wire.Failf(wire.TooLarge, "%v", err)
	case errors.Is(err, layer.ErrDamaged):
		return wire.Failf(wire.Invalid, "%v", err)
	case errors.Is(err, layer.ErrVersion):
		return wire.Failf(wire.Unsupported, "%v", err)
	case errors.Is(err, unix.ENOSPC), errors.Is(err, unix.EDQUOT):
		return link.ErrNoRoom
	}
	return err
}

// newUnfinished makes a folder that the next driver removes, should this one not get to rename it.
func newUnfinished(parent string) (string, error) {
	if err := os.MkdirAll(parent, 0o700); err != nil {
		return "", err
	}
	return os.MkdirTemp(parent, unfinished)
}

// setAside takes a folder out of its place in one step, so that nobody finds half of it. It returns what is left to remove.
func setAside(dir, parent string) (string, error) {
	aside := filepath.Join(parent, fmt.Sprint(unfinished, filepath.Base(dir), "-", time.Now().UnixNano()))
	if err := os.Rename(dir, aside); err != nil && !errors.Is(err, os.ErrNotExist) {
		return "", err
	}
	return aside, nil
}

func namesIn(dir string) (names []string) {
	entries, _ := os.ReadDir(dir) // it does not exist before its first use
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}
