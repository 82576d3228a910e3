package engine

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/pkg/stdcopy"
)

// ErrNoLogs is a container whose log driver keeps nothing that can be read.
var ErrNoLogs = errors.New("the log driver cannot be read")

// LogQuery selects part of one of a container's two streams.
type LogQuery struct {
	Stderr bool
	TTY    bool      // whether the container has one
	Since  time.Time // inclusive
	Follow bool      // until the container ends
}

// LogRecord is a line, or a piece of a long one. Data is valid only during the call that hands it over.
type LogRecord struct {
	Time time.Time
	Data []byte
}

// Logs hands over a container's stored output. It has no deadline.
func (c *Client) Logs(ctx context.Context, id string, query LogQuery, handle func(LogRecord) error) error {
	body, err := c.docker().ContainerLogs(ctx, id, container.LogsOptions{
		ShowStdout: !query.Stderr, ShowStderr: query.Stderr,
		Since: timestamp(query.Since), Follow: query.Follow, Timestamps: true,
	})
	if errdefs.IsNotImplemented(err) {
		return ErrNoLogs
	}
	if err == nil {
		defer body.Close()
		if records := (&recordWriter{handle: handle}); query.TTY {
			err = records.copyUnframed(body)
		} else {
			_, err = stdcopy.StdCopy(records, records, body)
		}
	}
	return classify("read the container's output", err)
}

// recordWriter relies on the engine sending each record as one frame, and on StdCopy writing each frame at once.
type recordWriter struct {
	handle  func(LogRecord) error
	midLine bool
}

// pieceSize is where the engine cuts a long line.
const pieceSize = 16 << 10

func (w *recordWriter) Write(frame []byte) (int, error) {
	stamp, data, _ := bytes.Cut(frame, []byte(" "))
	at, err := time.Parse(time.RFC3339Nano, string(stamp))
	if err != nil {
		return 0, fmt.Errorf("a record has no time: %w", err)
	}
	open := !bytes.HasSuffix(data, []byte("\n"))
	if open && w.midLine && len(data) < pieceSize {
		data, open = append(slices.Clip(data), '\n'), false // older engines drop the newline that ends a long line
	}
	w.midLine = open
	return len(frame), w.handle(LogRecord{at, data})
}

// stampPattern is the time with which a record begins. Older engines give it in the node's zone.
const stampPattern = `\d{4}-\d\d-\d\dT[\d:]{8}\.\d{9}(Z|[+-]\d\d:\d\d) `

var (
	leadingStamp = regexp.MustCompile(`^` + stampPattern)
	// droppedNewline finds the next record after the last piece of a terminal's long line, as older engines send that.
	droppedNewline = regexp.MustCompile(`\r` + stampPattern)
)

// nextPiece returns where the second piece of a long line begins, or 0. One that the log driver has kept as it was may be followed by
// any time, as journald stamps each anew. One that has grown, as under json-file, ends where its own time is repeated.
func nextPiece(line []byte) int {
	stamp := line[:bytes.IndexByte(line, ' ')+1]
	full := len(stamp) + pieceSize
	if len(line) <= full {
		return 0
	}
	if leadingStamp.Match(line[full:]) {
		return full
	}
	if next := bytes.Index(line[full:], stamp); next >= 0 {
		return full + next
	}
	return 0
}

// copyUnframed reads the records of a terminal, which the engine sends with nothing between them. One ends with its line,
// or where the next piece of a long line begins.
func (w *recordWriter) copyUnframed(stream io.Reader) error {
	source := &errorKeeper{Reader: stream}
	records := bufio.NewScanner(source)
	records.Buffer(nil, 16*pieceSize)
	records.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		size := bytes.IndexByte(data, '\n') + 1
		whole := size > 0
		if !whole {
			size = len(data)
		}
		if next := nextPiece(data[:size]); next > 0 {
			size, whole = next, true
		}
		if w.midLine {
			if next := droppedNewline.FindIndex(data[:size]); next != nil {
				size, whole = next[0]+1, true
			}
		}
		if whole || size > 0 && atEOF && errors.Is(source.err, io.EOF) { // a broken stream sends its last record again
			return size, data[:size], nil
		}
		return 0, nil, nil
	})
	for records.Scan() {
		if _, err := w.Write(records.Bytes()); err != nil {
			return err
		}
	}
	return records.Err()
}

// errorKeeper remembers how a stream has ended.
type errorKeeper struct {
	io.Reader
	err error
}

func (k *errorKeeper) Read(buffer []byte) (size int, err error) {
	size, k.err = k.Reader.Read(buffer)
	return size, k.err
}
