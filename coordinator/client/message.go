package client

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"

	"nereus/shared/verdict"
)

// MessageType names a message from the coordinator on an execution's WebSocket.
type MessageType string

// The types. Each stream begins with Start and ends with Exit, Timeout or Failure.
const (
	Start   MessageType = "start"
	Stdout  MessageType = "stdout"
	Stderr  MessageType = "stderr"
	Gap     MessageType = "gap" // only of a detached execution
	Exit    MessageType = "exit"
	Timeout MessageType = "timeout"
	Failure MessageType = "error"
)

// The data of a Failure.
const (
	FailureOutOfMemory = "the allocation was OOM Killed"
	FailureReleased    = "the allocation stopped as expected"
	FailureGeneral     = "Error executing the request"
)

// Message is one message from the coordinator.
type Message struct {
	Type MessageType
	// Data is the output of Stdout and Stderr, and the text of a Failure.
	Data     []byte
	ExitCode int

	// Stream is the one that has a Gap, and Lost the gap's size.
	Stream MessageType
	Lost   int64
	// Next is the offset after this output or gap. It comes with binary output and with a detached execution's.
	Next int64
	// StdinOffset is how much input a detached program has got so far. It comes with Start, if the stream has Control.
	StdinOffset *int64

	// Verdict and Usage come with the last message, if asked for.
	Verdict *verdict.Verdict
	Usage   *Usage
}

// Last reports whether the message ends its stream.
func (m Message) Last() bool { return m.Type == Exit || m.Type == Timeout || m.Type == Failure }

// messageJSON is a Message in a text frame, where the type decides what data holds.
type messageJSON[Data any] struct {
	Type    MessageType      `json:"type"`
	Data    *Data            `json:"data,omitempty"`
	Stream  MessageType      `json:"stream,omitempty"`
	Lost    int64            `json:"lost,omitempty"`
	Next    int64            `json:"next,omitempty"`
	Verdict *verdict.Verdict `json:"verdict,omitempty"`
	Usage   *Usage           `json:"usage,omitempty"`

	StdinOffset *int64 `json:"stdinOffset,omitempty"`
}

func marshalMessage[Data any](m Message, data *Data) ([]byte, error) {
	return json.Marshal(messageJSON[Data]{m.Type, data, m.Stream, m.Lost, m.Next, m.Verdict, m.Usage, m.StdinOffset})
}

// MarshalJSON returns the message as a text frame holds it.
func (m Message) MarshalJSON() ([]byte, error) {
	switch {
	case m.Type == Exit:
		return marshalMessage(m, &m.ExitCode)
	case m.Data != nil:
		return marshalMessage(m, new(string(m.Data)))
	default:
		return marshalMessage[string](m, nil)
	}
}

// UnmarshalJSON reads a text frame.
func (m *Message) UnmarshalJSON(frame []byte) error {
	if output, ok := decodePlainOutput(frame); ok {
		*m = output
		return nil
	}
	var raw messageJSON[json.RawMessage]
	if err := json.Unmarshal(frame, &raw); err != nil {
		return err
	}
	*m = Message{Type: raw.Type, Stream: raw.Stream, Lost: raw.Lost, Next: raw.Next, Verdict: raw.Verdict, Usage: raw.Usage, StdinOffset: raw.StdinOffset}
	if raw.Data == nil {
		return nil
	}
	if m.Type == Exit {
		return json.Unmarshal(*raw.Data, &m.ExitCode)
	}
	var text string
	err := json.Unmarshal(*raw.Data, &text)
	m.Data = []byte(text)
	return err
}

// A binary frame holds output: the stream's descriptor (1 byte), the offset of the first byte (8 bytes, big endian), the
// bytes.
const binaryHeadSize = 9

// AppendBinary appends a Stdout or Stderr message as a binary frame holds it.
func (m Message) AppendBinary(frame []byte) ([]byte, error) {
	descriptor := byte(1)
	if m.Type == Stderr {
		descriptor = 2
	}
	frame = binary.BigEndian.AppendUint64(append(frame, descriptor), uint64(m.Next-int64(len(m.Data))))
	return append(frame, m.Data...), nil
}

// decodeBinary returns the message in a binary frame, whose bytes it shares.
func decodeBinary(frame []byte) (Message, error) {
	if len(frame) < binaryHeadSize || frame[0] != 1 && frame[0] != 2 {
		return Message{}, fmt.Errorf("a binary frame of %d bytes holds no output", len(frame))
	}
	offset, data := binary.BigEndian.Uint64(frame[1:]), frame[binaryHeadSize:]
	if offset > math.MaxInt64-uint64(len(data)) {
		return Message{}, fmt.Errorf("a binary frame has the offset %d", offset)
	}
	message := Message{Type: Stdout, Data: data, Next: int64(offset) + int64(len(data))}
	if frame[0] == 2 {
		message.Type = Stderr
	}
	return message, nil
}

// ControlType names a Control.
type ControlType string

// The types.
const (
	ControlInput  ControlType = "stdin"
	ControlEOF    ControlType = "eof"
	ControlSignal ControlType = "signal"
	ControlResize ControlType = "resize"
	ControlCancel ControlType = "cancel"
)

// Control is a client's text frame on a WebSocket that has the parameter control=true.
type Control struct {
	Type    ControlType `json:"type"`
	Data    string      `json:"data,omitempty"`
	Signal  string      `json:"signal,omitempty"`
	Rows    uint16      `json:"rows,omitempty"`
	Columns uint16      `json:"columns,omitempty"`
}
