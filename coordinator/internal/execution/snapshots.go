package execution

import (
	"context"
	"fmt"
	"io"

	"nereus/coordinator/internal/store"
	"nereus/shared/link"
	"nereus/shared/wire"
)

// TakeSnapshot puts the runner's files, of up to limit bytes, into the store under that record.
func (r Runner) TakeSnapshot(ctx context.Context, record store.Snapshot, limit int64) (stored store.Snapshot, err error) {
	err = r.do(ctx, func(conn *wire.Conn) error {
		var linkErr error
		stored, err = r.Blobs.PutSnapshot(ctx, record, func(layer io.Writer) (packed link.Packed, _ error) {
			if linkErr = conn.Send(link.TakeSnapshot{Limit: limit}); linkErr == nil {
				packed, linkErr = link.ReceivePacked(conn, callersWriter{layer})
			}
			return packed, linkErr
		})
		if err != nil && linkErr == nil {
			return callersError{err}
		}
		return err
	})
	return stored, err
}

// Restore gives a runner the files of the snapshot with which it was claimed.
func (r Runner) Restore(ctx context.Context, from store.Snapshot) error {
	err := r.do(ctx, func(conn *wire.Conn) error {
		return supply(conn, link.Restore{Packed: from.Packed}, []link.Digest{from.Layer}, func(_ link.Digest, begin func(int64) io.Writer) error {
			return r.Blobs.ReadLayer(ctx, from, begin)
		})
	})
	if wire.CodeOf(err) == wire.Invalid { // which is no fault of the request
		return fmt.Errorf("%w: the node refuses snapshot %s: %w", store.ErrDamaged, from.ID, err)
	}
	return err
}
