package recovery_test

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/e2e/internal/scenes"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

// lastingSlots stay vacant until a test ends them, and soon outlive the record of the runner in Nomad's handle.
var lastingSlots = cluster.Options{
	PluginConfig: "retention_count = 2", CoordinatorEnv: []string{"NEREUS_POOL_SHRINK_AFTER=1h"},
	NodeHCL: "telemetry { publish_allocation_metrics = true }", // for statistics
}

// awaitVacant waits until environment 1 has that many vacant slots, and no other.
func (s scene) awaitVacant(count int) {
	s.T.Helper()
	s.Eventually(func(t *assert.CollectT) {
		environment, err := s.Client.Environment(s.Ctx, 1)
		require.NoError(t, err)
		pool := environment.Pool
		require.Equal(t, [2]int{count, 0}, [2]int{pool.Vacant, pool.Idle + pool.Starting + pool.Used}, "%+v", pool)
	})
}

func (s scene) vacate(r client.Runner) {
	s.T.Helper()
	s.Release(r)
	s.awaitVacant(1)
}

// claimAfter returns the next runner in the vacant slot of an earlier one.
func (s scene) claimAfter(earlier client.Runner) client.Runner {
	s.T.Helper()
	next := s.Claim(1)
	require.Equal(s.T, earlier.AllocationID, next.AllocationID, "the slot was not refilled")
	s.RunsIn(s.sandbox, next)
	return next
}

// claimFourth returns the fourth runner of a new slot.
func (s scene) claimFourth() client.Runner {
	s.T.Helper()
	r := s.Claim(1)
	for range 3 {
		s.vacate(r)
		r = s.claimAfter(r)
	}
	return r
}

func (s scene) allocationOf(t require.TestingT, r client.Runner) *nomad.Allocation {
	allocation, _, err := s.API.Allocations().Info(r.AllocationID, nil)
	require.NoError(t, err)
	return allocation
}

// awaitMemory waits for Nomad's statistics of a runner's slot.
func (s scene) awaitMemory(r client.Runner, inUse bool) {
	s.T.Helper()
	s.Eventually(func(t *assert.CollectT) {
		usage, err := s.API.Allocations().Stats(s.allocationOf(t, r), nil)
		require.NoError(t, err)
		require.Len(t, usage.Tasks, 1)
		require.Equal(t, inUse, usage.ResourceUsage.MemoryStats.Usage > 0)
	})
}

// relinkAfter returns once the node can be filled again. A claim that came earlier would get a new slot.
func (s scene) relinkAfter(fault func(scene)) {
	s.T.Helper()
	before := time.Now()
	fault(s)
	s.Eventually(func(t *assert.CollectT) {
		status, err := s.Client.Status(s.Ctx)
		require.NoError(t, err)
		node := status.Nodes[0]
		require.True(t, node.Linked && node.Since.After(before) && node.Problem == "", "%+v", node)
	})
}

func TestSlotServesRunnerAfterRunner(t *testing.T) {
	playInEach(t, lastingSlots, func(s scene) {
		s.Put(1, scenes.Environment(0))
		r := s.Claim(1)
		next := func(s scene) {
			s.vacate(r)
			r = s.claimAfter(r)
		}
		s.then("and Nomad hears of none", func(s scene) {
			var opened *nomad.Allocation
			s.Eventually(func(t *assert.CollectT) {
				opened = s.allocationOf(t, r)
				require.NotNil(t, opened.TaskStates[r.Name])
				require.Regexp(t, "(?s)Started.*The slot is open|The slot is open.*Started", story(opened.TaskStates[r.Name]))
				require.Equal(t, nomad.AllocClientStatusRunning, opened.ClientStatus)
			})
			for range 3 {
				next(s)
			}
			s.Must(s.KillRunner(r.ID))
			s.Ends(r, verdict.KilledExternally)
			s.awaitVacant(1)
			r = s.claimAfter(r)
			s.Rest(r)
			assert.Equal(s.T, opened.ModifyIndex, s.allocationOf(s.T, r).ModifyIndex)
		})
		s.then("Nomad's commands reach the present runner", func(s scene) {
			exec := []string{"alloc", "exec", "-i=false", "-t=false", r.AllocationID, "cat", "mine"}
			assert.Equal(s.T, r.ID, s.MustNomad(s.T, exec...))
			s.awaitMemory(r, true)
			signal := []string{"alloc", "signal", "-s", "SIGKILL", r.AllocationID}
			s.MustNomad(s.T, signal...)
			s.Ends(r, verdict.Failed)
			for _, command := range [][]string{exec, signal} {
				assert.ErrorContains(s.T, s.refusalOf(command...), "the slot is vacant")
			}
			s.awaitMemory(r, false)
			r = s.claimAfter(r)
			s.awaitMemory(r, true)
		})
		for name, fault := range map[string]func(scene){
			"driver killed": scene.killDriver,
			"agent stopped": func(s scene) { s.Must(s.node.Agent.Restart(syscall.SIGTERM)) },
		} {
			s.then(name, func(s scene) {
				s.relinkAfter(fault)
				s.Works(r)
				s.vacate(r)
				s.relinkAfter(fault)
				s.awaitVacant(1)
				s.Ends(r, verdict.Released)
				r = s.claimAfter(r)
			})
		}
		if s.sandbox == link.Docker {
			s.then("driver killed during a refill", func(s scene) {
				s.vacate(r)
				s.Rest()
				container := s.midStart(func() { s.Put(1, scenes.Environment(1)) }, s.killDriver)
				s.Rest()
				r = s.claimAfter(r)
				assert.Equal(s.T, container, s.containerOf(r))
			})
		}
		s.Works(r)
		s.Must(s.Client.DeleteEnvironment(s.Ctx, 1))
		s.awaitNothingLeft()
	})
}

