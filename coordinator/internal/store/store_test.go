package store

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"testing/iotest"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"nereus/shared/link"
)

const storeSize = 8 << 20

// blob returns content that differs for each size.
func blob(size int) ([]byte, link.Digest) {
	content := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size), byte(size >> 8)}).Read(content)
	sum := sha256.Sum256(content)
	return content, link.DigestOf(sum[:])
}

// tested is a store whose own methods fail the test on an error.
type tested struct {
	*Share
	t *testing.T
}

func open(t *testing.T, options Options) tested {
	options.Size, options.Expiry = storeSize, time.Hour
	s, err := New(options)
	if err == nil && options.S3 != "" { // on a busy machine, a slow answer is no outage
		s.backend, err = newBucket(options.S3, time.Minute)
	}
	require.NoError(t, err)
	return tested{s.Of(link.DefaultCaller), t}
}

func (s tested) tryPut(size int) error {
	content, digest := blob(size)
	_, err := s.Put(s.t.Context(), digest, bytes.NewReader(content), -1)
	return err
}

func (s tested) put(size int) link.Digest {
	s.t.Helper()
	require.NoError(s.t, s.tryPut(size))
	_, digest := blob(size)
	return digest
}

func (s tested) read(digest link.Digest) ([]byte, error) {
	content := bytes.NewBuffer([]byte{})
	err := s.Read(s.t.Context(), digest, func(int64) io.Writer { return content })
	return content.Bytes(), err
}

func (s tested) requireWhole(size int) {
	s.t.Helper()
	want, digest := blob(size)
	got, err := s.read(digest)
	require.NoError(s.t, err)
	require.True(s.t, bytes.Equal(want, got))
}

func (s tested) requireMissing(digest link.Digest) {
	s.t.Helper()
	_, err := s.Use(s.t.Context(), digest)
	require.Equal(s.t, MissingError{[]string{string(digest)}}, err)
}

func (s tested) drafts() []string {
	paths, err := filepath.Glob(filepath.Join(s.options.Dir, draftsDir, "*"))
	require.NoError(s.t, err)
	return paths
}

// testBackend runs what every backend must do. Each case gets two coordinators' views of an empty store.
func testBackend(t *testing.T, empty func(*testing.T) Options) {
	for name, test := range map[string]func(*testing.T, tested, tested){
		"what one puts, the other reads and deletes":     testRoundTrip,
		"an upload that is wrong or cut off is not kept": testBadUploads,
		"all may put the same blob at once":              testConcurrentPuts,
		"a full store refuses, and loses nothing":        testFull,
		"callers have their own blobs and shares":        testCallers,
		"a blob expires by its last use":                 testExpiry,
		"a damaged blob is never whole, and goes":        testDamage,
		"a snapshot is whole, or is not":                 testSnapshots,
		"snapshots expire, and leave no layer":           testSnapshotExpiry,
		"snapshots are listed in order":                  testSnapshotList,
	} {
		t.Run(name, func(t *testing.T) {
			options := empty(t)
			test(t, open(t, options), open(t, options))
		})
	}
}

func TestFolder(t *testing.T) {
	t.Parallel()
	testBackend(t, func(t *testing.T) Options { return Options{Dir: filepath.Join(t.TempDir(), "not", "made")} })
}

func testRoundTrip(t *testing.T, one, other tested) {
	for _, size := range []int{0, 1, bufferSize, 3<<20 + 1} {
		content, digest := blob(size)
		for _, wantCreated := range []bool{true, false} {
			created, err := one.Put(t.Context(), digest, bytes.NewReader(content), int64(size))
			require.NoError(t, err)
			require.Equal(t, wantCreated, created)
		}
		got, err := other.Use(t.Context(), digest)
		require.NoError(t, err)
		require.EqualValues(t, size, got)
		other.requireWhole(size)
		require.NoError(t, other.Delete(t.Context(), digest))
		one.requireMissing(digest)
		require.True(t, isMissing(one.Delete(t.Context(), digest)))
	}
	_, first := blob(1)
	_, second := blob(2)
	require.Equal(t, MissingError{[]string{string(first), string(second)}}, other.Require(t.Context(), []link.Digest{first, one.put(3), second}))
}

