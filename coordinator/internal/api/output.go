package api

import (
	"github.com/coder/websocket"

	"nereus/coordinator/client"
	"nereus/coordinator/internal/execution"
	"nereus/shared/link"
	"nereus/shared/wire"
)

var outputTypes = [...]client.MessageType{wire.Stdout: client.Stdout, wire.Stderr: client.Stderr}

// outputWriter writes a program's output and ending to a WebSocket.
type outputWriter struct {
	socket   *socket
	options  streamOptions
	detached bool
	texts    [len(outputTypes)]textStream
	// midLine says that the last line of stderr has no end yet.
	midLine bool
	frame   []byte
}

func newOutputWriter(socket *socket, program *execution.Attachment, options streamOptions) *outputWriter {
	o := &outputWriter{socket: socket, options: options, detached: program.Detached}
	o.texts[wire.Stderr].crlf = !program.Pipes
	return o
}

func (o *outputWriter) pass(piece execution.Output) {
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
		o.socket.send(websocket.MessageBinary, o.frame)
	} else {
		o.sendText(stream, o.texts[stream].add(piece.Offset, piece.Data))
	}
}

func (o *outputWriter) sendText(stream wire.Stream, text []byte) {
	if len(text) == 0 {
		return
	}
	if stream == wire.Stderr {
		o.midLine = text[len(text)-1] != '\n'
	}
	message := client.Message{Type: outputTypes[stream], Data: text}
	if o.detached {
		message.Next = o.texts[stream].next
	}
	o.send(message)
}

func (o *outputWriter) send(message client.Message) {
	o.frame, _ = message.AppendJSON(o.frame[:0])
	o.socket.send(websocket.MessageText, o.frame)
}

// end sends the last message of an execution that has its verdict, and closes the socket.
func (o *outputWriter) end(last client.Message, record link.Execution) {
	o.sendText(wire.Stdout, o.texts[wire.Stdout].flush())
	o.sendText(wire.Stderr, o.texts[wire.Stderr].flush())
	switch {
	case o.options.verdict:
		last.Verdict, last.Usage = record.Verdict, usageOf(record)
	case endedByDriver(*record.Verdict) && !o.options.binary && !o.detached:
		// CodeOcean shows a learner nothing but output. A stream with offsets has no place for a line that is not the program's.
		o.sendOwnLine(record.Verdict.Cause)
	}
	o.send(last)
	_ = o.socket.Close(websocket.StatusNormalClosure, "")
}

func (o *outputWriter) sendOwnLine(line string) {
	if o.midLine {
		line = "\n" + line
	}
	stderr := &o.texts[wire.Stderr]
	o.sendText(wire.Stderr, stderr.add(stderr.next, []byte(line+"\n")))
}
