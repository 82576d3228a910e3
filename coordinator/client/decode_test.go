package client

import (
	"bytes"
	"encoding/json"
	"io"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

func TestMessageAsText(t *testing.T) {
	for text, message := range map[string]Message{
		`{"type":"start"}`:                                   {Type: Start},
		`{"type":"stdout","data":"a\r\n"}`:                   {Type: Stdout, Data: []byte("a\r\n")},
		`{"type":"stderr","data":"a","next":7}`:              {Type: Stderr, Data: []byte("a"), Next: 7},
		`{"type":"gap","stream":"stdout","lost":3,"next":5}`: {Type: Gap, Stream: Stdout, Lost: 3, Next: 5},
		`{"type":"exit","data":0}`:                           {Type: Exit},
		`{"type":"exit","data":137}`:                         {Type: Exit, ExitCode: 137},
		`{"type":"timeout"}`:                                 {Type: Timeout},
		`{"type":"error","data":"why"}`:                      {Type: Failure, Data: []byte("why")},
	} {
		written, err := message.MarshalJSON()
		require.NoError(t, err)
		require.Equal(t, text, string(written))
		var read Message
		require.NoError(t, read.UnmarshalJSON(written))
		require.Equal(t, message, read)
	}
}

func FuzzBinaryFrame(f *testing.F) {
	f.Add([]byte("\x01\x00\x00\x00\x00\x00\x00\x00\x05out"))
	f.Add([]byte("\x02\xff\xff\xff\xff\xff\xff\xff\xffx"))
	f.Add([]byte("\x03"))
	f.Fuzz(func(t *testing.T, frame []byte) {
		message, err := decodeBinary(frame)
		if err != nil {
			return
		}
		require.GreaterOrEqual(t, message.Next, int64(len(message.Data)))
		again, err := message.AppendBinary(nil)
		require.NoError(t, err)
		require.Equal(t, frame, again)
	})
}

func TestEventsEndWithAnError(t *testing.T) {
	var ids []string
	var last error
	readEvents(strings.NewReader(":\n\nid: a\nevent: verdict\ndata: {\"id\":\"a\"}\n\ndata: {\"id\":\"cut\"}"), func(event Event, err error) bool {
		ids, last = append(ids, event.ID), err
		return true
	})
	require.Equal(t, []string{"a", ""}, ids)
	require.ErrorIs(t, last, io.EOF)
}

func FuzzEvents(f *testing.F) {
	f.Add([]byte("data: {\"id\":\"a\"}\n\n"))
	f.Add([]byte("data:[\n:\n"))
	f.Fuzz(func(t *testing.T, feed []byte) {
		var last error
		readEvents(bytes.NewReader(feed), func(_ Event, err error) bool {
			require.NoError(t, last, "nothing follows an error")
			last = err
			return true
		})
		require.Error(t, last)
	})
}

func BenchmarkTextOutput(b *testing.B) {
	output := bytes.Repeat([]byte(strings.Repeat("x", 62)+"\r\n"), 1024)
	frame, err := Message{Type: Stdout, Data: output}.MarshalJSON()
	require.NoError(b, err)
	b.Run("write", func(b *testing.B) {
		b.SetBytes(int64(len(output)))
		for b.Loop() {
			frame, _ = Message{Type: Stdout, Data: output}.AppendJSON(frame[:0])
		}
	})
	b.Run("read", func(b *testing.B) {
		b.SetBytes(int64(len(output)))
		for b.Loop() {
			_ = new(Message).UnmarshalJSON(frame)
		}
	})
}

func FuzzPlainOutputReadsAsJSON(f *testing.F) {
	for _, inside := range []string{``, `a\r\n\"\\€\u003c\ufffd`, `\ud83d\ude00`, `\/`, `a","next":1,"x":"`, `\`, `\u12`, "\xff"} {
		f.Add(inside)
	}
	f.Fuzz(func(t *testing.T, inside string) {
		frame := []byte(`{"type":"stdout","data":"` + inside + `"}`)
		var want messageJSON[string]
		if got, ok := decodePlainOutput(frame); ok && !strings.ContainsFunc(inside, unicode.IsControl) {
			require.NoError(t, json.Unmarshal(frame, &want))
			require.Equal(t, want, messageJSON[string]{Type: got.Type, Data: new(string(got.Data))})
		}
		written, err := Message{Type: Stderr, Data: []byte(inside)}.AppendJSON(nil)
		require.NoError(t, err)
		got, ok := decodePlainOutput(written)
		require.True(t, ok, "it reads all that the coordinator writes")
		require.Equal(t, string([]rune(inside)), string(got.Data))
	})
}

func FuzzPlainOutputIsWrittenAsJSON(f *testing.F) {
	for char := range 256 {
		f.Add(append([]byte("eleven here"), byte(char), 'a', 'n', 'd', ' ', 'o', 'n', byte(char)))
	}
	f.Add([]byte("€ and \xe2\x82 and \u2028"))
	f.Fuzz(func(t *testing.T, output []byte) {
		frame, err := Message{Type: Stdout, Data: append([]byte{}, output...)}.AppendJSON(nil)
		require.NoError(t, err)
		require.True(t, utf8.Valid(frame))
		var got messageJSON[string]
		require.NoError(t, json.Unmarshal(frame, &got))
		require.Equal(t, messageJSON[string]{Type: Stdout, Data: new(string([]rune(string(output))))}, got)
	})
}
