package engine

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/pkg/stdcopy"
)

// LogQuery selects part of one of a container's two streams.
type LogQuery struct {
	Stderr bool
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
	body, err := c.docker.ContainerLogs(ctx, id, container.LogsOptions{
		ShowStdout: !query.Stderr, ShowStderr: query.Stderr,
		Since: timestamp(query.Since), Follow: query.Follow, Timestamps: true,
	})
	if err == nil {
		defer body.Close()
		records := &recordWriter{handle: handle}
		_, err = stdcopy.StdCopy(records, records, body)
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
