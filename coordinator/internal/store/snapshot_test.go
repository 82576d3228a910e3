package store

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/fstest"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"nereus/shared/link"
)

func (s tested) trySnapshot(size int, expiry time.Duration, packErr error) (Snapshot, error) {
	now := time.Now().UTC()
	record := Snapshot{ID: uuid.NewString(), RunnerID: "1-a", Environment: size, Labels: link.Labels{"a": "b"}, Created: now, Expires: now.Add(expiry)}
	return s.PutSnapshot(s.t.Context(), record, func(layer io.Writer) (link.Packed, error) {
		content, _ := blob(size)
		_, err := layer.Write(content)
		return link.Packed{Size: int64(size), Image: "debian"}, errors.Join(err, packErr)
	})
}

func (s tested) snapshot(size int, expiry time.Duration) Snapshot {
	s.t.Helper()
	record, err := s.trySnapshot(size, expiry, nil)
	require.NoError(s.t, err)
	return record
}

func (s tested) layer(of Snapshot) ([]byte, error) {
	var content bytes.Buffer
	err := s.ReadLayer(s.t.Context(), of, func(int64) io.Writer { return &content })
	return content.Bytes(), err
}

// requireKeys checks that the store has the entries of these snapshots, and no others.
func (s tested) requireKeys(records ...Snapshot) {
	s.t.Helper()
	var want, got []string
	for _, record := range records {
		want = append(want, s.recordKey(record.ID), s.layerKey(record))
	}
	require.NoError(s.t, s.backend.list(s.t.Context(), format, func(found entry) { got = append(got, found.key) }))
	require.ElementsMatch(s.t, want, got)
}

func testSnapshots(t *testing.T, one, other tested) {
	ctx := t.Context()
	kept, deleted := one.snapshot(3<<20, time.Hour), one.snapshot(1, time.Hour)
	found, err := other.Snapshot(ctx, kept.ID)
	require.NoError(t, err)
	require.Equal(t, kept, found)
	content, err := other.layer(found)
	require.NoError(t, err)
	want, _ := blob(3 << 20)
	require.True(t, bytes.Equal(want, content))

	stranger := other.Of("stranger")
	for _, id := range []string{kept.ID, "../default/" + kept.ID, ""} {
		_, err = stranger.Snapshot(ctx, id)
		require.ErrorIs(t, err, ErrNoSnapshot)
		require.ErrorIs(t, stranger.DeleteSnapshot(ctx, id), ErrNoSnapshot)
	}
	require.NoError(t, other.DeleteSnapshot(ctx, deleted.ID))
	_, err = one.layer(deleted)
	require.ErrorIs(t, err, ErrNoSnapshot)

	_, err = one.trySnapshot(2, time.Hour, io.ErrUnexpectedEOF)
	require.ErrorIs(t, err, io.ErrUnexpectedEOF)
	_, err = other.trySnapshot(6<<20, time.Hour, nil)
	require.ErrorIs(t, err, ErrFull)
	require.ErrorIs(t, other.tryPut(6<<20), ErrFull, "blobs and snapshots share the room")
	one.requireKeys(kept)
	require.Empty(t, one.drafts())
}

func testSnapshotExpiry(t *testing.T, s, _ tested) {
	ctx := t.Context()
	expired, brief, lasting, orphan := s.snapshot(1, 0), s.snapshot(2, time.Hour), s.snapshot(3, 100*time.Hour), s.snapshot(4, time.Hour)
	_, err := s.Snapshot(ctx, expired.ID)
	require.ErrorIs(t, err, ErrNoSnapshot)

	require.NoError(t, s.backend.remove(ctx, s.recordKey(orphan.ID)))
	require.NoError(t, s.sweep(ctx, time.Now()))
	_, err = s.layer(orphan)
	require.NoError(t, err, "its record may be on its way")
	_, err = s.layer(brief)
	require.NoError(t, err)

	require.NoError(t, s.sweep(ctx, time.Now().Add(99*time.Hour)))
	s.requireKeys(lasting)
}

func (s tested) listed(after string) (ids []string) {
	s.t.Helper()
	for record, err := range s.Snapshots(s.t.Context(), after) {
		require.NoError(s.t, err)
		ids = append(ids, record.ID)
	}
	return ids
}

func testSnapshotList(t *testing.T, s, other tested) {
	require.Empty(t, s.listed(""))
	s.snapshot(0, 0)
	var want []string
	for size := range parallelChecks + 3 {
		want = append(want, s.snapshot(size, time.Hour).ID)
	}
	slices.Sort(want)
	require.Equal(t, want, other.listed(""))
	require.Equal(t, want[8:], other.listed(want[7]))
	require.Empty(t, tested{s.Of("stranger"), t}.listed(""))
	part, err := s.backend.names(t.Context(), s.recordKey(""), want[1], 3)
	require.NoError(t, err)
	require.Equal(t, want[2:5], part)
}

