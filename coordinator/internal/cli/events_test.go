package cli

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlyRecentEventsAreRemembered(t *testing.T) {
	var seen recentIDs
	for i := range 3 * recentEvents {
		require.True(t, seen.add(fmt.Sprint(i)))
		require.False(t, seen.add(fmt.Sprint(max(i-recentEvents, 0))))
	}
	require.True(t, seen.add("0"))
}
