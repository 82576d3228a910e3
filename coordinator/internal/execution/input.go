package execution

import (
	"sync"

	"nereus/shared/wire"
)

// input holds a program's stdin until the supervisor has acknowledged it, so that a new connection can send it again.
// It ignores errors in sending: the reading side sees the same break, and resumes.
type input struct {
	// sending orders the writes to conn. It is taken before mu, and may be held while a write blocks.
	sending sync.Mutex

	mu      sync.Mutex
	room    sync.Cond // on mu: held has shrunk, or discard is set
	conn    *wire.Conn
	offset  int64 // of held[0]
	held    []byte
	ended   bool
	discard bool // nobody will read any more
}

func newInput() *input {
	in := &input{}
	in.room.L = &in.mu
	return in
}

// write sends data, and waits while the window is full. It has one caller at a time.
func (in *input) write(data []byte) {
	for len(data) > 0 {
		room := in.awaitRoom()
		if room == 0 {
			return
		}
		part := data[:min(room, len(data))]
		data = data[len(part):]
		in.send(func() {
			in.conn.QueueChunk(wire.Chunk{Stream: wire.Stdin, Offset: in.end(), Data: part})
			in.held = append(in.held, part...)
		})
	}
}

// awaitRoom returns how much the window takes, or 0 if no input is wanted any more.
func (in *input) awaitRoom() int {
	in.mu.Lock()
	defer in.mu.Unlock()
	for len(in.held) == wire.InputWindow && !in.discard && !in.ended {
		in.room.Wait()
	}
	if in.discard || in.ended {
		return 0
	}
	return wire.InputWindow - len(in.held)
}

func (in *input) close() {
	in.send(func() {
		in.ended = true
		_ = in.conn.Queue(wire.InputEnd{Offset: in.end()})
	})
}

// moveTo continues on a new connection, whose supervisor has all input before received.
func (in *input) moveTo(conn *wire.Conn, received int64) {
	in.send(func() {
		in.conn = conn
		in.drop(received)
		conn.QueueChunk(wire.Chunk{Stream: wire.Stdin, Offset: in.offset, Data: in.held})
		if in.ended {
			_ = conn.Queue(wire.InputEnd{Offset: in.end()})
		}
	})
}

// send calls queue with mu held, then writes what it queued.
func (in *input) send(queue func()) {
	in.sending.Lock()
	defer in.sending.Unlock()
	in.mu.Lock()
	queue()
	conn := in.conn
	in.mu.Unlock()
	_ = conn.Flush()
}

func (in *input) acknowledge(offset int64) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.drop(min(offset, in.end()))
}

// drop forgets the input before offset, which lies past the end if an earlier client has written.
func (in *input) drop(offset int64) {
	if offset > in.offset {
		in.held = in.held[min(offset-in.offset, int64(len(in.held))):]
		in.offset = offset
		in.room.Broadcast()
	}
}

func (in *input) end() int64 { return in.offset + int64(len(in.held)) }

func (in *input) abandon() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.discard = true
	in.room.Broadcast()
}
