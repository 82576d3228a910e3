package snapshots

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/driver/internal/disk"
	"nereus/driver/internal/layer"
	"nereus/shared/link"
	"nereus/shared/retry"
	"nereus/shared/wire"
)

// oneFile is what a snapshot counts that has one small file in its root.
const oneFile = 8 << 10

func newConfig(t *testing.T, inUse map[Key]bool) Config {
	return Config{
		Dir: t.TempDir(), BootID: "boot", CacheLimit: 2 * oneFile, CacheAge: time.Hour, SpoolLimit: 1 << 20,
		InUse: func() map[Key]bool { return inUse }, SpoolChanged: func() {},
	}
}

func packerOf(t *testing.T, text string) Packer {
	upper, image := t.TempDir(), t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(upper, "file"), []byte(text), 0o600))
	return func(ctx context.Context, w io.Writer) (int64, error) {
		return layer.Pack(ctx, w, layer.Stack{Layers: []string{upper}, Image: image}, 0)
	}
}

// serve returns the coordinator's end of an operation.
func serve(t *testing.T, operation func(*wire.Conn) error) (conn *wire.Conn, hangUp func()) {
	near, far := net.Pipe()
	var serving sync.WaitGroup
	serving.Go(func() { _ = errors.Join(operation(wire.NewConn(far)), far.Close()) })
	hangUp = func() { _ = near.Close(); serving.Wait() }
	t.Cleanup(hangUp)
	return wire.NewConn(near), hangUp
}

// stored is a snapshot in the coordinators' store.
type stored struct {
	key     Key
	packed  link.Packed
	content []byte
	fetches atomic.Int64
}

func receive(t *testing.T, conn *wire.Conn) *stored {
	var content bytes.Buffer
	packed, err := link.ReceivePacked(conn, &content)
	require.NoError(t, err)
	sum := sha256.Sum256(content.Bytes())
	return &stored{key: Key{Caller: "caller", Digest: link.DigestOf(sum[:])}, packed: packed, content: content.Bytes()}
}

func take(t *testing.T, n *Node, text string) *stored {
	taken, err := n.Take(t.Context(), link.Task{}, packerOf(t, text))
	require.NoError(t, err)
	defer taken.Close()
	conn, _ := serve(t, taken.Send)
	return receive(t, conn)
}

func (s *stored) source(begin func(int64) (io.Writer, error)) error {
	s.fetches.Add(1)
	w, err := begin(int64(len(s.content)))
	if err == nil {
		_, err = w.Write(s.content)
	}
	return err
}

// read returns the text of its file, from the cache.
func (s *stored) read(t *testing.T, n *Node) string {
	unpacked, err := n.Cache.Get(t.Context(), s.key, s.packed, s.source)
	assert.NoError(t, err)
	assert.EqualValues(t, oneFile, unpacked.DiskBytes)
	text, _ := os.ReadFile(filepath.Join(unpacked.Dir, "file"))
	return string(text)
}

func TestASnapshotIsFetchedOnceForEachCallerAndBoot(t *testing.T) {
	config := newConfig(t, nil)
	n := Open(config)
	s := take(t, n, "text")
	var forks sync.WaitGroup
	for range 8 {
		forks.Go(func() { assert.Equal(t, "text", s.read(t, n)) })
	}
	forks.Wait()
	require.Equal(t, "text", s.read(t, Open(config)))
	require.EqualValues(t, 1, s.fetches.Load())

	s.key.Caller = "another"
	require.Equal(t, "text", s.read(t, n))
	require.EqualValues(t, 2, s.fetches.Load())

	config.BootID = "next"
	n = Open(config)
	require.Equal(t, "text", s.read(t, n))
	require.EqualValues(t, 3, s.fetches.Load())
	n.Cache.Trim()
	require.Equal(t, []string{"next"}, namesIn(n.Cache.parent))
}

func TestTheCacheKeepsWhatIsInUseAndThenTheLatest(t *testing.T) {
	inUse := map[Key]bool{}
	config := newConfig(t, inUse)
	n := Open(config)
	used, old, recent, latest := take(t, n, "used"), take(t, n, "old"), take(t, n, "recent"), take(t, n, "latest")
	inUse[used.key] = true
	for _, s := range []*stored{used, recent, old, recent, latest} {
		s.read(t, n)
	}
	n.Cache.Trim()
	require.ElementsMatch(t, []string{used.key.Name(), recent.key.Name(), latest.key.Name()}, namesIn(n.Cache.dir))

	config.CacheAge = 0
	Open(config).Cache.Trim()
	require.Equal(t, []string{used.key.Name()}, namesIn(n.Cache.dir))
	require.Equal(t, []string{"boot"}, namesIn(n.Cache.parent))
}