func TestAListGoesOnPastTheIdsThatItHolds(t *testing.T) {
	s := open(t, Options{Dir: t.TempDir()})
	record := s.snapshot(1, time.Hour)
	want := []string{record.ID}
	for range idsAtOnce + 5 {
		record.ID = uuid.NewString()
		text, err := json.Marshal(record)
		require.NoError(t, errors.Join(err, os.WriteFile(filepath.Join(s.options.Dir, s.recordKey(record.ID)), text, 0o600)))
		want = append(want, record.ID)
	}
	slices.Sort(want)
	require.Equal(t, want, s.listed(""))
}

func TestSnapshotsCountTowardAShareUntilTheyExpire(t *testing.T) {
	s := open(t, Options{Dir: t.TempDir(), Shares: map[string]int64{link.DefaultCaller: 3 << 20}})
	s.snapshot(2<<20, 0)
	kept := s.snapshot(2<<20+1, time.Hour)
	s.requireKeys(kept)
	_, err := s.trySnapshot(2<<20, time.Hour, nil)
	require.ErrorIs(t, err, ErrShareFull)
	require.ErrorIs(t, s.tryPut(2<<20), ErrShareFull)
	tested{s.Of("other"), t}.snapshot(2<<20, time.Hour)
}

// What a release has stored must open later, so these bytes never change.
func TestTheFirstFormatOpens(t *testing.T) {
	const (
		id     = "0b1f6c1e-58a4-4f0e-9d3b-7a2c5e8f1d46"
		digest = "2cf24dba5fb0a30e26e83b2ac5b9e29e1b161e5c1fa7425e73043362938b9824" // of "hello"
		record = `{"format":1,"id":"` + id + `","runnerId":"7-a","environment":7,"labels":{"a":"b"},"created":"2026-01-01T00:00:00Z",` +
			`"expires":"2999-01-01T00:00:00Z","request":"r","layer":"sha256:` + digest + `","packed":{"size":5,"bytes":9,"image":"i","imageDigest":"d"}}`
	)
	s := open(t, Options{Dir: t.TempDir()})
	require.NoError(t, os.CopyFS(s.options.Dir, fstest.MapFS{
		"v1/blobs/default/" + digest:             {Data: []byte("hello")},
		"v1/layers/default/" + id + "." + digest: {Data: []byte("hello")},
		"v1/snapshots/default/" + id:             {Data: []byte(record)},
	}))
	require.NoError(t, s.sweep(t.Context(), time.Now()))
	found, err := s.Snapshot(t.Context(), id)
	require.NoError(t, err)
	require.Equal(t, Snapshot{
		Format: 1, ID: id, RunnerID: "7-a", Environment: 7, Labels: link.Labels{"a": "b"},
		Created: time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC), Expires: time.Date(2999, 1, 1, 0, 0, 0, 0, time.UTC),
		Request: "r", Layer: "sha256:" + digest, Packed: link.Packed{Size: 5, Bytes: 9, Image: "i", ImageDigest: "d"},
	}, found)
	layer, layerErr := s.layer(found)
	blob, blobErr := s.read("sha256:" + digest)
	require.NoError(t, errors.Join(layerErr, blobErr))
	require.Equal(t, "hello hello", string(layer)+" "+string(blob))
}

func TestADamagedSnapshotIsNamedAndKept(t *testing.T) {
	s, ctx := open(t, Options{Dir: t.TempDir()}), t.Context()
	damaged, newer := s.snapshot(1, 2000*time.Hour), s.snapshot(2, time.Hour)
	require.NoError(t, os.WriteFile(filepath.Join(s.options.Dir, s.layerKey(damaged)), []byte("other"), 0o600))
	content, err := s.layer(damaged)
	require.ErrorIs(t, err, ErrDamaged)
	require.ErrorContains(t, err, damaged.ID)
	require.Empty(t, content)

	require.NoError(t, os.WriteFile(filepath.Join(s.options.Dir, s.recordKey(newer.ID)), []byte(`{"format": 2}`), 0o600))
	_, err = s.Snapshot(ctx, newer.ID)
	require.ErrorContains(t, err, "newer release")
	require.Equal(t, []string{damaged.ID}, s.listed(""))
	later := time.Now().Add(1000 * time.Hour)
	require.ErrorIs(t, s.sweep(ctx, later), ErrDamaged)
	s.requireKeys(damaged, newer)
	require.NoError(t, s.DeleteSnapshot(ctx, newer.ID))
	require.NoError(t, s.sweep(ctx, later))
	s.requireKeys(damaged)
}
