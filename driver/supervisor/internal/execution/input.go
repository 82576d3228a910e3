package execution

import (
	"nereus/driver/supervisor/internal/ring"
	"nereus/shared/wire"
)

const (
	// ackAfter is how much input is consumed before that alone is worth a frame. A keystroke's Ack travels with its echo.
	ackAfter = wire.InputWindow / 4
	// maxInput is the most input that is held. It is several windows, since a client may count a new window each time
	// it attaches.
	maxInput = 4 * wire.InputWindow
	// inputStep is the most that is written to the program, and so acknowledged, at once. A pipe holds four times as
	// much.
	inputStep = 16 << 10
)

// input is stdin.
type input struct {
	ring    ring.Ring // what the program has not yet been given
	end     int64     // the offset of the end of input, if closed
	closed  bool
	endSent bool
	copying bool // a goroutine runs copyInput
}

func (e *execution) receiveInput(c *client, chunk wire.Chunk) error {
	in := &e.input
	for in.ring.Len()+len(chunk.Data) > maxInput && c.active() {
		e.changed.Wait()
	}
	if e.ended() || !c.active() {
		return nil
	}
	repeated := in.ring.End() - chunk.Offset
	if chunk.Stream != wire.Stdin || repeated < 0 {
		return wire.Failf(wire.Invalid, "got stream %d at offset %d, want input at %d", chunk.Stream, chunk.Offset, in.ring.End())
	}
	if repeated < int64(len(chunk.Data)) {
		in.ring.Write(chunk.Data[repeated:])
		e.startCopyingInput()
	}
	return nil
}

func (e *execution) receiveInputEnd(end wire.InputEnd) {
	if in := &e.input; !in.closed {
		in.closed, in.end = true, max(end.Offset, in.ring.Start())
		e.startCopyingInput()
	}
}

func (e *execution) startCopyingInput() {
	if !e.input.copying {
		e.input.copying = true
		go e.copyInput()
	}
	e.changed.Broadcast()
}

// copyInput gives the input to the program until it ends. What the program can no longer read counts as consumed.
func (e *execution) copyInput() {
	mu, in := &e.registry.mu, &e.input
	mu.Lock()
	defer mu.Unlock()
	for !e.ended() {
		size := int64(inputStep)
		endDue := in.closed && !in.endSent
		if endDue {
			size = min(size, in.end-in.ring.Start())
		}
		if e.streams == nil || size > 0 && in.ring.Len() == 0 {
			e.changed.Wait()
			continue
		}
		stdin, from := e.streams.Stdin, in.ring.Start()
		data := in.ring.Peek(from, int(max(size, 0)))
		mu.Unlock()
		if size > 0 {
			_ = stdin.Write(data)
		} else {
			stdin.End()
		}
		mu.Lock()
		in.endSent = in.endSent || size <= 0
		in.ring.Discard(from + int64(len(data)))
		e.changed.Broadcast()
	}
}
