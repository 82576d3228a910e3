package stage

import (
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestOnlyAdvances(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var state Ordered[int]
		states, furthest, watched := rapid.IntRange(0, 4), 0, map[int]<-chan struct{}{}
		for range 6 {
			watch, next := states.Draw(t, "watch"), states.Draw(t, "next")
			watched[watch] = state.Reached(watch)
			state.Advance(next)
			furthest = max(furthest, next)
			require.Equal(t, furthest, state.Now())
			for s, reached := range watched {
				select {
				case <-reached:
					require.LessOrEqual(t, s, furthest)
				default:
					require.Greater(t, s, furthest)
				}
			}
		}
	})
}
