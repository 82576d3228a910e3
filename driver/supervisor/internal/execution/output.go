package execution

import (
	"cmp"
	"io"
	"math"

	"nereus/driver/supervisor/internal/fdio"
	"nereus/driver/supervisor/internal/ring"
	"nereus/shared/wire"
)

// output is stdout or stderr.
type output struct {
	stream   wire.Stream
	file     *fdio.File // nil before the start, and once nothing can come of it
	ring     ring.Ring
	capacity int   // the most bytes that the ring may hold
	acked    int64 // the offset that the present client has acknowledged

	dropFrom int64 // the offset from which output is dropped
	dropped  int64
}

func newOutput(stream wire.Stream, window int, outputLimit int64) output {
	return output{stream: stream, capacity: window, dropFrom: cmp.Or(outputLimit, math.MaxInt64)}
}

// copyOutput moves output into the ring while the program runs. Afterwards it reads on, so that background children
// neither block nor die of SIGPIPE.
func (e *execution) copyOutput(o *output, file *fdio.File) {
	mu := &e.registry.mu
	mu.Lock()
	for o.file != nil {
		if e.room(o) == 0 {
			e.changed.Wait()
			continue
		}
		mu.Unlock()
		err := file.WhenReadable(func() bool {
			mu.Lock()
			defer mu.Unlock()
			return o.file == nil || !e.read(o, e.room(o))
		})
		mu.Lock()
		if err != nil {
			o.file = nil
		}
	}
	mu.Unlock()
	_, _ = io.Copy(io.Discard, file)
	_ = file.Close()
}

// drain reads what an ended program has left in a stream, even if the client is behind. It reads only what is there
// now, so a background child that keeps writing delays nothing.
func (e *execution) drain(o *output) {
	if o.file != nil {
		e.read(o, e.streams.Backlog(o.file))
		o.file = nil
	}
}

// read takes up to size bytes, and reports whether it stopped because no more had arrived.
func (e *execution) read(o *output, size int) (starved bool) {
	scratch := e.registry.scratch
	for size > 0 {
		n, err := o.file.TryRead(scratch[:min(size, len(scratch))])
		if err != nil {
			o.file = nil
			return false
		}
		if n == 0 {
			return true
		}
		e.append(o, scratch[:n])
		size -= n
	}
	return false
}

// room is how much more the program may write before it must wait for its client.
func (e *execution) room(o *output) int {
	if o.ring.End() >= o.dropFrom || e.status.Detached && !e.keepsUnreadOutput() {
		return e.registry.budget.window
	}
	return max(0, o.capacity-int(o.ring.End()-o.acked))
}

// append holds new output, up to the output limit. A detached execution's ring grows while the budget allows, and then
// loses its oldest bytes.
func (e *execution) append(o *output, data []byte) {
	kept := min(int64(len(data)), o.dropFrom-o.ring.End())
	o.dropped += int64(len(data)) - kept
	if data = data[:kept]; kept == 0 {
		return
	}
	if e.status.Detached {
		r := e.registry
		if o.ring.Len()+len(data) > o.capacity && o.capacity < r.budget.retention && r.makeRoom(o.capacity, e) {
			o.capacity *= 2
		}
		keepFrom := o.ring.End() + int64(len(data)-o.capacity)
		if e.keepsUnreadOutput() {
			keepFrom = min(keepFrom, o.acked)
		}
		o.ring.Discard(keepFrom)
	}
	o.ring.Write(data)
	e.changed.Broadcast()
}

func (e *execution) acknowledge(o *output, offset int64) {
	o.acked = max(o.acked, min(offset, o.ring.End()))
	if !e.status.Detached {
		o.ring.Discard(o.acked)
	}
}

// queue holds a part of the output from an offset for the connection's next flush, and returns the offset after it. If
// that part is no longer retained, it skips to what is.
func (o *output) queue(conn *wire.Conn, from, until int64) int64 {
	from = max(from, o.ring.Start())
	if from >= until {
		return from
	}
	data := o.ring.Peek(from, int(min(until-from, wire.MaxData)))
	conn.QueueChunk(wire.Chunk{Stream: o.stream, Offset: from, Data: data})
	return from + int64(len(data))
}
