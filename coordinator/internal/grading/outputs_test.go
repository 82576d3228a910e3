package grading

import (
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"nereus/coordinator/internal/budget"
)

// sizes are those of one step's stdout and stderr.
type sizes [2]int

func keptOf(t require.TestingT, room int, steps []sizes) (kept []sizes) {
	all := newOutputs(budget.New(1<<20).Open(), room)
	var streams [][2]*Output
	for _, step := range steps {
		stdout, stderr := all.addAnswer(room), all.addStderr(room)
		require.NoError(t, stdout.keep(make([]byte, step[0])))
		require.NoError(t, stderr.keep(make([]byte, step[1])))
		all.fit()
		streams = append(streams, [2]*Output{stdout, stderr})
	}
	for i, pair := range streams {
		for j, stream := range pair {
			require.Equal(t, stream.Len() < steps[i][j], stream.Truncated)
		}
		kept = append(kept, sizes{pair[0].Len(), pair[1].Len()})
	}
	return kept
}

func TestSharingTheRoom(t *testing.T) {
	for _, tc := range []struct {
		name          string
		written, kept []sizes
	}{
		{"what fits is whole", []sizes{{10, 70}, {20, 0}}, []sizes{{10, 70}, {20, 0}}},
		{"stderr gives way to a late answer", []sizes{{0, 100}, {0, 100}, {60, 0}}, []sizes{{0, 20}, {0, 20}, {60, 0}}},
		{"noisy stdout leaves short outputs whole", []sizes{{100, 0}, {100, 0}, {2, 8}}, []sizes{{45, 0}, {45, 0}, {2, 8}}},
		{"stderr keeps a quarter", []sizes{{100, 100}}, []sizes{{75, 25}}},
	} {
		t.Run(tc.name, func(t *testing.T) { require.Equal(t, tc.kept, keptOf(t, 100, tc.written)) })
	}
}

func TestEveryOutputGetsItsEqualShare(t *testing.T) {
	const room = 1000
	step := rapid.Custom(func(t *rapid.T) sizes {
		return sizes{rapid.IntRange(0, 2*room).Draw(t, "stdout"), rapid.IntRange(0, 2*room).Draw(t, "stderr")}
	})
	rapid.Check(t, func(t *rapid.T) {
		written, total := rapid.SliceOfN(step, 1, 30).Draw(t, "steps"), 0
		for i, kept := range keptOf(t, room, written) {
			require.GreaterOrEqual(t, kept[0], min(written[i][0], room*3/4/len(written)))
			require.GreaterOrEqual(t, kept[1], min(written[i][1], room/4/len(written)))
			total += kept[0] + kept[1]
		}
		require.LessOrEqual(t, total, room)
	})
}

func TestRunThatFindsTheBudgetFullMakesRoomAtOnce(t *testing.T) {
	const mebibyte = 1 << 20
	shared := budget.New(10 * mebibyte)
	first, second := newOutputs(shared.Open(), MaxOutput), newOutputs(shared.Open(), MaxOutput)
	require.NoError(t, first.addStderr(MaxOutput).keep(make([]byte, 2*mebibyte)))
	require.NoError(t, second.addStderr(MaxOutput).keep(make([]byte, 2*mebibyte)))
	require.ErrorIs(t, first.addAnswer(MaxOutput).keep(make([]byte, mebibyte)), budget.ErrExhausted)
	require.NoError(t, second.addAnswer(MaxOutput).keep(make([]byte, 2*mebibyte)))
}
