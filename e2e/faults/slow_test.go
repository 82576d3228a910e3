//go:build slow

package faults_test

import (
	"net/http"
	"sync"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/assert"
	"golang.org/x/sync/errgroup"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/e2e/internal/scenes"
)

func TestServerStoppedForAMinute(t *testing.T) { testServerStopped(t, time.Minute) }

func TestAgentStaysDownForAMinute(t *testing.T) {
	testAgentStaysDown(t, cluster.Options{}, time.Minute)
}

func TestThousandClaims(t *testing.T) { testChurn(t, cluster.Options{}, 8, 1000) }

func TestChurnPastTheClientsLimitOfAllocations(t *testing.T) {
	testChurn(t, cluster.Options{Nodes: 1, NodeHCL: "client { gc_max_allocs = 50 }"}, 60, 60)
}

func TestLargePoolUnderNomadsDefaults(t *testing.T) {
	play(t, cluster.Options{}, func(s scene) {
		s.schedule(nomad.SchedulerAlgorithmBinpack)
		s.fill(1, 60)
		s.rest()
		doctor, _ := s.Command(cluster.Binary("nereus"), "doctor").CombinedOutput() // its findings set the exit code
		assert.Contains(s.T, string(doctor), "spread")

		s.schedule(nomad.SchedulerAlgorithmSpread)
		s.Must(s.Client.DeleteEnvironment(s.Ctx, 1))
		s.rest()
		s.fill(1, 60)
		for _, node := range s.Nodes {
			s.awaitNode(node, func(t *assert.CollectT, n client.Node) { assert.GreaterOrEqual(t, n.Idle, 10) })
		}
	})
}

func TestThreeHundredReleasesAtOnce(t *testing.T) {
	play(t, cluster.Options{CoordinatorEnv: []string{"NEREUS_POOL_SHRINK_AFTER=1s"}}, func(s scene) {
		var mu sync.Mutex
		var open, most int
		count := func(change int) {
			mu.Lock()
			defer mu.Unlock()
			open += change
			most = max(most, open)
		}
		s.meddle(func(w http.ResponseWriter, r *http.Request, nomad http.Handler) {
			count(1)
			defer count(-1)
			nomad.ServeHTTP(w, r)
		})
		s.Put(1, scenes.Environment(10))
		var held []client.Runner
		for range 300 {
			held = append(held, s.Claim(1))
		}
		var group errgroup.Group
		for _, r := range held {
			group.Go(func() error { return s.Client.Release(s.Ctx, r.ID) })
		}
		s.Must(group.Wait())
		s.awaitVacant(1, 0)
		s.rest()
		mu.Lock()
		defer mu.Unlock()
		assert.LessOrEqual(s.T, most, 50, "Nomad refuses an address's 101st connection")
	})
}
