package disk

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestJudge(t *testing.T) {
	const stop, end = cancelPrograms, endRunner
	for _, tc := range []struct {
		name  string
		sizes []int64 // MB, against a limit of 100
		want  []action
	}{
		{"up to the limit", []int64{50, 100}, []action{leave, leave}},
		{"over it, and then still", []int64{150, 150, 151}, []action{stop, leave, leave}},
		{"creeping on", []int64{150, 151, 152}, []action{stop, leave, stop}},
		{"deleting buys no room above the limit", []int64{150, 120, 140}, []action{stop, leave, stop}},
		{"writing on and on", []int64{150, 200, 250, 300}, []action{stop, stop, stop, end}},
		{"clearing forgives", []int64{150, 200, 250, 10, 300}, []action{stop, stop, stop, leave, stop}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			state, got := usage{limit: 100 << 20, threshold: 100 << 20}, make([]action, len(tc.sizes))
			for i, size := range tc.sizes {
				state, got[i] = judge(state, size<<20)
			}
			require.Equal(t, tc.want, got)
		})
	}
}

func TestMeasureFollowsNoLink(t *testing.T) {
	layer, volume, outside := t.TempDir(), t.TempDir(), t.TempDir()
	for _, dir := range []string{layer, volume, outside} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, "file"), make([]byte, 1<<20), 0o600))
	}
	require.NoError(t, os.Symlink(outside, filepath.Join(layer, "link")))
	size, err := Measure(t.Context(), []string{layer, volume})
	require.NoError(t, err)
	require.InDelta(t, 2<<20, size, 1<<18)
}
