package faults_test

import (
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/e2e/internal/scenes"
	"nereus/shared/verdict"
)

func TestOperatorEndsARunner(t *testing.T) {
	play(t, cluster.Options{}, func(s scene) {
		s.fill(1, 2)
		bystander := s.Claim(1)
		undisturbed := s.Talk(bystander)
		for _, tc := range []struct {
			name   string
			args   func(client.Runner) []string
			reason verdict.Reason
		}{
			{"alloc stop", func(r client.Runner) []string { return []string{"alloc", "stop", "-detach", r.AllocationID} }, verdict.Stopped},
			{"alloc restart", func(r client.Runner) []string { return []string{"alloc", "restart", r.AllocationID} }, verdict.Restarted},
			{"job stop", func(r client.Runner) []string { return []string{"job", "stop", "-detach", "-yes", r.JobID} }, verdict.Stopped},
			{"job purge", func(r client.Runner) []string { return []string{"job", "stop", "-detach", "-yes", "-purge", r.JobID} }, verdict.Stopped},
		} {
			s.then(tc.name, func(s scene) {
				r := s.Claim(1)
				conversation := s.Talk(r)
				s.nomad(tc.args(r)...)
				s.CutOff(conversation, tc.reason)
				s.rest(bystander)
				s.Ends(r, tc.reason)
			})
		}
		s.then("system gc", func(s scene) {
			ended := s.Runners(s.T, client.Ended)
			s.nomad("system", "gc")
			s.Release(s.Claim(1))
			s.rest(bystander)
			for _, r := range ended {
				s.Ends(r, r.Verdict.Reason)
			}
		})
		s.Intact(undisturbed)
	})
}

func TestTimerOfAnEndedRunnerSparesItsSuccessor(t *testing.T) {
	play(t, cluster.Options{}, func(s scene) {
		s.fill(1, 1)
		for verb, reason := range map[string]verdict.Reason{"restart": verdict.Restarted, "stop": verdict.Stopped} {
			s.then(verb, func(s scene) {
				// The witness's timer is set later and as long, so the old runner's would have fired before it.
				request := client.ClaimRequest{EnvironmentID: 1, InactivityTimeout: 8}
				old := s.ClaimWith(request)
				s.nomad("alloc", verb, old.AllocationID)
				successor, witness := s.Claim(1), s.ClaimWith(request)
				s.Ends(witness, verdict.Inactive)
				s.rest(successor)
				s.Ends(old, reason)
				s.Release(successor)
			})
		}
	})
}

func TestPreemption(t *testing.T) {
	play(t, cluster.Options{Nodes: 1}, func(s scene) {
		large := scenes.Environment(0)
		large.CPULimit = 12_000 // of the node's 20,000
		s.Put(1, large)
		held := s.claimKept()
		conversation := s.Talk(held)

		task := nomad.NewTask("urgent", "nereus").SetConfig("image", cluster.ImageBusybox).SetConfig("command", "sleep").SetConfig("args", []string{"1000"})
		task.Require(&nomad.Resources{CPU: new(12_000), MemoryMB: new(32)}).KillTimeout = new(time.Second)
		urgent := nomad.NewSystemJob("urgent", "urgent", "global", 90).AddDatacenter("*").AddTaskGroup(nomad.NewTaskGroup("urgent", 1).AddTask(task))
		_, _, err := s.API.Jobs().Register(urgent, nil)
		s.Must(err)
		s.CutOff(conversation, verdict.Preempted)
		s.Ends(held, verdict.Preempted)

		large.PrewarmingPoolSize = 1
		s.Put(1, large)
		s.awaitProblem(1, "cpu exhausted")
		s.nomad("job", "stop", "-purge", "-detach", "-yes", "urgent")
		s.leavesItsFiles(held)
		s.rest()
	})
}

func TestOperatorStopsAnEnvironment(t *testing.T) {
	play(t, cluster.Options{}, func(s scene) {
		s.fill(1, 2)
		held := s.Claim(1)
		s.rest(held)

		_, _, err := s.API.Jobs().Deregister(jobOf(1), false, nil)
		s.Must(err)
		s.awaitProblem(1, "stopped")
		_, err = s.Client.Claim(s.Ctx, client.ClaimRequest{EnvironmentID: 1})
		require.ErrorContains(s.T, err, "stopped")
		s.Works(held)

		s.Put(1, scenes.Environment(2))
		s.rest(held, s.Claim(1))
		s.awaitPool(1, func(t *assert.CollectT, pool client.Pool) { assert.Empty(t, pool.Problem) })
	})
}
