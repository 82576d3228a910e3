package wire

import (
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"slices"
)

// Stream is one of a program's standard streams.
type Stream byte

// The streams, numbered as their descriptors.
const (
	Stdin Stream = iota
	Stdout
	Stderr
)

const chunkHeadSize = 9

// Chunk is a piece of a stream: the stream (1 byte), the offset of the first byte (8 bytes, big endian), the bytes.
// The receiver drops bytes that it already has. An offset beyond the expected one is a gap, which only the output of a
// detached execution, and a stdout that the driver keeps, may have.
type Chunk struct {
	Stream Stream
	Offset int64
	Data   []byte
}

// QueueChunk holds a chunk for the next Flush, split into frames of at most MaxData.
func (c *Conn) QueueChunk(chunk Chunk) {
	head := [chunkHeadSize]byte{byte(chunk.Stream)}
	for part := range slices.Chunk(chunk.Data, MaxData) {
		binary.BigEndian.PutUint64(head[1:], uint64(chunk.Offset))
		c.queue(KindChunk, head[:], part)
		chunk.Offset += int64(len(part))
	}
}

// QueueData holds file content for the next Flush, split into frames of at most MaxData.
func (c *Conn) QueueData(content []byte) {
	for part := range slices.Chunk(content, MaxData) {
		c.queue(KindData, nil, part)
	}
}

// ReceiveData writes the Data frames that follow, which must hold exactly so many bytes.
func (c *Conn) ReceiveData(content io.Writer, size int64) error {
	for size > 0 {
		frame, err := c.Receive()
		if err != nil {
			return err
		}
		if frame.Kind != KindData {
			if _, err = Decode[Done](frame); err == nil {
				err = fmt.Errorf("%w: a file ended %d bytes early", ErrProtocol, size)
			}
			return err
		}
		if size -= int64(len(frame.Payload)); size < 0 {
			return fmt.Errorf("%w: a file is longer than announced", ErrProtocol)
		}
		if _, err := content.Write(frame.Payload); err != nil {
			return err
		}
	}
	return nil
}

// ReceiveFile takes the answer to a Download. It writes the content to the writer that begin returns for its size.
func (c *Conn) ReceiveFile(begin func(size int64) (io.Writer, error)) error {
	info, err := Expect[FileInfo](c)
	if err != nil {
		return err
	}
	if info.Size < 0 {
		return fmt.Errorf("%w: a file of %d bytes", ErrProtocol, info.Size)
	}
	content, err := begin(info.Size)
	if err == nil {
		err = c.ReceiveData(content, info.Size)
	}
	if err == nil {
		_, err = Expect[Done](c)
	}
	return err
}

// DecodeChunk returns the chunk in a frame. Its data is valid as long as the frame's payload.
func DecodeChunk(frame Frame) (Chunk, error) {
	size := len(frame.Payload) - chunkHeadSize
	if frame.Kind != KindChunk || size < 0 || size > MaxData {
		return Chunk{}, fmt.Errorf("%w: a frame of kind %d and %d bytes is no chunk", ErrProtocol, frame.Kind, len(frame.Payload))
	}
	stream, offset := Stream(frame.Payload[0]), binary.BigEndian.Uint64(frame.Payload[1:])
	if stream > Stderr || offset > math.MaxInt64-MaxData {
		return Chunk{}, fmt.Errorf("%w: a chunk of stream %d at offset %d", ErrProtocol, stream, offset)
	}
	return Chunk{stream, int64(offset), frame.Payload[chunkHeadSize:]}, nil
}
