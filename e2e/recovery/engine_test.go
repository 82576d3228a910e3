package recovery_test

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/e2e/cluster"
	"nereus/shared/verdict"
)

func TestEngineRestartEndsTasks(t *testing.T) {
	play(t, cluster.Options{}, func(s scene) {
		s.put(environment(1))
		for _, tc := range []struct {
			name    string
			restart func(scene)
		}{
			{"stopped", func(s scene) { s.must(s.Engine.Restart(syscall.SIGTERM)) }},
			{"killed", func(s scene) { s.must(s.Engine.Restart(syscall.SIGKILL)) }},
			{"unseen", func(s scene) { s.whileAgentIsDown(func() { s.must(s.Engine.Restart(syscall.SIGTERM)) }) }},
		} {
			s.then(tc.name, func(s scene) {
				runner := s.claim()
				s.rest(runner)
				s.run(tc.name, forever)
				conversation := s.talk(runner)
				tc.restart(s)
				s.cutOff(conversation, verdict.EngineRestarted)
				s.ends(runner, verdict.EngineRestarted)
				s.verdict(tc.name, verdict.EngineRestarted)
				s.purge(tc.name)
				s.rest()
			})
		}
		s.then("a later docker stop is not taken for one", func(s scene) {
			runner := s.claim()
			s.docker("stop", s.containerOf(runner))
			s.ends(runner, verdict.KilledExternally)
		})
	})
}

func TestTasksOutliveTheEngineWithLiveRestore(t *testing.T) {
	play(t, cluster.Options{LiveRestore: true}, func(s scene) {
		s.put(environment(1))
		runner := s.claim()
		s.rest(runner)
		container := s.run("batch", onCue("exit 3"))
		conversation := s.talk(runner)

		s.must(s.Engine.Restart(syscall.SIGKILL))
		s.must(conversation.Flowing())
		s.must(s.Engine.Stop(syscall.SIGTERM))
		s.must(s.node.Agent.Stop(syscall.SIGTERM))
		s.must(s.node.Agent.Launch())
		s.must(conversation.Flowing())
		s.awaitHealth(s.node, false, "Docker")
		s.must(s.Engine.Start())
		s.awaitHealth(s.node, true, "")

		s.intact(conversation)
		assert.Equal(t, verdict.OOMKilled, s.exec(runner, hog).Verdict.Reason)
		s.works(runner)
		require.Equal(t, container, s.awaitRunning("batch"))
		s.docker("cp", "/etc/passwd", container+":/cue")
		assert.Equal(t, "failed 3", s.verdict("batch", verdict.Failed).String())
		s.purge("batch")
		s.rest(runner)
	})
}

func TestFrozenEngine(t *testing.T) { testFrozenEngine(t, 20*time.Second) }

// testFrozenEngine freezes the engine in the middle of a start, until the driver has given that up.
func testFrozenEngine(t *testing.T, timeout time.Duration) {
	// Nomad does not look at a blocked slot again when a driver becomes healthy; the coordinator's timeout does.
	options := cluster.Options{PluginConfig: fmt.Sprintf("engine_timeout = %q", timeout), CoordinatorEnv: []string{"NEREUS_PLACEMENT_TIMEOUT=10s"}}
	play(t, options, func(s scene) {
		s.put(environment(1))
		runner := s.claim()
		s.rest(runner)
		conversation := s.talk(runner)

		late := s.midStart(func() { s.put(environment(2)) }, func() { s.must(s.Engine.Signal(syscall.SIGSTOP)) })
		s.awaitHealth(s.node, false, "did not answer in time")
		s.eventually(func(t *assert.CollectT) { assert.Contains(t, s.node.Agent.Log(), "cannot start") })
		s.intact(conversation)
		second := s.claim()
		s.must(s.api.Release(s.ctx, second))

		s.must(s.Engine.Signal(syscall.SIGCONT))
		s.awaitHealth(s.node, true, "")
		s.rest(runner)
		assert.NotContains(t, s.containers(t, "nereus.node"), late)
		s.works(runner)
	})
}
