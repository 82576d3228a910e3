package recovery_test

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/e2e/internal/scenes"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

var engineRestarts = []struct {
	name    string
	restart func(scene)
}{
	{"stopped", func(s scene) { s.Must(s.Engine.Restart(syscall.SIGTERM)) }},
	{"killed", func(s scene) { s.Must(s.Engine.Restart(syscall.SIGKILL)) }},
	{"unseen", func(s scene) { s.whileAgentIsDown(func() { s.Must(s.Engine.Restart(syscall.SIGTERM)) }) }},
}

func TestDirectRunnersOutliveTheEngine(t *testing.T) {
	playIn(t, link.Direct, cluster.Options{}, func(s scene) {
		s.Put(1, scenes.Environment(1))
		runner := s.Claim(1)
		for _, tc := range engineRestarts {
			s.then(tc.name, func(s scene) {
				s.Rest(runner)
				idle, conversation := s.Runners(s.T, client.Idle)[0], s.Talk(runner)
				tc.restart(s)
				s.Intact(conversation)
				s.awaitHealth(s.node, true, "")
				// The first is the one that was idle, and the others come from a new slot and from refills.
				for i := range 4 {
					next := s.Claim(1)
					assert.Equal(s.T, i == 0, next.ID == idle.ID)
					assert.Equal(s.T, ownMemoryLimit, s.Exec(next, hog).Verdict.String())
					s.Release(next)
				}
				assert.Equal(s.T, "exited 0", s.Exec(runner, "ls -R /usr/lib/python3* >/dev/null && python3 -c 'import json'").Verdict.String())
				s.Works(runner)
			})
		}
		for _, r := range s.Runners(t, client.Ended) {
			assert.True(t, r.Verdict.Expected, "%+v", *r.Verdict)
		}
		s.Must(s.Client.DeleteEnvironment(s.Ctx, 1))
		s.awaitNothingLeft()
	})
}

// Docker takes a network's address back when it stops, and may give it to another runner.
func TestEngineRestartEndsDirectRunnersWithANetwork(t *testing.T) {
	playIn(t, link.Direct, cluster.Options{}, func(s scene) {
		spec := scenes.Environment(1)
		spec.NetworkAccess = true
		s.Put(1, spec)
		for _, tc := range engineRestarts {
			s.then(tc.name, func(s scene) {
				runner := s.Claim(1)
				s.Rest(runner)
				conversation := s.Talk(runner)
				tc.restart(s)
				s.CutOff(conversation, verdict.EngineRestarted)
				s.Ends(runner, verdict.EngineRestarted)
				s.Rest()
			})
		}
		s.then("a later removal of the network's holder is not taken for one", func(s scene) {
			runner := s.Claim(1)
			s.docker("rm", "--force", s.containers(s.T, "nereus.runner-network-of="+runner.ID)[0])
			s.Ends(runner, verdict.KilledExternally)
			s.Rest()
		})
	})
}

// A refill calls neither Docker nor Nomad.
func TestSlotsAreRefilledWhileEngineAndServersAreFrozen(t *testing.T) {
	playIn(t, link.Direct, cluster.Options{CoordinatorEnv: []string{"NEREUS_POOL_SHRINK_AFTER=1h"}}, func(s scene) {
		s.Put(1, scenes.Environment(0))
		first := s.Claim(1)
		frozen := []*cluster.Process{s.Engine, s.Containerd, s.Servers[0].Process}
		for _, process := range frozen {
			s.Must(process.Signal(syscall.SIGSTOP))
		}
		s.Release(first)
		for range 10 {
			next := s.Claim(1)
			assert.Equal(t, first.AllocationID, next.AllocationID)
			s.Works(next)
			s.Release(next)
		}
		for _, process := range frozen {
			s.Must(process.Signal(syscall.SIGCONT))
		}
		s.Rest()
	})
}

func TestEngineRestartEndsTasks(t *testing.T) {
	playIn(t, link.Docker, cluster.Options{}, func(s scene) {
		s.Put(1, scenes.Environment(1))
		for _, tc := range engineRestarts {
			s.then(tc.name, func(s scene) {
				runner := s.Claim(1)
				s.Rest(runner)
				s.run(tc.name, forever)
				conversation := s.Talk(runner)
				tc.restart(s)
				s.CutOff(conversation, verdict.EngineRestarted)
				s.Ends(runner, verdict.EngineRestarted)
				s.verdict(tc.name, verdict.EngineRestarted)
				s.purge(tc.name)
				s.Rest()
			})
		}
		s.then("a later docker stop is not taken for one", func(s scene) {
			runner := s.Claim(1)
			s.docker("stop", s.containerOf(runner))
			s.Ends(runner, verdict.KilledExternally)
		})
	})
}

func TestTasksOutliveTheEngineWithLiveRestore(t *testing.T) {
	playIn(t, link.Docker, cluster.Options{LiveRestore: true}, func(s scene) {
		s.Put(1, scenes.Environment(1))
		runner := s.Claim(1)
		s.Rest(runner)
		container := s.run("batch", onCue("exit 3"))
		conversation := s.Talk(runner)

		s.Must(s.Engine.Restart(syscall.SIGKILL))
		s.Must(conversation.Flowing())
		s.Must(s.Engine.Stop(syscall.SIGTERM))
		s.Must(s.node.Agent.Stop(syscall.SIGTERM))
		s.Must(s.node.Agent.Launch())
		s.Must(conversation.Flowing())
		s.awaitHealth(s.node, false, "Docker")
		s.Must(s.Engine.Start())
		s.awaitHealth(s.node, true, "")

		s.Intact(conversation)
		assert.Equal(t, verdict.OOMKilled, s.Exec(runner, hog).Verdict.Reason)
		s.Works(runner)
		require.Equal(t, container, s.awaitRunning("batch"))
		s.docker("cp", "/etc/passwd", container+":/cue")
		assert.Equal(t, "failed 3", s.verdict("batch", verdict.Failed).String())
		s.purge("batch")
		s.Rest(runner)
	})
}

func TestFrozenEngine(t *testing.T) { testFrozenEngine(t, 20*time.Second) }

// testFrozenEngine freezes the engine in the middle of a start, until the driver has given that up.
func testFrozenEngine(t *testing.T, timeout time.Duration) {
	// Nomad does not look at a blocked slot again when a driver becomes healthy; the coordinator's timeout does.
	options := cluster.Options{PluginConfig: fmt.Sprintf("engine_timeout = %q", timeout), CoordinatorEnv: []string{"NEREUS_PLACEMENT_TIMEOUT=10s"}}
	playIn(t, link.Docker, options, func(s scene) {
		s.Put(1, scenes.Environment(1))
		runner := s.Claim(1)
		s.Rest(runner)
		conversation := s.Talk(runner)

		late := s.midStart(func() { s.Put(1, scenes.Environment(2)) }, func() { s.Must(s.Engine.Signal(syscall.SIGSTOP)) })
		s.awaitHealth(s.node, false, "did not answer in time")
		s.Eventually(func(t *assert.CollectT) { assert.Contains(t, s.node.Agent.Log(), "cannot start") })
		s.Intact(conversation)
		second := s.Claim(1)
		s.Must(s.Client.Release(s.Ctx, second.ID))

		s.Must(s.Engine.Signal(syscall.SIGCONT))
		s.awaitHealth(s.node, true, "")
		s.Rest(runner)
		assert.NotContains(t, s.containers(t, "nereus.node"), late)
		s.Works(runner)
	})
}
