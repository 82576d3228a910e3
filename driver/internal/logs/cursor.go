package logs

import (
	"encoding/binary"
	"io"
	"time"
)

const cursorVersion = 1

// cursor is how far one stream has been copied. The state file holds that of stdout, then that of stderr.
type cursor struct {
	Version uint8
	Done    bool
	Time    int64 // of the latest record, in nanoseconds
	Count   int64 // records copied since the first one with that time; the pieces of a long line share theirs
}

// advance counts a copied record. Time never goes back, even if the engine's clock does.
func (c *cursor) advance(at time.Time) {
	if nanos := at.UnixNano(); nanos > c.Time {
		c.Time, c.Count = nanos, 0
	}
	c.Count++
}

// covers says whether a record was copied before. After a break the engine sends everything from c.Time on again, so
// the first c.Count records are repeats. Each call counts one of them off.
func (c *cursor) covers(at time.Time) bool {
	if c.Count == 0 || at.UnixNano() > c.Time {
		c.Count = 0
		return false
	}
	c.Count--
	return true
}

func cursorOffset(stderr bool) int64 {
	if stderr {
		return int64(binary.Size(cursor{}))
	}
	return 0
}

// readCursor starts from the beginning if the state is unreadable, since repeated output is better than lost output.
func readCursor(state io.ReaderAt, stderr bool) cursor {
	var c cursor
	err := binary.Read(io.NewSectionReader(state, cursorOffset(stderr), int64(binary.Size(c))), binary.LittleEndian, &c)
	if err != nil || c.Version != cursorVersion {
		return cursor{Version: cursorVersion}
	}
	return c
}

func writeCursor(state io.WriterAt, stderr bool, c cursor) error {
	return binary.Write(io.NewOffsetWriter(state, cursorOffset(stderr)), binary.LittleEndian, c)
}
