package execution

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"nereus/coordinator/client"
	"nereus/coordinator/internal/budget"
	"nereus/shared/wire"
)

const (
	// writeSize bounds the copy of a file's content that waits to be sent.
	writeSize = 4 * wire.MaxData
	// maxListingSize bounds what a runner can make the coordinator hold.
	maxListingSize = 32 << 20
	// entrySize is that of a wire.Entry in memory, without its strings.
	entrySize = 112
)

// Update deletes paths, then copies files.
func (r Runner) Update(ctx context.Context, update client.FileUpdate) (wire.Updated, error) {
	return r.change(ctx, func(conn *wire.Conn) error {
		for _, path := range update.Delete {
			if err := conn.Queue(wire.Delete{Path: path}); err != nil {
				return err
			}
		}
		queued := 0
		for _, file := range update.Copy {
			if err := conn.Queue(wire.Copy{Path: file.Path}); err != nil {
				return err
			}
			for part := range slices.Chunk(file.Content, writeSize) {
				conn.QueueData(part)
				if queued += len(part); queued < writeSize {
					continue
				}
				queued = 0
				if err := conn.Flush(); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

// Upload makes one file of a stream. If the stream fails, the file is not made.
func (r Runner) Upload(ctx context.Context, path string, content io.Reader) (wire.Updated, error) {
	consumed := false
	buffer := make([]byte, writeSize)
	return r.change(ctx, func(conn *wire.Conn) error {
		if consumed {
			return callersError{ErrUnreachable}
		}
		if err := conn.Send(wire.Copy{Path: path}); err != nil {
			return err
		}
		for {
			n, err := content.Read(buffer)
			consumed = consumed || n > 0
			conn.QueueData(buffer[:n])
			switch {
			case err == io.EOF:
				return nil
			case err != nil:
				return callersError{err}
			}
			if err := conn.Flush(); err != nil {
				return err
			}
		}
	})
}

// change runs an Update whose changes come from queue. A driver that refuses it stops reading, which would block the
// sending for ever, so the answer is read at the same time.
func (r Runner) change(ctx context.Context, queue func(*wire.Conn) error) (updated wire.Updated, err error) {
	err = r.do(ctx, func(conn *wire.Conn) error {
		answered := make(chan error, 1)
		go func() {
			var err error
			updated, err = wire.Expect[wire.Updated](conn)
			_ = conn.Close()
			answered <- err
		}()
		_ = conn.Queue(wire.Update{})
		err := queue(conn)
		if err == nil {
			err = conn.Send(wire.Done{})
		}
		if err != nil {
			_ = conn.Close()
		}
		answer := <-answered
		if _, callers := errors.AsType[callersError](err); callers {
			return err
		}
		return answer
	})
	return updated, err
}

// DescribeFailures names the changes of an update that failed.
func DescribeFailures(updated wire.Updated) string {
	text := strings.Join(updated.Failures, "; ")
	if more := updated.Failed - len(updated.Failures); more > 0 {
		text += fmt.Sprintf("; and %d more", more)
	}
	return text
}

// List returns the entries of a path, in the parts in which they came. They are held on the account.
func (r Runner) List(ctx context.Context, list wire.List, memory *budget.Account) (parts []wire.Entries, err error) {
	held := 0
	err = r.do(ctx, func(conn *wire.Conn) error {
		memory.Return(held) // that of an earlier attempt
		parts, held = nil, 0
		if err := conn.Send(list); err != nil {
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
	return parts, err
}

// Download writes a file's content to the writer that begin returns once the size is known.
func (r Runner) Download(ctx context.Context, download wire.Download, begin func(size int64) io.Writer) error {
	return r.do(ctx, func(conn *wire.Conn) error {
		if err := conn.Send(download); err != nil {
			return err
		}
		info, err := wire.Expect[wire.FileInfo](conn)
		if err != nil {
			return err
		}
		if info.Size < 0 {
			return fmt.Errorf("%w: a file of %d bytes", wire.ErrProtocol, info.Size)
		}
		if err := receiveContent(conn, begin(info.Size), info.Size); err != nil {
			return unrepeatable{err}
		}
		return nil
	})
}

func receiveContent(conn *wire.Conn, content io.Writer, left int64) error {
	for {
		frame, err := conn.Receive()
		if err != nil {
			return err
		}
		if frame.Kind != wire.KindData {
			if _, err = wire.Decode[wire.Done](frame); err == nil && left > 0 {
				err = fmt.Errorf("%w: a file ended %d bytes early", wire.ErrProtocol, left)
			}
			return err
		}
		if left -= int64(len(frame.Payload)); left < 0 {
			return fmt.Errorf("%w: a file is longer than announced", wire.ErrProtocol)
		}
		if _, err := content.Write(frame.Payload); err != nil {
			return callersError{err}
		}
	}
}