// stopUnseen has Nomad stop a runner's slot while no coordinator could purge it, and returns what Nomad then shows.
func (s scene) stopUnseen(r client.Runner) (state *nomad.TaskState) {
	s.T.Helper()
	s.Must(s.Coordinator.Stop(syscall.SIGTERM))
	s.MustNomad(s.T, "job", "stop", "-detach", "-yes", r.JobID)
	s.Eventually(func(t *assert.CollectT) {
		state = s.allocationOf(t, r).TaskStates[r.Name]
		require.NotNil(t, state)
		require.Equal(t, "dead", state.State)
	})
	s.Must(s.Coordinator.Start())
	return state
}

func TestSlotCloses(t *testing.T) {
	playIn(t, link.Direct, lastingSlots, func(s scene) {
		const name = "moving:latest"
		s.docker("tag", cluster.ImageDebian, name)
		environment := scenes.Environment(0)
		environment.Image = name
		s.Put(1, environment)
		closes := func(name string, part func(scene, client.Runner)) {
			s.then(name, func(s scene) {
				part(s, s.claimFourth())
				s.awaitVacant(0)
				s.awaitNothingLeft()
			})
		}

		closes("when Nomad stops it while it is vacant", func(s scene, r client.Runner) {
			s.Must(s.KillRunner(r.ID))
			before := s.Ends(r, verdict.KilledExternally)
			state := s.stopUnseen(r)
			assert.False(s.T, state.Failed)
			assert.Contains(s.T, story(state), "Terminated: Exit Code: 0\n")
			assert.Contains(s.T, story(state), "The slot has closed after 4 runners: Nomad has stopped it")
			assert.Equal(s.T, before, s.Ends(r, verdict.KilledExternally))
		})
		closes("when Nomad stops its runner", func(s scene, r client.Runner) {
			assert.Contains(s.T, story(s.stopUnseen(r)), `Exit Message: "stopped"`)
			s.Ends(r, verdict.Stopped)
		})
		s.then("when Nomad restarts it", func(s scene) {
			r := s.claimFourth()
			s.MustNomad(s.T, "alloc", "restart", r.AllocationID)
			s.Ends(r, verdict.Restarted)
			next := s.Claim(1)
			s.Rest(next)
			s.Must(s.Client.DeleteEnvironment(s.Ctx, 1))
			s.awaitNothingLeft()
			s.Put(1, environment)
		})
		closes("when the journal is lost", func(s scene, r client.Runner) {
			s.whileAgentIsDown(func() { s.Must(os.Remove(filepath.Join(s.node.DriverDir, "journal.db"))) })
			assert.Contains(s.T, s.Ends(r, verdict.Failed).Cause, "its claim cannot be proved")
		})
		s.then("when its image's name moves on the node", func(s scene) {
			claimed, earlier := s.claimFourth(), s.Claim(1)
			s.Release(earlier)
			s.Rest(claimed)
			s.docker("tag", cluster.ImageBusybox, name)
			s.Eventually(func(t *assert.CollectT) {
				_, _, err := s.API.Jobs().Info(earlier.JobID, nil)
				require.ErrorContains(t, err, "not found")
			})
			s.Works(claimed)
			s.Release(claimed)
			s.awaitNothingLeft()
			assert.Equal(s.T, "exited 0", s.Exec(s.Claim(1), "busybox true").Verdict.String())
		})
	})
}
