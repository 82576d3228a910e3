package signals

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestParse(t *testing.T) {
	for name, want := range map[string]int{"SIGTERM": 15, "term": 15, "sigKill": 9, "1": 1, "64": 64} {
		number, err := Parse(name)
		require.NoError(t, err)
		require.Equal(t, want, number, name)
	}
	for _, name := range []string{"", "0", "65", "-9", "SIGNOPE"} {
		_, err := Parse(name)
		require.EqualError(t, err, `signal: "`+name+`" is no signal`)
	}
}
