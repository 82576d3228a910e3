package execution

import (
	"context"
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
	return supply(conn, link.HoldBlobs{Digests: digests}, digests, func(digest link.Digest, begin func(int64) io.Writer) error {
		return r.Blobs.Read(ctx, digest, begin)
	})
}

// storeReader reads content as the store's Read does.
type storeReader func(digest link.Digest, begin func(size int64) io.Writer) error

// supply sends a request, and then each of the digests that the driver wants for it, until that is done.
func supply(conn *wire.Conn, request wire.Message, digests []link.Digest, read storeReader) error {
	if err := conn.Send(request); err != nil {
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
		if err := sendBlob(conn, want.Digest, read); err != nil {
			return err
		}
	}
}

// sendBlob answers a link.WantBlob.
func sendBlob(conn *wire.Conn, digest link.Digest, read storeReader) error {
	// A driver that has no room answers at once and stops reading. Any other answer comes only after the whole blob.
	answered := make(chan error, 1)
	go func() {
		err := conn.PeekFailure()
		if err != nil {
			_ = conn.Close()
		}
		answered <- err
	}()
	err := read(digest, func(size int64) io.Writer {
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
	if store.CannotSupply(err) {
		return callersError{err}
	}
	return answer
}
