//go:build slow

package faults_test

import (
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/shared/verdict"
)

func TestABurstStartsLittleInVain(t *testing.T) {
	play(t, cluster.Options{Nodes: 1, CoordinatorEnv: []string{"NEREUS_CLAIM_WAIT=10s"}}, func(s scene) {
		const startsPerNode = 8 // at most these are under way for claims when the last one gives up
		s.fill(1, 5)
		var served atomic.Int64
		var runs sync.WaitGroup
		for range 500 {
			runs.Go(func() {
				_, err := s.Client.Run(s.Ctx, client.RunRequest{EnvironmentID: 1, Steps: []client.Step{{Program: client.Program{Command: "true"}}}})
				if err == nil {
					served.Add(1)
				} else {
					assert.ErrorContains(s.T, err, "no runner is available")
				}
			})
		}
		runs.Wait()
		s.Rest()
		discarded := 0
		for _, r := range s.Runners(s.T, client.Ended) {
			if r.Verdict.Reason != verdict.Released {
				discarded++
			}
		}
		s.T.Logf("served %d, discarded %d", served.Load(), discarded)
		assert.Greater(s.T, served.Load(), int64(5))
		assert.LessOrEqual(s.T, discarded, startsPerNode)
	})
}
