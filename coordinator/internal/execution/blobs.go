package execution

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"nereus/coordinator/internal/store"
	"nereus/shared/link"
	"nereus/shared/wire"
)

// supplyBlobs has the driver hold blobs for the update that follows, and sends those that it wants.
func (r Runner) supplyBlobs(ctx context.Context, conn *wire.Conn, digests []link.Digest) error {
	if len(digests) == 0 {
		return nil
	}
	if err := conn.Send(link.HoldBlobs{Digests: digests}); err != nil {
		return err
	}
	for unsent := slices.Clone(digests); ; {
		frame, err := conn.Receive()
		if err != nil || frame.Kind == wire.KindDone {
			return err
		}
		want, err := wire.Decode[link.WantBlob](frame)
		if err != nil {
			return err
		}
		i := slices.Index(unsent, want.Digest)
		if i < 0 {
			return fmt.Errorf("%w: the driver wants blob %.80q, which it has had or was not offered", wire.ErrProtocol, want.Digest)
		}
		unsent = slices.Delete(unsent, i, i+1)
		if err := r.sendBlob(ctx, conn, want.Digest); err != nil {
			return err
		}
	}
}

// sendBlob answers a link.WantBlob.
func (r Runner) sendBlob(ctx context.Context, conn *wire.Conn, digest link.Digest) error {
	// A driver that has no room answers at once and stops reading. Any other answer comes only after the whole blob.
	answered := make(chan error, 1)
	go func() {
		err := conn.PeekFailure()
		if err != nil {
			_ = conn.Close()
		}
		answered <- err
	}()
	err := r.Blobs.Read(ctx, digest, func(size int64) io.Writer {
		_ = conn.Queue(wire.FileInfo{Size: size})
		return &dataWriter{conn: conn}
	})
	if err == nil {
		err = conn.Send(wire.Done{})
	}
	if err != nil {
		_ = conn.Close()
	}
	answer := <-answered
	if _, missing := errors.AsType[store.MissingError](err); missing || errors.Is(err, store.ErrUnavailable) {
		return callersError{err}
	}
	return answer
}
