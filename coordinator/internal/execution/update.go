package execution

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"nereus/coordinator/client"
	"nereus/coordinator/internal/traffic"
	"nereus/shared/link"
	"nereus/shared/wire"
)

// writeSize bounds the copy of a file's content that waits to be sent.
const writeSize = 4 * wire.MaxData

// ParseMode reads the mode of a file entry. It is nil for an empty text.
func ParseMode(text string) (*uint32, error) {
	if text == "" {
		return nil, nil
	}
	switch mode, err := strconv.ParseUint(text, 8, 12); {
	case err != nil || len(text) < 3:
		return nil, fmt.Errorf(`want octal digits such as "0755", got %.40q`, text)
	case mode&^wire.ModeBits != 0:
		return nil, fmt.Errorf("%.40s would set the user or group, which no copy may", text)
	default:
		return new(uint32(mode)), nil
	}
}

// BlobsOf returns the blobs that lists of files name, each once.
func BlobsOf(lists ...[]client.File) (digests []link.Digest) {
	for _, files := range lists {
		for _, file := range files {
			if file.Blob != "" {
				digests = append(digests, link.Digest(file.Blob))
			}
		}
	}
	slices.Sort(digests)
	return slices.Compact(digests)
}

// copyOf takes a file entry that has been checked.
func (r Runner) copyOf(file client.File) wire.Copy {
	mode, _ := ParseMode(file.Mode)
	var stdoutOf string
	if file.StdoutOf != nil {
		stdoutOf = r.Outputs[*file.StdoutOf]
	}
	return wire.Copy{
		Path: file.Path, Blob: file.Blob, StdoutOf: stdoutOf,
		Attributes: wire.Attributes{ForUser: file.Owner == client.OwnerUser, Mode: mode, LinkTarget: file.LinkTarget},
	}
}

// changes is an operation that wire.Updated answers.
type changes struct {
	request wire.Message
	blobs   []link.Digest
	// needs names what the request has that older runners lack.
	needs string
	// queue sends what stands between the request and Done.
	queue func(*wire.Conn) error
}

// updateOf begins an update that is no newer than its files require, so that older runners serve all that they can.
func (r Runner) updateOf(files ...client.File) changes {
	c := changes{request: wire.Update{}, blobs: BlobsOf(files)}
	if slices.ContainsFunc(files, func(file client.File) bool { return r.copyOf(file).Attributes != wire.Attributes{} }) {
		c.request, c.needs = wire.ExtendedUpdate{}, "owner, mode and linkTarget"
	}
	return c
}

// Update deletes paths, then copies files.
func (r Runner) Update(ctx context.Context, update client.FileUpdate) (wire.Updated, error) {
	c := r.updateOf(update.Copy...)
	c.queue = func(conn *wire.Conn) error {
		for _, path := range update.Delete {
			if err := conn.Queue(wire.Delete{Path: path}); err != nil {
				return err
			}
		}
		content := r.Traffic.Writer(traffic.FileIn, &dataWriter{conn: conn, batch: writeSize})
		for _, file := range update.Copy {
			if err := conn.Queue(r.copyOf(file)); err != nil {
				return err
			}
			if _, err := content.Write(file.Content); err != nil {
				return err
			}
		}
		return nil
	}
	return r.change(ctx, c)
}

// Upload makes one file of a stream. If the stream fails, the file is not made.
func (r Runner) Upload(ctx context.Context, file client.File, content io.Reader) (wire.Updated, error) {
	stream, buffer := callersReader{Reader: content}, make([]byte, writeSize)
	c := r.updateOf(file)
	c.queue = func(conn *wire.Conn) error {
		if stream.begun {
			return callersError{ErrUnreachable}
		}
		if err := conn.Send(r.copyOf(file)); err != nil {
			return err
		}
		_, err := io.CopyBuffer(r.Traffic.Writer(traffic.FileIn, &dataWriter{conn: conn}), &stream, buffer)
		return err
	}
	return r.change(ctx, c)
}

// change carries out the changes. A driver that refuses them stops reading, which would block the sending for ever, so the
// answer is read at the same time.
func (r Runner) change(ctx context.Context, c changes) (updated wire.Updated, err error) {
	err = r.do(ctx, func(conn *wire.Conn) error {
		if err := r.supplyBlobs(ctx, conn, c.blobs); err != nil {
			return r.nameIfUnsupported(err, "blobs")
		}
		answered := make(chan error, 1)
		go func() {
			var err error
			updated, err = wire.Expect[wire.Updated](conn)
			_ = conn.Close()
			answered <- err
		}()
		_ = conn.Queue(c.request)
		err := c.queue(conn)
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
		return r.nameIfUnsupported(answer, c.needs)
	})
	return updated, err
}

// nameIfUnsupported says in the client's words what an older driver or supervisor has refused.
func (r Runner) nameIfUnsupported(err error, feature string) error {
	if feature != "" && wire.CodeOf(err) == wire.Unsupported {
		return wire.Failf(wire.Unsupported, "runner %s is too old for %s: %v", r.ID, feature, err)
	}
	return err
}

// DescribeFailures names the changes of an update that failed.
func DescribeFailures(updated wire.Updated) string {
	text := strings.Join(updated.Failures, "; ")
	if more := updated.Failed - len(updated.Failures); more > 0 {
		text += fmt.Sprintf("; and %d more", more)
	}
	return text
}
