package client

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"

	"github.com/coder/websocket"

	"nereus/shared/verdict"
)

const (
	maxFrameIn  = 4 << 20
	maxFrameOut = 64 << 10
)

// AttachOptions chooses what a stream carries. With the zero value it is exactly Poseidon's.
type AttachOptions struct {
	// Verdict adds verdict and usage to the last message.
	Verdict bool
	// Binary sends output as exact bytes. Stderr's "\n" then stays as it is, on a terminal too.
	Binary bool
	// Control allows CloseInput, Signal, Resize and Cancel.
	Control bool
	// From is where a detached execution's output resumes.
	From Offsets
}

// Stream is a client's connection to an execution. One goroutine may read while others write.
type Stream struct {
	socket  *websocket.Conn
	control bool
	frame   bytes.Buffer
	offsets Offsets
	ended   bool
}

// Attach connects to an execution, which starts it unless it is detached.
func (c *Client) Attach(ctx context.Context, runnerID, executionID string, options AttachOptions) (*Stream, error) {
	query := options.From.query()
	query.Set("executionID", executionID)
	for name, on := range map[string]bool{"verdict": options.Verdict, "binary": options.Binary, "control": options.Control} {
		if on {
			query.Set(name, "true")
		}
	}
	address, err := c.url(runnerPath(runnerID)+"/websocket", query)
	if err != nil {
		return nil, err
	}
	//nolint:bodyclose // Dial closes the body.
	socket, response, err := websocket.Dial(ctx, address, &websocket.DialOptions{HTTPClient: c.HTTP, HTTPHeader: c.header()})
	if err != nil {
		if response != nil && response.StatusCode >= http.StatusBadRequest {
			return nil, refusalIn(response)
		}
		return nil, err
	}
	socket.SetReadLimit(maxFrameIn)
	return &Stream{socket: socket, control: options.Control, offsets: options.From}, nil
}

// Open prepares a program and attaches to it.
func (c *Client) Open(ctx context.Context, runnerID string, execute ExecuteRequest, options AttachOptions) (*Stream, error) {
	prepared, err := c.Execute(ctx, runnerID, execute)
	if err != nil {
		return nil, err
	}
	return c.Attach(ctx, runnerID, prepared.ExecutionID, options)
}

// Next returns the next message, whose Data is valid until the next call, and io.EOF after the last one. A context that
// ends closes the stream.
func (s *Stream) Next(ctx context.Context) (Message, error) {
	if s.ended {
		return Message{}, io.EOF
	}
	message, err := s.read(ctx)
	if err != nil {
		// Not wrapped: the connection's own io.EOF must not pass for the stream's end.
		return Message{}, fmt.Errorf("%w: %s", ErrCutOff, err.Error())
	}
	s.ended = message.Last()
	switch {
	case message.Type == Stdout || message.Stream == Stdout:
		s.offsets.Stdout = message.Next
	case message.Type == Stderr || message.Stream == Stderr:
		s.offsets.Stderr = message.Next
	}
	return message, nil
}

// ErrCutOff marks a stream that broke before its last message.
var ErrCutOff = errors.New("the stream broke before its last message")

func (s *Stream) read(ctx context.Context) (message Message, err error) {
	kind, reader, err := s.socket.Reader(ctx)
	if err != nil {
		return message, err
	}
	s.frame.Reset()
	if _, err := s.frame.ReadFrom(reader); err != nil {
		return message, err
	}
	if kind == websocket.MessageBinary {
		return decodeBinary(s.frame.Bytes())
	}
	err = message.UnmarshalJSON(s.frame.Bytes())
	return message, err
}

// Offsets returns where to attach again to a detached execution, to miss and repeat nothing.
func (s *Stream) Offsets() Offsets { return s.offsets }

// Copy writes the output to stdout and stderr, and returns the last message. A gap is an error.
func (s *Stream) Copy(ctx context.Context, stdout, stderr io.Writer) (Message, error) {
	for {
		message, err := s.Next(ctx)
		switch {
		case err != nil || message.Last():
			return message, err
		case message.Type == Stdout:
			_, err = stdout.Write(message.Data)
		case message.Type == Stderr:
			_, err = stderr.Write(message.Data)
		case message.Type == Gap:
			err = fmt.Errorf("%d bytes of %s are no longer retained", message.Lost, message.Stream)
		}
		if err != nil {
			return message, err
		}
	}
}

// Send gives the program input.
func (s *Stream) Send(ctx context.Context, input []byte) error {
	for part := range slices.Chunk(input, maxFrameOut) {
		if err := s.socket.Write(ctx, websocket.MessageBinary, part); err != nil {
			return err
		}
	}
	return nil
}

// CloseInput ends the program's input.
func (s *Stream) CloseInput(ctx context.Context) error {
	return s.command(ctx, Control{Type: ControlEOF})
}

// Signal sends a signal, such as "SIGTERM", to the program's process group.
func (s *Stream) Signal(ctx context.Context, signal string) error {
	return s.command(ctx, Control{Type: ControlSignal, Signal: signal})
}

// Resize changes the size of the program's terminal.
func (s *Stream) Resize(ctx context.Context, size TerminalSize) error {
	return s.command(ctx, Control{Type: ControlResize, Rows: size.Rows, Columns: size.Columns})
}

// Cancel kills the program. The stream goes on to its last message.
func (s *Stream) Cancel(ctx context.Context) error {
	return s.command(ctx, Control{Type: ControlCancel})
}

func (s *Stream) command(ctx context.Context, control Control) error {
	if !s.control {
		return fmt.Errorf("%s needs AttachOptions.Control", control.Type)
	}
	frame, err := json.Marshal(control)
	if err != nil {
		return err
	}
	return s.socket.Write(ctx, websocket.MessageText, frame)
}

// Close leaves the execution, which ends its program unless it is detached.
func (s *Stream) Close() error { return s.socket.CloseNow() }

// Result is a whole execution as a client saw it.
type Result struct {
	Stdout, Stderr string
	Verdict        verdict.Verdict
	Usage          Usage
	Last           Message
}

// Wait reads the stream to its end and closes it. After an error the result holds the output so far.
func (s *Stream) Wait(ctx context.Context) (Result, error) {
	defer s.Close()
	var stdout, stderr bytes.Buffer
	last, err := s.Copy(ctx, &stdout, &stderr)
	result := Result{Stdout: stdout.String(), Stderr: stderr.String(), Last: last}
	if last.Verdict != nil {
		result.Verdict = *last.Verdict
	}
	if last.Usage != nil {
		result.Usage = *last.Usage
	}
	return result, err
}

// Exec runs a program that needs no input to its end, and returns its output as text with its verdict.
func (c *Client) Exec(ctx context.Context, runnerID string, execute ExecuteRequest) (Result, error) {
	stream, err := c.Open(ctx, runnerID, execute, AttachOptions{Verdict: true})
	if err != nil {
		return Result{}, err
	}
	return stream.Wait(ctx)
}
