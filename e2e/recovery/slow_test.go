//go:build slow

package recovery_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/e2e/internal/scenes"
	"nereus/shared/link"
)

func TestHundredTasksThatRunOutOfMemoryAtOnce(t *testing.T) { testOutOfMemoryAtOnce(t, 100) }

func TestEndingsWhileNoDriverRunsForHalfAMinute(t *testing.T) {
	testEndingsWhileNoDriverRuns(t, 30*time.Second)
}

func TestEngineFrozenForAMinute(t *testing.T) { testFrozenEngine(t, time.Minute) }

// The tests that `make test` runs in the default sandbox alone.
func TestInDockersSandbox(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]func(*testing.T, link.Sandbox){
		"programs outlive agent and driver": testProgramsOutliveAgentAndDriver,
		"hostile supervisor":                testHostileSupervisorHarmsOnlyItsRunner,
		"full journal":                      testJournalsDiskIsFull,
		"damaged journal":                   testJournalIsDamaged,
		"sixty runners at once":             testSixtyRunnersAtOnce,
	} {
		t.Run(name, func(t *testing.T) { test(t, link.Docker) })
	}
}

func TestRepairedNodeIsUsedAgain(t *testing.T) {
	testNodeOnWhichEveryStartFails(t, func(s scene) {
		s.awaitHealth(s.node, true, "")
		spec := scenes.Environment(12)
		spec.Image = cluster.ImageBusybox
		s.Put(1, spec)
		s.Eventually(func(t *assert.CollectT) {
			assert.True(t, slices.ContainsFunc(s.Runners(t, client.Idle), func(r client.Runner) bool { return r.NodeID == s.node.ID }))
		})
	})
}
