package faults_test

import (
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/e2e/internal/scenes"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

// keepVacantSlots lets no slot go for its age, so that one that goes has another reason.
var keepVacantSlots = cluster.Options{Nodes: 1, CoordinatorEnv: []string{"NEREUS_POOL_SHRINK_AFTER=1h"}}

func (s scene) awaitVacant(id, vacant int) {
	s.T.Helper()
	s.awaitPool(id, func(t *assert.CollectT, pool client.Pool) { assert.Equal(t, vacant, pool.Vacant, "%+v", pool) })
}

// vacate gives a full pool without vacant slots so many of them, and returns the runners that they have had.
func (s scene) vacate(id, count int) (released []client.Runner) {
	s.T.Helper()
	for range count {
		released = append(released, s.Claim(id))
	}
	s.Rest(released...)
	for _, r := range released {
		s.Release(r)
	}
	s.awaitVacant(id, count)
	return released
}

func (s scene) runTrue(id, runs, clients int) {
	s.T.Helper()
	var group errgroup.Group
	group.SetLimit(clients)
	for range runs {
		group.Go(func() error {
			_, err := s.Client.Run(s.Ctx, client.RunRequest{EnvironmentID: id, Steps: []client.Step{{Program: client.Program{Command: "true"}}}})
			return err
		})
	}
	s.Must(group.Wait())
}

// awaitOpenSlots waits until Nomad knows each allocation as an open slot that runs, and returns when each was last written.
func (s scene) awaitOpenSlots() map[string]uint64 {
	s.T.Helper()
	indexes := map[string]uint64{}
	s.Eventually(func(t *assert.CollectT) {
		allocations, _, err := s.API.Allocations().List(nil)
		require.NoError(t, err)
		for _, a := range allocations {
			require.Equal(t, nomad.AllocClientStatusRunning, a.ClientStatus)
			var events []string
			for _, event := range a.TaskStates["runner"].Events {
				events = append(events, event.Type+event.Details[link.SlotAnnotation])
			}
			require.Subset(t, events, []string{nomad.TaskStarted, "Driveropen"})
			indexes[a.ID] = a.ModifyIndex
		}
	})
	return indexes
}

func TestVacantSlots(t *testing.T) {
	play(t, keepVacantSlots, func(s scene) {
		const poolSize, clients = 2, 4
		var callsAboutSlots atomic.Int64
		s.meddle(func(w http.ResponseWriter, r *http.Request, nomad http.Handler) {
			if strings.Contains(r.URL.Path, "dispatch") || strings.HasPrefix(r.URL.Path, "/v1/allocation/") {
				callsAboutSlots.Add(1)
			}
			nomad.ServeHTTP(w, r)
		})
		s.fill(1, poolSize)
		released := s.vacate(1, clients)

		s.then("runs cost Nomad nothing", func(s scene) {
			written, calls := s.awaitOpenSlots(), callsAboutSlots.Load()
			s.runTrue(1, 100, clients)
			s.rest()
			assert.Equal(s.T, calls, callsAboutSlots.Load())
			assert.Equal(s.T, written, s.awaitOpenSlots())
		})
		s.then("a restarted coordinator takes them over", func(s scene) {
			s.restartCoordinator()
			s.awaitVacant(1, clients)
		})
		s.then("they are refilled while the servers are away", func(s scene) {
			s.Must(s.Servers[0].Stop(syscall.SIGTERM))
			s.runTrue(1, 30, 2*clients)
			held := s.Claim(1)
			s.awaitIdle(1, poolSize)
			s.Must(s.Servers[0].Start())
			s.rest(held)
			s.Release(held)
		})
		s.then("a drain waits for none of them, and is the reason of no earlier runner", func(s scene) {
			held := s.Claim(1)
			s.awaitPool(1, func(t *assert.CollectT, pool client.Pool) { assert.Positive(t, pool.Vacant) })
			s.drain(s.Nodes[0], time.Hour)
			s.awaitVacant(1, 0)
			s.Works(held)
			s.Release(held)
			s.awaitDrained(s.Nodes[0])
			for _, r := range append(released, held) {
				s.Ends(r, verdict.Released)
			}
			s.setEligible(true, s.Nodes[0])
			s.rest()
		})
		s.then("an ineligible node keeps its runners, and no vacant slot", func(s scene) {
			s.vacate(1, 1)
			s.setEligible(false, s.Nodes[0])
			s.awaitVacant(1, 0)
			s.rest()
		})
	})
}

func TestVacantSlotsMakeRoomForAnotherPool(t *testing.T) {
	play(t, keepVacantSlots, func(s scene) {
		const fit = 4
		large := scenes.Environment(0)
		large.CPULimit = 20_000 / fit
		s.Put(1, large)
		s.Put(2, large)

		s.then("those of a quiet pool", func(s scene) {
			s.vacate(1, fit)
			r := s.Claim(2)
			s.awaitVacant(1, 0)
			s.rest(r)
			s.Release(r)
		})
		s.then("and those of a pool that would refill them for ever", func(s scene) {
			var stop atomic.Bool
			var busy errgroup.Group
			for range 3 * fit {
				busy.Go(func() error {
					for !stop.Load() {
						claim, err := s.Client.Claim(s.Ctx, client.ClaimRequest{EnvironmentID: 1})
						if err == nil {
							err = s.Client.Release(s.Ctx, claim.RunnerID)
						}
						if err != nil {
							return err
						}
					}
					return nil
				})
			}
			s.awaitVacant(2, 0)
			s.Eventually(func(t *assert.CollectT) {
				running := slices.DeleteFunc(s.slots(t, 1), func(job *nomad.JobListStub) bool { return job.Status != "running" })
				assert.Len(t, running, fit)
			})
			r := s.Claim(2)
			stop.Store(true)
			s.Must(busy.Wait())
			s.rest(r)
		})
	})
}
