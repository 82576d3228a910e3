package runner

import (
	"io"
	"testing"

	"github.com/stretchr/testify/require"

	"nereus/shared/link"
	"nereus/shared/wire"
)

func TestAKeptStdoutIsWholeOrMissing(t *testing.T) {
	kept := &keptOutputs{dir: t.TempDir()}
	attach := func(id string, offset int64, text string) {
		tap := kept.tap(wire.Attach{ID: id, From: wire.Offsets{Stdout: offset}, KeepStdout: 100})
		defer tap.close()
		payload := append([]byte{byte(wire.Stdout), 0, 0, 0, 0, 0, 0, 0, byte(offset)}, text...)
		require.NoError(t, tap.take(wire.Frame{Kind: wire.KindChunk, Payload: payload}, nil))
	}
	attach("../resumed", 0, "abcd")
	attach("../resumed", 2, "cdef")
	file, err := kept.read("../resumed")
	require.NoError(t, err)
	defer file.Close()
	content, err := io.ReadAll(file)
	require.NoError(t, err)
	require.Equal(t, "abcdef", string(content))
	require.EqualValues(t, 6, kept.size.Load())

	const others = link.MaxKeptStdout - 10
	kept.size.Add(others)
	attach("long", 0, "1234")
	attach("long", 4, "5")
	attach("long", 5, "6")
	_, err = kept.read("long")
	require.Equal(t, wire.TooLarge, wire.CodeOf(err))

	kept.drop("../resumed")
	require.EqualValues(t, others, kept.size.Load())
}
