package cluster

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

// A pattern that also selected another test would make the two start each other's clusters without end.
func TestOnlyTest(t *testing.T) {
	for _, tc := range []struct{ name, selected, want string }{
		{"TestA", "", "^TestA$"},
		{"TestA/direct", "TestA", "^TestA$/^direct$"},
		{"TestA", "Test(A|B)/(one|two)", "^TestA$/(one|two)"},
		{"TestA", "TestA/one|TestB|TestA/two", "^TestA$/one|^TestA$/two"},
		{"TestB", "TestA/one|TestB|TestC", "^TestB$"},
		{"TestA/a_b", "TestA/a b", "^TestA$/^a_b$"},
	} {
		assert.Equal(t, tc.want, onlyTest(tc.name, tc.selected), "%+v", tc)
	}
}
