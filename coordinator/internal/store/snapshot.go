package store

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"

	"nereus/coordinator/internal/traffic"
	"nereus/shared/link"
)

// A snapshot is two entries: its layer, which only drivers understand, and a record. The record is written last and removed
// first, so a snapshot exists whole or not at all. The sweep removes a layer that no record names.
const (
	// recordsPrefix is followed by the caller's name and the snapshot's id.
	recordsPrefix = format + "snapshots/"
	// layersPrefix is followed by the same, a dot, and the digits of the layer's digest.
	layersPrefix = format + "layers/"

	recordFormat = 1
	// maxRecordSize holds the most labels that a snapshot can have.
	maxRecordSize = 256 << 10
	// idsAtOnce is how many ids a list holds in memory. For each such part, a folder is read anew.
	idsAtOnce = 2000
)

// ErrNoSnapshot stands for one that never was, that is another caller's, or that has been removed or has expired.
var ErrNoSnapshot = errors.New("no such snapshot")

// Snapshot is the stored record of a runner's files.
type Snapshot struct {
	Format      int         `json:"format"`
	ID          string      `json:"id"`
	RunnerID    string      `json:"runnerId"`
	Environment int         `json:"environment"`
	Labels      link.Labels `json:"labels,omitempty"`
	Created     time.Time   `json:"created"`
	Expires     time.Time   `json:"expires"`
	// Request is a hash of the request that made it, if that had an idempotency key.
	Request string      `json:"request,omitempty"`
	Layer   link.Digest `json:"layer"`
	Packed  link.Packed `json:"packed"`
}

// ValidSnapshotID accepts a UUID in its usual spelling.
func ValidSnapshotID(id string) bool {
	parsed, err := uuid.Parse(id)
	return err == nil && parsed.String() == id
}

func (s *Share) recordKey(id string) string { return recordsPrefix + s.caller + "/" + id }

func (s *Share) layerKey(of Snapshot) string {
	return layersPrefix + s.caller + "/" + of.ID + "." + of.Layer.Hex()
}

// snapshotFailure returns the caller's error for one that a backend gave about a snapshot.
func snapshotFailure(id string, err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w: %.80q", ErrNoSnapshot, id)
	}
	return unavailable(err)
}

// PutSnapshot stores the layer that pack writes, under a record whose Format, Layer and Packed it fills in.
func (s *Share) PutSnapshot(ctx context.Context, record Snapshot, pack func(layer io.Writer) (link.Packed, error)) (Snapshot, error) {
	// Both have their room before the work begins, so that a full store costs no packing.
	layer, err := s.newDraft(ctx, 0)
	if err != nil {
		return Snapshot{}, err
	}
	defer layer.close()
	text, err := s.newDraft(ctx, 0)
	if err != nil {
		return Snapshot{}, err
	}
	defer text.close()

	sum := sha256.New()
	if record.Packed, err = pack(s.options.Traffic.Writer(traffic.SnapshotIn, io.MultiWriter(layer, sum))); err != nil {
		return Snapshot{}, err
	}
	record.Format, record.Layer = recordFormat, link.DigestOf(sum.Sum(nil))
	sum.Reset()
	if err := json.NewEncoder(io.MultiWriter(text, sum)).Encode(record); err != nil {
		return Snapshot{}, err
	}
	if err := layer.keep(s.layerKey(record), record.Layer); err != nil {
		return Snapshot{}, err
	}
	return record, text.keep(s.recordKey(record.ID), link.DigestOf(sum.Sum(nil)))
}

// Snapshot returns a record. One that has expired it removes, which frees its room before the next sweep.
func (s *Share) Snapshot(ctx context.Context, id string) (Snapshot, error) {
	record, err := s.readRecord(ctx, id)
	if err == nil && !time.Now().Before(record.Expires) {
		_ = s.removeSnapshot(ctx, record) // the sweep tries again
		return Snapshot{}, snapshotFailure(id, fs.ErrNotExist)
	}
	return record, err
}

