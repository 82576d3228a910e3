package jobs

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestExitLongAfterAKillForMemoryIsOnlyInferred(t *testing.T) {
	t.Parallel()
	a := job{script: "tail /dev/zero; sleep 8; exit 137"}.run(t, shared(t))
	assert.Contains(t, a.ending(), "oom_killed (inferred)")
}
