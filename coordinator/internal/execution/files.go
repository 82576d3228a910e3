package execution

import (
	"context"
	"io"

	"nereus/coordinator/internal/budget"
	"nereus/coordinator/internal/traffic"
	"nereus/shared/wire"
)

const (
	// maxListingSize bounds what a runner can make the coordinator hold.
	maxListingSize = 32 << 20
	// entrySize is that of a wire.Entry in memory, without its strings.
	entrySize = 112
)

// List returns the entries of a path, in the parts in which they came. They are held on the account.
func (r Runner) List(ctx context.Context, list wire.List, withHidden bool, memory *budget.Account) (parts []wire.Entries, err error) {
	request := wire.Message(list)
	if withHidden {
		request = wire.ListHidden(list)
	}
	held := 0
	err = r.do(ctx, func(conn *wire.Conn) error {
		memory.Return(held) // that of an earlier attempt
		parts, held = nil, 0
		if err := conn.Send(request); err != nil {
			return err
		}
		for count, size := 0, 0; ; {
			frame, err := conn.Receive()
			if err != nil || frame.Kind == wire.KindDone {
				return err
			}
			part, err := wire.Decode[wire.Entries](frame)
			if err != nil {
				return err
			}
			if count, size = count+len(part), size+len(frame.Payload); count > wire.MaxEntries || size > maxListingSize {
				return wire.Failf(wire.TooLarge, "the listing is over the limit of %d entries or %d MiB", wire.MaxEntries, maxListingSize>>20)
			}
			cost := len(frame.Payload) + cap(part)*entrySize
			if err := memory.Take(cost); err != nil {
				return callersError{err}
			}
			parts, held = append(parts, part), held+cost
		}
	})
	return parts, r.nameIfUnsupported(err, "hidden=true")
}

// Download writes a file's content to the writer that begin returns once the size is known.
func (r Runner) Download(ctx context.Context, download wire.Download, begin func(size int64) io.Writer) error {
	return r.do(ctx, func(conn *wire.Conn) error {
		if err := conn.Send(download); err != nil {
			return err
		}
		begun := false
		err := conn.ReceiveFile(func(size int64) (io.Writer, error) {
			begun = true
			return callersWriter{r.Traffic.Writer(traffic.FileOut, begin(size))}, nil
		})
		if err != nil && begun {
			return unrepeatable{err}
		}
		return err
	})
}
