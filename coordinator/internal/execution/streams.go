package execution

import (
	"io"
	"slices"

	"nereus/shared/wire"
)

// dataWriter sends Data frames, once at least batch bytes wait.
type dataWriter struct {
	conn          *wire.Conn
	batch, queued int
}

func (w *dataWriter) Write(content []byte) (int, error) {
	for part := range slices.Chunk(content, writeSize) {
		w.conn.QueueData(part)
		if w.queued += len(part); w.queued < w.batch {
			continue
		}
		w.queued = 0
		if err := w.conn.Flush(); err != nil {
			return 0, err
		}
	}
	return len(content), nil
}

// callersReader tells the errors of a client's stream from those of the link.
type callersReader struct {
	io.Reader
	begun bool // its operation can then not be repeated
}

func (r *callersReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if r.begun = r.begun || n > 0; err != nil && err != io.EOF {
		err = callersError{err}
	}
	return n, err
}

// callersWriter does the same for the other direction.
type callersWriter struct{ io.Writer }

func (w callersWriter) Write(p []byte) (int, error) {
	n, err := w.Writer.Write(p)
	if err != nil {
		err = callersError{err}
	}
	return n, err
}
