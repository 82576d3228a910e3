package logs

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestResumingAnywhereCopiesEachRecordOnce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		times := rapid.SliceOf(rapid.Int64Range(1, 5)).Draw(t, "times") // many are equal
		slices.Sort(times)
		cut := rapid.IntRange(0, len(times)).Draw(t, "cut")
		var c cursor
		for _, at := range times[:cut] {
			c.advance(time.Unix(0, at))
		}
		for i, at := range times {
			if at >= c.Time { // what the engine sends again
				require.Equal(t, i < cut, c.covers(time.Unix(0, at)))
			}
		}
	})
}

func TestEachStreamHasItsCursor(t *testing.T) {
	state, err := os.Create(filepath.Join(t.TempDir(), "state"))
	require.NoError(t, err)
	defer state.Close()
	want := cursor{Version: cursorVersion, Done: true, Time: 7, Count: 2}
	require.NoError(t, writeCursor(state, true, want))
	require.Equal(t, want, readCursor(state, true))
	require.Equal(t, cursor{Version: cursorVersion}, readCursor(state, false))
}

func FuzzReadCursor(f *testing.F) {
	f.Add([]byte{1})
	f.Add(bytes.Repeat([]byte{1}, 36))
	f.Add(bytes.Repeat([]byte{2}, 36))
	f.Fuzz(func(t *testing.T, state []byte) {
		require.EqualValues(t, cursorVersion, readCursor(bytes.NewReader(state), true).Version)
	})
}