func testBadUploads(t *testing.T, s, _ tested) {
	content, digest := blob(1 << 20)
	broken := errors.New("broken")
	_, err := s.Put(t.Context(), digest, io.MultiReader(bytes.NewReader(content), iotest.ErrReader(broken)), -1)
	require.ErrorIs(t, err, broken)
	_, err = s.Put(t.Context(), digest, bytes.NewReader(content[1:]), -1)
	require.ErrorIs(t, err, ErrMismatch)
	s.requireMissing(digest)

	_, err = s.Put(t.Context(), s.put(1<<20), bytes.NewReader(content[1:]), -1)
	require.ErrorIs(t, err, ErrMismatch, "also if the store has the blob")
	s.requireWhole(1 << 20)
	require.Empty(t, s.drafts())
	require.Zero(t, s.room.reserved.total())
}

func testConcurrentPuts(t *testing.T, one, other tested) {
	var puts errgroup.Group
	for _, s := range []tested{one, other, one, other, one, other} {
		puts.Go(func() error { return s.tryPut(500_000) })
	}
	require.NoError(t, puts.Wait())
	one.requireWhole(500_000)
}

func testFull(t *testing.T, one, other tested) {
	require.ErrorIs(t, one.tryPut(storeSize+1), ErrTooLarge)
	large := one.put(storeSize - leastSize)
	one.put(1)
	for _, s := range []tested{one, other} {
		require.ErrorIs(t, s.tryPut(2), ErrFull)
		require.NoError(t, s.tryPut(1), "it has that one")
	}
	one.requireWhole(storeSize - leastSize)
	require.NoError(t, one.Delete(t.Context(), large))
	one.put(2)
	require.Eventually(t, func() bool { return other.tryPut(3) == nil }, time.Minute, 50*time.Millisecond)
}

func testCallers(t *testing.T, one, other tested) {
	const share = 1 << 20
	one.options.Shares = map[string]int64{"a": share, "ab": share}
	other.options.Shares = one.options.Shares
	a, neighbour := tested{one.Of("a"), t}, tested{one.Of("ab"), t}
	tooLarge := a.tryPut(share + 1)
	require.ErrorIs(t, tooLarge, ErrShareFull)
	require.ErrorContains(t, tooLarge, "larger than the whole max_store_mb of 1", "deleting would not help")
	digest := a.put(share)
	neighbour.requireMissing(digest)
	require.True(t, isMissing(neighbour.Delete(t.Context(), digest)))
	for _, s := range []tested{a, {other.Of("a"), t}} {
		require.ErrorIs(t, s.tryPut(1), ErrShareFull)
	}
	neighbour.put(share)
	require.NoError(t, a.Delete(t.Context(), digest))
	neighbour.requireWhole(share)
	a.put(1)
}

func testExpiry(t *testing.T, one, other tested) {
	unused, used := one.put(1), one.put(2)
	lastUse := func(digest link.Digest) time.Time {
		found, err := one.backend.stat(t.Context(), one.keyOf(digest))
		require.NoError(t, err)
		return found.used
	}
	uploaded := lastUse(used)
	one.grain = 0
	require.Eventually(t, func() bool { // S3 counts whole seconds
		return one.Require(t.Context(), []link.Digest{used}) == nil && lastUse(used).After(uploaded.Add(time.Second))
	}, time.Minute, 50*time.Millisecond)
	abandoned, err := one.newDraftFile()
	require.NoError(t, errors.Join(err, abandoned.Close()))

	require.NoError(t, other.sweep(t.Context(), time.Now()))
	one.requireWhole(1)
	require.Len(t, one.drafts(), 1, "it may be another coordinator's")

	require.NoError(t, other.sweep(t.Context(), lastUse(used).Add(other.options.Expiry+other.grain)))
	one.requireMissing(unused)
	one.requireWhole(2)
	require.Empty(t, one.drafts())
}