func (s *Share) readRecord(ctx context.Context, id string) (record Snapshot, err error) {
	if !ValidSnapshotID(id) {
		return record, snapshotFailure(id, fs.ErrNotExist)
	}
	content, _, err := s.backend.open(ctx, s.recordKey(id))
	if err != nil {
		return record, snapshotFailure(id, err)
	}
	defer content.Close()
	var text bytes.Buffer
	if _, err := text.ReadFrom(io.LimitReader(content, maxRecordSize)); err != nil {
		return record, unavailable(err)
	}
	if json.Unmarshal(text.Bytes(), &record) != nil || record.Format != recordFormat || record.ID != id || !record.Layer.Valid() {
		return Snapshot{}, fmt.Errorf("%w: the record of snapshot %s cannot be read, unless a newer release has written it", ErrDamaged, id)
	}
	return record, nil
}

// Snapshots yields the records in the order of their ids, from the first past after, and stops at an error. It leaves out those
// that it cannot understand.
func (s *Share) Snapshots(ctx context.Context, after string) iter.Seq2[Snapshot, error] {
	return func(yield func(Snapshot, error) bool) {
		for {
			ids, err := s.backend.names(ctx, s.recordKey(""), after, idsAtOnce)
			if err != nil {
				yield(Snapshot{}, unavailable(err))
				return
			}
			for batch := range slices.Chunk(ids, parallelChecks) {
				records, err := s.readAll(ctx, batch)
				if err != nil {
					yield(Snapshot{}, err)
					return
				}
				for _, record := range records {
					if !yield(record, nil) {
						return
					}
				}
			}
			if len(ids) < idsAtOnce {
				return
			}
			after = ids[len(ids)-1]
		}
	}
}

func (s *Share) readAll(ctx context.Context, ids []string) ([]Snapshot, error) {
	records := make([]Snapshot, len(ids))
	var reads errgroup.Group
	for i, id := range ids {
		reads.Go(func() (err error) {
			if records[i], err = s.Snapshot(ctx, id); errors.Is(err, ErrUnavailable) {
				return err
			}
			return ctx.Err()
		})
	}
	err := reads.Wait()
	return slices.DeleteFunc(records, func(record Snapshot) bool { return record.ID == "" }), err
}

// ReadLayer is Read for a snapshot's layer. A damaged one stays, since no client could upload it again, and a backup may mend it.
func (s *Share) ReadLayer(ctx context.Context, of Snapshot, begin func(size int64) io.Writer) error {
	return s.read(ctx, traffic.SnapshotOut, s.layerKey(of), of.Layer, begin, func(err error) error {
		if errors.Is(err, ErrDamaged) {
			return fmt.Errorf("%w: the files of snapshot %s do not have their digest", err, of.ID)
		}
		return snapshotFailure(of.ID, err)
	})
}

// DeleteSnapshot removes a snapshot, also one whose record cannot be understood.
func (s *Share) DeleteSnapshot(ctx context.Context, id string) error {
	record, err := s.Snapshot(ctx, id)
	if errors.Is(err, ErrDamaged) {
		return snapshotFailure(id, s.removeKey(ctx, s.recordKey(id))) // the sweep then takes its layer
	} else if err != nil {
		return err
	}
	return s.removeSnapshot(ctx, record)
}

func (s *Share) removeSnapshot(ctx context.Context, record Snapshot) error {
	if err := s.removeKey(ctx, s.recordKey(record.ID)); err != nil {
		return snapshotFailure(record.ID, err)
	}
	_ = s.removeKey(ctx, s.layerKey(record)) // or else the sweep does
	return nil
}

// sweepSnapshots removes those that have expired, and the layers that a coordinator has left without a record.
func (s *Store) sweepSnapshots(ctx context.Context, now time.Time, note func(error)) {
	needed := map[string]bool{} // the keys of the layers that records name
	note(s.backend.list(ctx, recordsPrefix, func(listed entry) {
		owner := s.Of(callerOf(listed.key))
		record, err := owner.readRecord(ctx, path.Base(listed.key))
		if err == nil && now.Before(record.Expires) {
			needed[owner.layerKey(record)] = true
		} else if err == nil {
			err = owner.removeSnapshot(ctx, record)
		}
		if !errors.Is(err, ErrNoSnapshot) {
			note(err)
		}
	}))
	note(s.backend.list(ctx, layersPrefix, func(listed entry) {
		if needed[listed.key] || now.Sub(listed.used) <= abandonedAfter {
			return
		}
		owner := s.Of(callerOf(listed.key))
		id, _, _ := strings.Cut(path.Base(listed.key), ".")
		if record, err := owner.readRecord(ctx, id); errors.Is(err, ErrNoSnapshot) || err == nil && owner.layerKey(record) != listed.key {
			note(s.remove(ctx, listed))
		}
	}))
}
