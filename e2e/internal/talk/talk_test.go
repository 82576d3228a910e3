package talk

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestCountsWhatIsLost(t *testing.T) {
	for _, tc := range []struct {
		name, counted string
		finished      bool
		lost          int
	}{
		{"whole", "0\n1\nend 2\n", true, 0},
		{"a correct beginning", "0\n1\n2", false, 0},
		{"nothing yet", "", false, 0},
		{"a gap", "0\n2\n3\n", false, 4},
		{"a repeat", "0\n0\n1\n", false, 4},
		{"the last numbers missing", "0\n1\nend 4\n", true, 2},
		{"the tail missing", "0\n1\n2\n", true, 6},
	} {
		assert.Equal(t, tc.lost, Lost(fullCount(tc.counted, tc.finished), tc.counted, tc.finished), tc.name)
	}
}