func testDamage(t *testing.T, s, _ tested) {
	const size = 3 * bufferSize
	_, digest := blob(size)
	wrong, itsDigest := blob(size - 1)
	file, err := s.newDraftFile()
	require.NoError(t, err)
	defer file.Close()
	_, err = file.Write(wrong)
	require.NoError(t, errors.Join(err, s.backend.adopt(t.Context(), s.keyOf(digest), file, size-1, itsDigest)))

	got, err := s.read(digest)
	require.True(t, isMissing(err), err)
	require.Less(t, len(got), len(wrong))
	s.requireMissing(digest)
	s.put(size)
	s.requireWhole(size)
}

func TestAFolderThatCannotBeUsedIsNamed(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(file, nil, 0o600))
	for dir, want := range map[string]string{file: file, "": "set store_dir"} {
		err := open(t, Options{Dir: dir}).tryPut(1)
		require.ErrorIs(t, err, ErrUnavailable)
		require.ErrorContains(t, err, want)
	}
}

// colliding fails each upload, as if another of the same blob had won.
type colliding struct{ backend }

func (c colliding) adopt(ctx context.Context, key string, draft *os.File, size int64, digest link.Digest) error {
	return errors.Join(c.backend.adopt(ctx, key, draft, size, digest), errors.New("collision"))
}

func TestAnUploadThatLosesToItsTwinSucceeds(t *testing.T) {
	s := open(t, Options{Dir: t.TempDir()})
	s.backend = colliding{s.backend}
	s.put(1)
	s.requireWhole(1)
}

// interrupted lets a test act when an entry has appeared, and its upload has yet to hear of that.
type interrupted struct {
	backend
	then func(key string)
}

func (i interrupted) adopt(ctx context.Context, key string, draft *os.File, size int64, digest link.Digest) error {
	defer i.then(key)
	return i.backend.adopt(ctx, key, draft, size, digest)
}

// A runner's last snapshot is dropped for good if its share seems full, even for a moment.
func TestWhatIsJustBeingStoredCountsOnce(t *testing.T) {
	const size = 1 << 20
	for _, recount := range []bool{false, true} {
		s := open(t, Options{Dir: t.TempDir(), Shares: map[string]int64{link.DefaultCaller: size * 5 / 2}})
		requireRoomForOneMore := func(key string) {
			if recount {
				s.room.countAgain = time.Time{}
			}
			require.NoError(t, s.reserve(t.Context(), size), key)
			require.ErrorIs(t, s.reserve(t.Context(), size), ErrShareFull, key)
			s.room.unreserve(s.caller, size)
		}
		s.backend = interrupted{s.backend, requireRoomForOneMore}
		_, err := s.PutSnapshot(t.Context(), Snapshot{ID: uuid.NewString(), Expires: time.Now().Add(time.Hour)}, func(layer io.Writer) (link.Packed, error) {
			_, err := layer.Write(make([]byte, size))
			return link.Packed{}, err
		})
		require.NoError(t, err)
		requireRoomForOneMore("afterwards")
	}
}

func TestTwinUploadsCountOnce(t *testing.T) {
	const size = 1 << 20
	s := open(t, Options{Dir: t.TempDir(), Shares: map[string]int64{link.DefaultCaller: size * 5 / 2}})
	content, digest := blob(size)
	reader, writer := io.Pipe()
	go func() {
		_, _ = writer.Write(content[:1]) // returns once the first upload has found the blob missing
		assert.NoError(t, s.tryPut(size))
		_, _ = writer.Write(content[1:])
		_ = writer.Close()
	}()
	_, err := s.Put(t.Context(), digest, reader, size)
	require.NoError(t, err)
	s.put(size + 1)
}
