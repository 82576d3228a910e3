package api

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// However a stream is cut, its pieces read as the whole would.
func FuzzTextStream(f *testing.F) {
	for size := range uint8(5) {
		f.Add([]byte("a\n€😀ü\r\n"), size)
		f.Add([]byte("\xff\xe2\x82a\xf0\x9f\x98\x80\x80\xf0\x9f"), size)
	}
	replaceInvalid := func(text []byte) string { return string([]rune(string(text))) }
	f.Fuzz(func(t *testing.T, output []byte, size uint8) {
		stream := textStream{crlf: true}
		var read strings.Builder
		offset := int64(0)
		for piece := range slices.Chunk(output, int(size)+1) {
			read.WriteString(replaceInvalid(stream.add(offset, piece)))
			offset += int64(len(piece))
			require.Equal(t, strings.ReplaceAll(replaceInvalid(output[:stream.next]), "\n", "\r\n"), read.String())
			require.Less(t, offset-stream.next, int64(4))
		}
		read.WriteString(replaceInvalid(stream.flush()))
		require.Equal(t, strings.ReplaceAll(replaceInvalid(output), "\n", "\r\n"), read.String())
		require.Equal(t, offset, stream.next)
	})
}
