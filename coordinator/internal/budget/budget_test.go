package budget

import (
	"bytes"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestAccountsShareTheBudget(t *testing.T) {
	budget := New(5 << 20)
	first, second := budget.Open(), budget.Open()
	require.ErrorIs(t, first.Take(Allowance+2<<20+1), ErrTooLarge)
	require.NoError(t, first.Take(Allowance+2<<20))
	require.NoError(t, second.Take(Allowance))
	require.EqualError(t, second.Take(1), "the requests under way have used up the memory budget of 5 MiB")
	first.Return(1)
	require.NoError(t, second.Take(1))
	first.Close()
	require.NoError(t, second.Take(2<<20-1))
}

func TestBufferCountsWhatItHolds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		account := New(1 << 30).Open()
		buffer, want := account.NewBuffer(), []byte{}
		sizes := rapid.OneOf(rapid.IntRange(0, 3*pieceSize), rapid.SampledFrom([]int{pieceSize, 2 * pieceSize}))
		t.Repeat(map[string]func(*rapid.T){
			"append": func(t *rapid.T) {
				data := bytes.Repeat([]byte{rapid.Byte().Draw(t, "byte")}, sizes.Draw(t, "size"))
				require.NoError(t, buffer.Append(data))
				want = append(want, data...)
			},
			"truncate": func(t *rapid.T) {
				size := sizes.Draw(t, "size")
				buffer.Truncate(size)
				want = want[:min(size, len(want))]
			},
			"": func(t *rapid.T) {
				require.True(t, bytes.Equal(want, bytes.Join(slices.Collect(buffer.Pieces()), nil)))
				require.Equal(t, len(want), buffer.Len())
				allocated := 0
				for piece := range buffer.Pieces() {
					allocated += cap(piece)
				}
				require.Equal(t, allocated, account.held)
				require.LessOrEqual(t, allocated, 2*len(want)+1)
			},
		})
	})
}
