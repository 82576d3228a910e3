package api

import (
	"context"

	"github.com/coder/websocket"

	"nereus/coordinator/client"
	"nereus/coordinator/internal/execution"
	"nereus/shared/link"
	"nereus/shared/wire"
)

// confirmAfter is the amount of output that any client's kernel takes at once.
const confirmAfter = 32 << 10

var outputTypes = [...]client.MessageType{wire.Stdout: client.Stdout, wire.Stderr: client.Stderr}

// outputWriter writes a program's output and ending to a WebSocket.
type outputWriter struct {
	socket   *websocket.Conn
	options  streamOptions
	detached bool
	texts    [len(outputTypes)]textStream
	frame    []byte
	sent     int
	err      error // the first, after which nothing is written
}

func newOutputWriter(socket *websocket.Conn, program *execution.Attachment, options streamOptions) *outputWriter {
	o := &outputWriter{socket: socket, options: options, detached: program.Detached}
	o.texts[wire.Stderr].crlf = !program.Pipes
	return o
}

func (o *outputWriter) pass(piece execution.Output) error {
	stream := piece.Stream
	if piece.Lost > 0 {
		o.sendText(stream, o.texts[stream].flush())
		if o.detached {
			o.send(client.Message{Type: client.Gap, Stream: outputTypes[stream], Lost: piece.Lost, Next: piece.Offset})
		}
	}
	if o.options.binary {
		message := client.Message{Type: outputTypes[stream], Data: piece.Data, Next: piece.Offset + int64(len(piece.Data))}
		o.frame, _ = message.AppendBinary(o.frame[:0])
		o.write(websocket.MessageBinary)
	} else {
		o.sendText(stream, o.texts[stream].add(piece.Offset, piece.Data))
	}
	return o.err
}

func (o *outputWriter) sendText(stream wire.Stream, text []byte) {
	if len(text) == 0 {
		return
	}
	message := client.Message{Type: outputTypes[stream], Data: text}
	if o.detached {
		message.Next = o.texts[stream].next
	}
	o.send(message)
}

func (o *outputWriter) send(message client.Message) {
	o.frame, _ = message.AppendJSON(o.frame[:0])
	o.write(websocket.MessageText)
}

// write needs no deadline: the heartbeat closes the socket of a client that reads nothing.
func (o *outputWriter) write(kind websocket.MessageType) {
	if o.err == nil {
		o.err = o.socket.Write(context.Background(), kind, o.frame)
		o.sent += len(o.frame)
	}
}

func (o *outputWriter) end(ctx context.Context, record link.Execution) {
	last := lastMessage(*record.Verdict)
	if o.options.verdict {
		last.Verdict, last.Usage = record.Verdict, usageOf(record)
	}
	o.finish(ctx, last)
}

// fail ends a stream whose program's fate is unknown.
func (o *outputWriter) fail(ctx context.Context) { o.finish(ctx, failure(client.FailureGeneral)) }

func (o *outputWriter) finish(ctx context.Context, last client.Message) {
	o.sendText(wire.Stdout, o.texts[wire.Stdout].flush())
	o.sendText(wire.Stderr, o.texts[wire.Stderr].flush())
	o.send(last)
	if o.sent > confirmAfter {
		// Close waits only briefly. A slow client's next frame would then reset the connection and cost it the unread tail.
		_ = o.socket.Ping(ctx)
	}
	_ = o.socket.Close(websocket.StatusNormalClosure, "")
}
