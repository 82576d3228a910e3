//go:build slow

package upgrade_test

import (
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/e2e/internal/scenes"
	"nereus/e2e/internal/talk"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

// service is a plain task that ends with code 3 on SIGUSR1.
const service = `job "service" {
  type = "batch"
  constraint {
    attribute = "${node.unique.name}"
    value     = "node1"
  }
  group "service" {
    restart { attempts = 0 }
    reschedule { attempts = 0 }
    task "service" {
      driver = "nereus"
      config {
        image   = "` + cluster.ImageBusybox + `"
        command = "sh"
        args    = ["-c", "trap 'echo after; exit 3' USR1; echo before; sleep 10000 & wait"]
      }
      resources {
        cpu    = 20
        memory = 32
      }
    }
  }
}`

var environments = map[int]client.EnvironmentSpec{
	1: scenes.Environment(0),
	2: {Image: cluster.ImageBusybox, PrewarmingPoolSize: 2, MaxPoolSize: 2, CPULimit: 30, MemoryLimit: 32, Runtime: "runc"},
	3: {Image: cluster.ImageBusybox, CPULimit: 20, MemoryLimit: 32, NetworkAccess: true, ExposedPorts: []int{8080}},
}

var keyedClaim = client.ClaimRequest{EnvironmentID: 3, InactivityTimeout: 3600, Labels: client.Labels{"course": "c101"}, IdempotencyKey: "submission-81"}

// stored is what the release holds before the upgrade.
type stored struct {
	claimed []client.Runner // one on each of the first two nodes, and the one of keyedClaim
	ended   []client.Runner // with their executions and verdicts
	lost    client.Runner   // its verdict is only in Nomad
	// counting is the detached program, in claimed[0].
	counting          string
	serviceAllocation string
}

// populate gives the release one of each thing that it stores.
func populate(s scenes.Scene) (st stored) {
	for id, spec := range environments {
		if spec.PrewarmingPoolSize == 0 {
			s.Put(id, spec)
		}
	}
	st.lost = loseRunner(s)
	s.Put(2, environments[2])

	for _, node := range s.Nodes[:2] {
		st.claimed = append(st.claimed, withEndedExecutions(s, claimOn(s, node)))
	}
	st.claimed = append(st.claimed, s.ClaimWith(keyedClaim))

	released, killed, stopped := withEndedExecutions(s, s.Claim(1)), s.Claim(1), s.Claim(1)
	s.Release(released)
	s.MustDocker(s.T, "kill", s.MustDocker(s.T, "ps", "--quiet", "--filter", "label=nereus.task="+killed.ID))
	s.MustNomad(s.T, "job", "stop", "-detach", stopped.JobID)
	s.Ends(released, verdict.Released)
	s.Ends(killed, verdict.KilledExternally)
	s.Ends(stopped, verdict.Stopped)
	s.Eventually(func(t *assert.CollectT) { // the purge shows that Nomad has added what it had to
		_, _, err := s.API.Jobs().Info(stopped.JobID, nil)
		require.ErrorContains(t, err, "404")
	})
	st.ended = []client.Runner{s.Runner(released.ID), s.Runner(killed.ID), s.Runner(stopped.ID), s.Runner(st.lost.ID)}

	counting, err := s.Client.Execute(s.Ctx, st.claimed[0].ID, client.ExecuteRequest{Program: client.Program{Command: talk.Counter}, Pipes: true, Detached: true})
	s.Must(err)
	st.counting, st.serviceAllocation = counting.ExecutionID, startService(s)
	return st
}

// claimOn holds the runners that vacant slots elsewhere give it, until a claim needs a new slot.
func claimOn(s scenes.Scene, node *cluster.Node) client.Runner {
	allowOnly(s, node)
	defer allowOnly(s, s.Nodes[:2]...)
	for range 10 {
		r := s.Claim(1)
		if r.NodeID == node.ID {
			return r
		}
		defer s.Release(r)
	}
	require.FailNow(s.T, "no runner on "+node.Name)
	return client.Runner{}
}

func allowOnly(s scenes.Scene, nodes ...*cluster.Node) {
	for _, node := range s.Nodes {
		_, err := s.API.Nodes().ToggleEligibility(node.ID, slices.Contains(nodes, node), nil)
		s.Must(err)
	}
}

// loseRunner cuts off the third node, with a runner on it.
func loseRunner(s scenes.Scene) client.Runner {
	r := claimOn(s, s.Nodes[2])
	s.Nodes[2].Link.Cut()
	usual := s.Coordinator.Env
	s.Coordinator.Env = append(slices.Clone(usual), "NEREUS_NODE_GRACE=10s")
	s.Must(s.Coordinator.Restart(syscall.SIGTERM))
	s.Ends(r, verdict.NodeLost)
	s.Eventually(func(t *assert.CollectT) {
		_, _, err := s.API.Variables().Read("nereus/lost/"+r.ID, nil)
		require.NoError(t, err)
	})
	s.Coordinator.Env = usual
	s.Must(s.Coordinator.Restart(syscall.SIGTERM))
	awaitLinks(s)
	return r
}

func withEndedExecutions(s scenes.Scene, r client.Runner) client.Runner {
	require.Equal(s.T, "exited 137", s.Exec(r, "exit 137").Verdict.String())
	require.Equal(s.T, verdict.OOMKilled, s.Exec(r, "exec tail /dev/zero").Verdict.Reason)
	require.Equal(s.T, "signaled 15", s.Exec(r, "kill $$").Verdict.String())
	return s.Runner(r.ID)
}

func startService(s scenes.Scene) (allocation string) {
	run := s.Command(cluster.NomadProgram(), "job", "run", "-detach", "-")
	run.Stdin = strings.NewReader(service)
	s.Must(run.Run())
	s.Eventually(func(t *assert.CollectT) {
		allocations, _, err := s.API.Jobs().Allocations("service", true, nil)
		require.NoError(t, err)
		require.Len(t, allocations, 1)
		allocation = allocations[0].ID
		logs, err := s.Nomad("alloc", "logs", allocation)
		require.NoError(t, err)
		require.Equal(t, "before", logs)
	})
	return allocation
}

// isWhole checks that all of it reads as it did under the release.
func (st stored) isWhole(s scenes.Scene) {
	listed, err := s.Client.Environments(s.Ctx)
	s.Must(err)
	specs := map[int]client.EnvironmentSpec{}
	for _, e := range listed {
		specs[e.ID] = e.EnvironmentSpec
	}
	assert.Equal(s.T, environments, specs)

	for _, was := range slices.Concat(st.claimed, st.ended) {
		is := s.Runner(was.ID)
		require.GreaterOrEqual(s.T, len(is.Executions), len(was.Executions), was.ID)
		if was.State == client.Claimed { // it has been used since
			is.Executions = append([]client.Execution(nil), is.Executions[:len(was.Executions)]...)
			is.LastActive, was.LastActive = time.Time{}, time.Time{}
		}
		if is.Sandbox != "" { // the released coordinator names none
			was.Sandbox = client.Sandbox(link.Docker)
		}
		if is.Caller != "" { // nor a caller
			was.Caller = link.DefaultCaller
		}
		assert.Equal(s.T, was, is)
	}
	s.Works(st.claimed...)
	s.RunsIn(link.Docker, st.claimed...)
	for _, r := range st.ended {
		s.Ends(r, r.Verdict.Reason)
	}

	again, err := s.Client.Claim(s.Ctx, keyedClaim)
	s.Must(err)
	assert.Equal(s.T, client.Claim{RunnerID: st.claimed[2].ID, MappedPorts: st.claimed[2].MappedPorts}, again)

	counting, err := s.Client.Execution(s.Ctx, st.claimed[0].ID, st.counting)
	s.Must(err)
	assert.Equal(s.T, client.PhaseRunning, counting.Phase)
}

// finishes ends the programs that the release started, and checks their whole output and their verdicts.
func (st stored) finishes(s scenes.Scene) {
	stream, err := s.Client.Attach(s.Ctx, st.claimed[0].ID, st.counting, client.AttachOptions{Verdict: true})
	s.Must(err)
	s.Exec(st.claimed[0], "touch stop")
	result, err := stream.Wait(s.Ctx)
	s.Must(err)
	assert.Equal(s.T, talk.WholeCount(result.Stdout), result.Stdout)
	assert.Equal(s.T, "exited 5", result.Verdict.String())

	s.MustNomad(s.T, "alloc", "signal", "-s", "SIGUSR1", st.serviceAllocation)
	s.Eventually(func(t *assert.CollectT) {
		found, err := s.Client.Lookup(s.Ctx, st.serviceAllocation)
		require.NoError(t, err)
		require.NotNil(t, found.Verdict)
		assert.Equal(t, "failed 3", found.Verdict.String())
		assert.Len(t, found.Tasks, 1, "it was started again")
		logs, err := s.Nomad("alloc", "logs", st.serviceAllocation)
		require.NoError(t, err)
		assert.Equal(t, "before\nafter", logs)
	})
	s.MustNomad(s.T, "job", "stop", "-purge", "-detach", "service")
}

// runnersEnd ends each runner that the release made in a way of its own.
func (st stored) runnersEnd(s scenes.Scene) {
	s.Release(st.claimed[0])
	s.MustNomad(s.T, "alloc", "stop", "-detach", st.claimed[1].AllocationID)
	s.Must(s.KillRunner(st.claimed[2].ID)) // after the others' kills for memory, this would read as one more
	s.Rest()
	for i, reason := range []verdict.Reason{verdict.Released, verdict.Stopped, verdict.KilledExternally} {
		s.Ends(st.claimed[i], reason)
	}
}
