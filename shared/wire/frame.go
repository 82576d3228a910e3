// Package wire is the protocol of operations in a runner. The coordinator speaks it to the driver, and the driver to
// the supervisor, so it imports only the standard library.
//
// A connection carries an operation as frames: a kind (1 byte), a length (4 bytes, big endian) and a payload. The
// payload is JSON, except for Data and Chunk. Later versions may add kinds and fields, and never renumber them.
package wire

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"
)

const (
	// MaxPayload bounds one frame, and so what a peer can make Receive allocate.
	MaxPayload = 1 << 20
	// MaxData is the most content in one Data or Chunk frame; more would save no system calls.
	MaxData = 64 << 10

	headerSize = 5
)

// Kind names the message in a frame. Kinds from 64 up belong to the link.
type Kind byte

// Message is a payload that travels as JSON.
type Message interface{ Kind() Kind }

// Frame is one received message. Its payload is valid until the next Receive.
type Frame struct {
	Kind    Kind
	Payload []byte
}

// ErrProtocol marks a peer that broke the protocol.
var ErrProtocol = errors.New("protocol violation")

// Conn frames a byte stream. One goroutine may receive while any number send.
type Conn struct {
	stream     io.ReadWriteCloser
	reader     *bufio.Reader
	payload    []byte
	maxPayload int

	mu     sync.Mutex
	queued []byte // guarded by mu
}

// NewConn frames the stream, which it then owns.
func NewConn(stream io.ReadWriteCloser) *Conn {
	return &Conn{stream: stream, reader: bufio.NewReaderSize(stream, 2048), maxPayload: MaxPayload}
}

// LimitPayload makes Receive refuse frames of more than size bytes, in place of MaxPayload. Only the goroutine that
// receives may call it.
func (c *Conn) LimitPayload(size int) { c.maxPayload = size }

// Close closes the stream.
func (c *Conn) Close() error { return c.stream.Close() }

// Buffered reports whether more input has already arrived, so that a relay can put off its Flush.
func (c *Conn) Buffered() bool { return c.reader.Buffered() > 0 }

// Receive returns the next frame, or io.EOF if the stream ended between frames.
func (c *Conn) Receive() (Frame, error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(c.reader, header[:]); err != nil {
		return Frame{}, err
	}
	size := binary.BigEndian.Uint32(header[1:])
	if int64(size) > int64(c.maxPayload) {
		return Frame{}, fmt.Errorf("%w: a frame of %d bytes is over the limit of %d", ErrProtocol, size, c.maxPayload)
	}
	if int(size) > cap(c.payload) {
		c.payload = make([]byte, size)
	}
	payload := c.payload[:size]
	if _, err := io.ReadFull(c.reader, payload); err != nil {
		if errors.Is(err, io.EOF) {
			err = io.ErrUnexpectedEOF
		}
		return Frame{}, err
	}
	return Frame{Kind(header[0]), payload}, nil
}

// PeekFailure waits for the next frame. It takes a Failure and returns it, and leaves any other frame to Receive.
func (c *Conn) PeekFailure() error {
	kind, err := c.reader.Peek(1)
	if err == nil && Kind(kind[0]) == KindFailure {
		_, err = Expect[Done](c)
	}
	return err
}

// Send writes what is queued and the messages, in one write.
func (c *Conn) Send(messages ...Message) error {
	if err := c.Queue(messages...); err != nil {
		return err
	}
	return c.Flush()
}

// Queue holds messages for the next Flush. One that is too large gives a Failure with the code TooLarge.
func (c *Conn) Queue(messages ...Message) error {
	for _, message := range messages {
		payload, err := encode(message)
		if err != nil {
			return fmt.Errorf("encode %T: %w", message, err)
		}
		if limit := sizeLimit(message.Kind()); len(payload) > limit {
			return Failf(TooLarge, "a message of %d bytes is over the limit of %d", len(payload), limit)
		}
		for ; len(payload) > MaxPayload; payload = payload[MaxPayload:] {
			c.QueueFrame(Frame{KindPart, payload[:MaxPayload]})
		}
		c.QueueFrame(Frame{message.Kind(), payload})
	}
	return nil
}

// encode is json.Marshal, except that "<", ">" and "&" take one byte each and not six.
func encode(message Message) ([]byte, error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(message)
	return bytes.TrimSuffix(text.Bytes(), []byte("\n")), err
}

// QueueFrame holds a copy of a frame for the next Flush.
func (c *Conn) QueueFrame(frame Frame) { c.queue(frame.Kind, nil, frame.Payload) }

func (c *Conn) queue(kind Kind, head, body []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.queued = binary.BigEndian.AppendUint32(append(c.queued, byte(kind)), uint32(len(head)+len(body)))
	c.queued = append(append(c.queued, head...), body...)
}

// Flush writes what is queued.
func (c *Conn) Flush() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.queued) == 0 {
		return nil
	}
	_, err := c.stream.Write(c.queued)
	c.queued = c.queued[:0]
	return err
}

// Decode returns the frame's message. If the frame holds a Failure instead, that is the error.
func Decode[M Message](frame Frame) (M, error) {
	var message M
	switch frame.Kind {
	case message.Kind():
		if err := json.Unmarshal(frame.Payload, &message); err != nil {
			return message, fmt.Errorf("%w: decode %T: %w", ErrProtocol, message, err)
		}
		return message, nil
	case KindFailure:
		failure, err := Decode[Failure](frame)
		if err != nil {
			return message, err
		}
		return message, failure
	default:
		return message, fmt.Errorf("%w: got a frame of kind %d, want %T", ErrProtocol, frame.Kind, message)
	}
}

// Expect receives and decodes the next frame.
func Expect[M Message](c *Conn) (M, error) {
	frame, err := c.Receive()
	if err != nil {
		var none M
		return none, err
	}
	return Decode[M](frame)
}
