package api

import (
	"context"
	"errors"
	"io"
	"strings"

	"github.com/coder/websocket"

	"nereus/coordinator/client"
	"nereus/coordinator/internal/execution"
	"nereus/shared/wire"
)

// closeReason cuts a text to what a close frame holds.
func closeReason(text string) string {
	return strings.ToValidUTF8(text[:min(len(text), maxControlPayload-2)], "")
}

// inputReader passes a client's frames to its program.
type inputReader struct {
	socket  *socket
	program *execution.Attachment
	// control makes text frames commands; otherwise they are stdin, as binary frames always are.
	control bool
	buffer  []byte
}

// run returns when the client has gone.
func (in *inputReader) run(ctx context.Context) {
	for {
		kind, frame, err := in.socket.Reader(context.Background())
		if err != nil {
			return
		}
		if in.control && kind == websocket.MessageText {
			err = in.obey(ctx, frame)
		} else {
			err = in.forward(frame)
		}
		if refusal, ok := errors.AsType[*client.Error](err); ok {
			_ = in.socket.Close(websocket.StatusPolicyViolation, closeReason(refusal.Message))
		}
		if err != nil {
			return
		}
	}
}

func (in *inputReader) forward(frame io.Reader) error {
	if in.buffer == nil {
		in.buffer = make([]byte, 32<<10)
	}
	for {
		n, err := frame.Read(in.buffer)
		if err != nil && err != io.EOF {
			return err // the bytes that come with an error are still masked
		}
		if in.program.Write(in.buffer[:n]); err == io.EOF {
			return nil
		}
	}
}

func (in *inputReader) obey(ctx context.Context, frame io.Reader) error {
	text, err := io.ReadAll(io.LimitReader(frame, maxRequestSize+1))
	if err != nil {
		return err
	}
	command, action, err := parseControl(text)
	switch {
	case err != nil:
		return err
	case command.Type == client.ControlInput:
		in.program.Write([]byte(command.Data))
	case command.Type == client.ControlEOF:
		in.program.CloseInput()
	default:
		// It fails only when the program or the stream has ended, which the last message says.
		_ = in.program.Control(ctx, action)
	}
	return nil
}

// parseControl returns a command, with its action if it is not about input.
func parseControl(text []byte) (command client.Control, action wire.Control, err error) {
	if len(text) > maxRequestSize {
		return command, action, badRequest("a control message is over the limit of %d MiB", maxRequestSize>>20)
	}
	if err := decodeBody(text, &command); err != nil {
		return command, action, err
	}
	switch command.Type {
	case client.ControlInput, client.ControlEOF:
	case client.ControlCancel:
		action.Cancel = true
	case client.ControlResize:
		action.Resize = &wire.Size{Rows: command.Rows, Columns: command.Columns}
	case client.ControlSignal:
		action.Signal, err = signalNumber(command.Signal)
	default:
		err = badRequest("type: want stdin, eof, signal, resize or cancel, got %.40q", command.Type)
	}
	return command, action, err
}
