package execution

import (
	"fmt"

	"nereus/coordinator/internal/traffic"
	"nereus/shared/wire"
)

// Output is the next piece of stdout or stderr. Its data is valid until the Sink returns.
type Output struct {
	wire.Chunk
	// Lost counts the bytes before this piece that a detached program no longer retains.
	Lost int64
}

// Sink takes a program's output. While it blocks, the program is held back.
type Sink func(Output) error

// cursor knows how far each output stream has been passed on.
type cursor struct {
	next    wire.Offsets
	traffic *traffic.Meter
}

// pass gives the sink the part of a chunk that it has not had yet.
func (c *cursor) pass(frame wire.Frame, sink Sink) error {
	chunk, err := wire.DecodeChunk(frame)
	if err != nil {
		return err
	}
	if chunk.Stream == wire.Stdin {
		return fmt.Errorf("%w: a runner sent a chunk of stdin", wire.ErrProtocol)
	}
	next := &c.next.Stdout
	if chunk.Stream == wire.Stderr {
		next = &c.next.Stderr
	}
	end := chunk.Offset + int64(len(chunk.Data))
	if end <= *next {
		return nil
	}
	if repeated := *next - chunk.Offset; repeated > 0 {
		chunk.Offset, chunk.Data = *next, chunk.Data[repeated:]
	}
	if err := sink(Output{chunk, chunk.Offset - *next}); err != nil {
		return callersError{err}
	}
	*next = end
	c.traffic.Add(traffic.ProgramOut, len(chunk.Data))
	return nil
}

func (c *cursor) total() int64 { return c.next.Stdout + c.next.Stderr }
