package client

import (
	"bytes"
	"io"
	"strings"
	"testing"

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
