package jobs

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestExitLongAfterAKillForMemoryIsOnlyInferred(t *testing.T) {
	t.Parallel()
	a := job{script: "tail /dev/zero; sleep 8; exit 137"}.run(t, shared(t))
	assert.Contains(t, a.ending(), "oom_killed (inferred)")
}

func TestAKillThatTheTaskOutlivesIsInItsEvents(t *testing.T) {
	t.Parallel()
	const kill = "the kernel killed 1 process of the task, because the memory limit of 32 MB was reached"
	c := shared(t)
	pipeline := job{script: "tail /dev/zero | wc -c"}.runAs(t, c, "kill-in-a-pipeline")
	failing := job{script: "tail /dev/zero; exit 3"}.runAs(t, c, "kill-before-a-failure")
	service := job{script: "tail /dev/zero; until [ -e /local/more ]; do sleep 0.1; done; for n in 2 3 4; do tail /dev/zero; done; " + idle}.runAs(t, c, "kill-in-a-service")

	assert.Equal(t, "0", pipeline.output())
	pipeline.reports(kill)
	assert.Contains(t, failing.ending(), "failed 3: earlier, "+kill)

	service.reports("Out of memory: so far " + kill)
	c.MustNomad(t, "alloc", "exec", "-i=false", service.id, "touch", "/local/more")
	service.prints("ready").stop()
	assert.Contains(t, service.ending(), "stopped: earlier, the kernel killed 4 processes")
	assert.Equal(t, 1, strings.Count(service.ending(), "Out of memory"))
}
