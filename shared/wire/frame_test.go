package wire

import (
	"bytes"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

type buffer struct{ bytes.Buffer }

func (*buffer) Close() error { return nil }

func reading(content []byte) *Conn { return NewConn(&buffer{*bytes.NewBuffer(content)}) }

// version1 must stay as it is: supervisors that are running keep sending it.
const version1 = "\x05\x00\x00\x00\x0d{\"version\":1}" + "\x04\x00\x00\x00\x0b\x01\x00\x00\x00\x00\x00\x00\x01\x00hi"

func TestFramesAreAsInVersion1(t *testing.T) {
	var sent buffer
	conn := NewConn(&sent)
	require.NoError(t, conn.Queue(Hello{Version: 1}))
	conn.QueueChunk(Chunk{Stdout, 256, []byte("hi")})
	require.NoError(t, conn.Flush())
	require.Equal(t, version1, sent.String())
}

func TestALongChunkIsSplitAtItsOffsets(t *testing.T) {
	conn, data := NewConn(&buffer{}), bytes.Repeat([]byte("x"), MaxData+3)
	conn.QueueChunk(Chunk{Stderr, 10, data})
	require.NoError(t, conn.Flush())
	for _, want := range []Chunk{{Stderr, 10, data[:MaxData]}, {Stderr, 10 + MaxData, data[:3]}} {
		frame, err := conn.Receive()
		require.NoError(t, err)
		chunk, err := DecodeChunk(frame)
		require.NoError(t, err)
		require.Equal(t, want, chunk)
	}
}

func TestExpect(t *testing.T) {
	for content, want := range map[string]error{
		"":                       io.EOF,
		"\x05\x00\x00\x00\x09":   io.ErrUnexpectedEOF,
		"\x05\xff\xff\xff\xff":   ErrProtocol,
		"\x05\x00\x00\x00\x01{":  ErrProtocol,
		"\x02\x00\x00\x00\x02{}": ErrProtocol,
		"\x01\x00\x00\x00\x0f{\"code\":\"gone\"}": Failure{Code: Gone},
	} {
		_, err := Expect[Hello](reading([]byte(content)))
		require.ErrorIs(t, err, want, "%q", content)
	}
}

func TestALowerLimitOnFrames(t *testing.T) {
	for limit, want := range map[int]error{12: ErrProtocol, 13: nil} {
		conn := reading([]byte(version1))
		conn.LimitPayload(limit)
		_, err := Expect[Hello](conn)
		require.ErrorIs(t, err, want)
	}
}

func TestAnOversizedMessageIsNotSent(t *testing.T) {
	var sent buffer
	require.Equal(t, TooLarge, CodeOf(NewConn(&sent).Send(Delete{strings.Repeat("x", MaxPayload)})))
	require.Zero(t, sent.Len())
}

func FuzzReceive(f *testing.F) {
	f.Add([]byte(version1))
	f.Add([]byte("\x04\x00\x00\x00\x09\x01\xff\xff\xff\xff\xff\xff\xff\xff"))
	f.Add([]byte("\x0e\x00\x00\x00\x04null"))
	f.Fuzz(func(t *testing.T, content []byte) {
		conn := reading(content)
		for frame, err := conn.Receive(); err == nil; frame, err = conn.Receive() {
			require.LessOrEqual(t, len(frame.Payload), MaxPayload)
			if chunk, err := DecodeChunk(frame); err == nil {
				require.GreaterOrEqual(t, chunk.Offset+int64(len(chunk.Data)), int64(0))
				require.LessOrEqual(t, chunk.Stream, Stderr)
			}
			if _, err := Decode[Status](frame); err == nil {
				require.Equal(t, KindStatus, frame.Kind)
			}
		}
	})
}