func TestAFailedFetchLeavesNothing(t *testing.T) {
	n := Open(newConfig(t, nil))
	s := take(t, n, "text")
	get := func(key Key, packed link.Packed, source Source) error {
		_, err := n.Cache.Get(t.Context(), key, packed, source)
		require.Empty(t, namesIn(n.Cache.parent))
		return err
	}
	err := get(take(t, n, "other").key, s.packed, s.source)
	require.Equal(t, wire.Invalid, wire.CodeOf(err))
	require.ErrorContains(t, err, "with the digest "+string(s.key.Digest))
	require.Equal(t, wire.Invalid, wire.CodeOf(get(s.key, link.Packed{Size: s.packed.Size, Bytes: oneFile - 1}, s.source)))
	require.Equal(t, wire.Invalid, wire.CodeOf(get(Key{Caller: "../up", Digest: s.key.Digest}, s.packed, s.source)))
	require.Equal(t, link.ErrNoRoom, get(s.key, link.Packed{Size: s.packed.Size, Bytes: 1 << 60}, s.source))

	broken := func(begin func(int64) (io.Writer, error)) error {
		w, _ := begin(s.packed.Size)
		_, _ = w.Write(s.content[:30])
		return io.ErrUnexpectedEOF
	}
	require.Equal(t, io.ErrUnexpectedEOF, get(s.key, s.packed, broken), "a broken link is no damage")
	require.Equal(t, "text", s.read(t, n))
}

func TestTheSpoolKeepsASnapshotUntilACoordinatorHasIt(t *testing.T) {
	config := newConfig(t, nil)
	for _, id := range []string{"1-a", "1-b", "1-c"} {
		require.NoError(t, Open(config).Spool.Put(t.Context(), link.Task{ID: id}, packerOf(t, id)))
	}
	n, outcomes := Open(config), map[string]link.FinalSnapshot{}
	collect := func() (*wire.Conn, func()) {
		return serve(t, func(conn *wire.Conn) error {
			return n.Spool.Collect(conn, func(id string, outcome link.FinalSnapshot) { outcomes[id] = outcome })
		})
	}
	offer := func(conn *wire.Conn, want string) link.Spool {
		spool, err := wire.Expect[link.Spool](conn)
		require.NoError(t, err)
		require.Equal(t, want, spool.Runner.ID)
		require.Equal(t, want, receive(t, conn).read(t, n))
		return spool
	}
	finish := func(conn *wire.Conn, answers ...wire.Message) {
		require.NoError(t, conn.Send(answers...))
		_, err := wire.Expect[wire.Done](conn)
		require.NoError(t, err)
	}

	first, hangUp := collect()
	offered := offer(first, "1-a")
	second, _ := collect()
	offer(second, "1-b")
	finish(second, link.Collected{Problem: "over its quota"})
	hangUp()
	require.Equal(t, 2, n.Spool.Count())

	require.NoError(t, os.Truncate(filepath.Join(n.Spool.dir, "1-c", contentFile), 9))
	third, _ := collect()
	require.Equal(t, offered, offer(third, "1-a"))
	finish(third, link.Collected{ID: offered.ID})
	last, _ := collect()
	finish(last)
	require.Equal(t, map[string]link.FinalSnapshot{
		"1-a": {State: link.Stored, ID: offered.ID}, "1-b": {State: link.Missing, Problem: "over its quota"}, "1-c": Lost,
	}, outcomes)
	require.Empty(t, namesIn(n.Spool.dir))
}

func TestTheSpoolIsBounded(t *testing.T) {
	config, noise := newConfig(t, nil), make([]byte, 600<<10)
	_, _ = rand.Read(noise)
	require.NoError(t, Open(config).Spool.Put(t.Context(), link.Task{ID: "1-a"}, packerOf(t, string(noise))))
	spool := Open(config).Spool
	put := func() error { return spool.Put(t.Context(), link.Task{ID: "1-b"}, packerOf(t, string(noise))) }
	require.ErrorContains(t, put(), "snapshot_spool_mb of 1")
	require.Equal(t, []string{"1-a"}, namesIn(spool.dir))
	spool.Drop("1-a")
	require.NoError(t, put())
}

func TestASnapshotIsNotGivenUpForTheWaitForItsTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		spool, pack := Open(newConfig(t, nil)).Spool, packerOf(t, "text")
		put := func(id string, takes time.Duration) error {
			return spool.Put(t.Context(), link.Task{ID: id}, func(ctx context.Context, w io.Writer) (int64, error) {
				_ = retry.Wait(ctx, takes) // the packing then fails
				return pack(ctx, w)
			})
		}
		var drained sync.WaitGroup
		for i := range 3 * concurrentPacks {
			drained.Go(func() { assert.NoError(t, put(fmt.Sprint("1-", i), packWait-time.Second)) })
		}
		drained.Wait()
		require.ErrorContains(t, put("1-stuck", time.Hour), "could not pack the files within 5m0s")
		require.Equal(t, 3*concurrentPacks, spool.Count())
	})
}

func TestFetchesDoNotCountOnTheSameRoom(t *testing.T) {
	config := newConfig(t, nil)
	n := Open(config)
	first, second := take(t, n, "first"), take(t, n, "second")
	room, err := disk.NodeRoom(config.Dir)
	require.NoError(t, err)
	first.packed.Bytes, second.packed.Bytes = room/3*2, room/3*2
	_, err = n.Cache.Get(t.Context(), first.key, first.packed, func(begin func(int64) (io.Writer, error)) error {
		_, err := n.Cache.Get(t.Context(), second.key, second.packed, second.source)
		require.Equal(t, link.ErrNoRoom, err)
		return first.source(begin)
	})
	require.NoError(t, err)
	require.Equal(t, "second", second.read(t, n))
}
