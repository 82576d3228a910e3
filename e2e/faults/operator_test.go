package faults_test

import (
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/shared/verdict"
)

func TestOperatorEndsARunner(t *testing.T) {
	play(t, cluster.Options{}, func(s scene) {
		s.fill(1, 2)
		bystander := s.claim(1)
		undisturbed := s.talk(bystander)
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
				r := s.claim(1)
				conversation := s.talk(r)
				s.nomad(tc.args(r)...)
				s.cutOff(conversation, tc.reason)
				s.rest(bystander)
				s.ends(r, tc.reason)
			})
		}
		s.then("system gc", func(s scene) {
			ended := s.runners(client.Ended)
			s.nomad("system", "gc")
			s.release(s.claim(1))
			s.rest(bystander)
			for _, r := range ended {
				s.ends(r, r.Verdict.Reason)
			}
		})
		s.intact(undisturbed)
	})
}

func TestTimerOfAnEndedRunnerSparesItsSuccessor(t *testing.T) {
	play(t, cluster.Options{}, func(s scene) {
		s.fill(1, 1)
		for verb, reason := range map[string]verdict.Reason{"restart": verdict.Restarted, "stop": verdict.Stopped} {
			s.then(verb, func(s scene) {
				// The witness's timer is set later and as long, so the old runner's would have fired before it.
				request := client.ClaimRequest{EnvironmentID: 1, InactivityTimeout: 8}
				old := s.claimWith(request)
				s.nomad("alloc", verb, old.AllocationID)
				successor, witness := s.claim(1), s.claimWith(request)
				s.ends(witness, verdict.Inactive)
				s.rest(successor)
				s.ends(old, reason)
				s.release(successor)
			})
		}
	})
}

func TestPreemption(t *testing.T) {
	play(t, cluster.Options{Nodes: 1}, func(s scene) {
		large := environment(0)
		large.CPULimit = 12_000 // of the node's 20,000
		s.put(1, large)
		held := s.claim(1)
		conversation := s.talk(held)

		task := nomad.NewTask("urgent", "nereus").SetConfig("image", cluster.ImageBusybox).SetConfig("command", "sleep").SetConfig("args", []string{"1000"})
		task.Require(&nomad.Resources{CPU: new(12_000), MemoryMB: new(32)}).KillTimeout = new(time.Second)
		urgent := nomad.NewSystemJob("urgent", "urgent", "global", 90).AddDatacenter("*").AddTaskGroup(nomad.NewTaskGroup("urgent", 1).AddTask(task))
		_, _, err := s.API.Jobs().Register(urgent, nil)
		s.must(err)
		s.cutOff(conversation, verdict.Preempted)
		s.ends(held, verdict.Preempted)

		large.PrewarmingPoolSize = 1
		s.put(1, large)
		s.awaitProblem(1, "cpu exhausted")
		s.nomad("job", "stop", "-purge", "-detach", "-yes", "urgent")
		s.rest()
	})
}

func TestOperatorStopsAnEnvironment(t *testing.T) {
	play(t, cluster.Options{}, func(s scene) {
		s.fill(1, 2)
		held := s.claim(1)
		s.rest(held)

		_, _, err := s.API.Jobs().Deregister(jobOf(1), false, nil)
		s.must(err)
		s.awaitProblem(1, "stopped")
		_, err = s.api.Claim(s.ctx, client.ClaimRequest{EnvironmentID: 1})
		require.ErrorContains(s.t, err, "stopped")
		s.works(held)

		s.put(1, environment(2))
		s.rest(held, s.claim(1))
		s.awaitPool(1, func(t *assert.CollectT, pool client.Pool) { assert.Empty(t, pool.Problem) })
	})
}
