package ring

import (
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestARingIsAWindowOfItsStream(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var r Ring
		stream, start := []byte{}, 0
		t.Repeat(map[string]func(*rapid.T){
			"write": func(t *rapid.T) {
				from := len(stream)
				for range rapid.IntRange(0, 700).Draw(t, "size") {
					stream = append(stream, byte(len(stream)%251))
				}
				r.Write(stream[from:])
			},
			"discard": func(t *rapid.T) {
				before := rapid.IntRange(0, len(stream)+5).Draw(t, "before")
				start = max(start, min(before, len(stream)))
				r.Discard(int64(before))
			},
			"free": func(*rapid.T) { start = len(stream); r.Free() },
			"": func(t *rapid.T) {
				held := []byte{}
				for len(held) < r.Len() {
					held = append(held, r.Peek(r.Start()+int64(len(held)), 100)...)
				}
				require.Equal(t, stream[start:], held)
			},
		})
	})
}
