package recovery_test

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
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

// standIn is the path of a program that `make stand-ins` writes.
func standIn(name string) string { return filepath.Join(cluster.Root(), ".cache", name) }

func TestProgramsOutliveAgentAndDriver(t *testing.T) {
	play(t, cluster.Options{}, func(s scene) {
		// With a runner's id, the socket's path is far over the 107 bytes that an address holds.
		s.whileAgentIsDown(func() {
			long := s.node.DriverDir + strings.Repeat("x", 90)
			s.Must(os.Rename(s.node.DriverDir, long))
			s.editConfig(s.node, `"`+s.node.DriverDir+`"`, `"`+long+`"`)
		})
		s.Put(1, scenes.Environment(1))
		runner := s.Claim(1)
		s.Rest(runner)
		idle := s.Runners(t, client.Idle)[0].ID
		survives := func(name string, fault func(scene)) {
			s.then(name, func(s scene) {
				conversation := s.Talk(runner)
				fault(s)
				s.Intact(conversation)
				s.Works(runner)
			})
		}

		survives("agent stopped", func(s scene) { s.Must(s.node.Agent.Restart(syscall.SIGTERM)) })
		survives("driver killed", scene.killDriver)
		survives("agent killed and the driver's file replaced", func(s scene) {
			old := s.driverPID()
			s.Must(s.node.Agent.Stop(syscall.SIGKILL))
			s.Works(runner)
			s.Must(s.node.Install(standIn("next-driver")))
			s.Must(s.node.Agent.Start())
			s.Must(syscall.Kill(old, 0))
			s.awaitVersion(false)
		})
		survives("driver upgraded", func(s scene) {
			s.Must(s.node.Agent.Restart(syscall.SIGTERM))
			s.awaitVersion(true)
		})
		s.Rest(runner)
		require.Equal(t, idle, s.Claim(1).ID, "the idle runner was replaced")
	})
}

// awaitVersion checks which driver Nomad and the coordinator say is running.
func (s scene) awaitVersion(next bool) {
	const nextVersion = "99.0.0"
	s.awaitDriver(s.node, func(t *assert.CollectT, driver *nomad.DriverInfo) {
		status, err := s.Client.Status(s.Ctx)
		require.NoError(t, err)
		require.True(t, status.Nodes[0].Linked)
		require.Equal(t, next, status.Nodes[0].DriverVersion == nextVersion, status.Nodes[0].DriverVersion)
		require.Equal(t, status.Nodes[0].DriverVersion, driver.Attributes["driver.nereus.version"])
	})
}

func TestEndingsWhileNoDriverRuns(t *testing.T) { testEndingsWhileNoDriverRuns(t, 0) }

func testEndingsWhileNoDriverRuns(t *testing.T, absence time.Duration) {
	// Nomad must not give up on the plain tasks, which have no disconnect window.
	play(t, cluster.Options{ServerHCL: `server { heartbeat_grace = "5m" }`}, func(s scene) {
		s.Put(1, scenes.Environment(0))
		busy, forgotten, victim := s.Claim(1), s.Claim(1), s.Claim(1)
		batch, greedy, victimContainer := s.run("batch", onCue("exit 3")), s.run("greedy", onCue(hog)), s.containerOf(victim)

		const limit = 5 * time.Second
		overrun := client.Command("echo begun; sleep 1000")
		overrun.TimeLimit = limit.Seconds()
		overrunning := s.begin(busy, overrun)
		hogging := s.begin(busy, client.Command("echo begun; "+onCue(hog)))
		s.Must(s.Client.SetInactivityTimeout(s.Ctx, forgotten.ID, int(limit.Seconds())))
		due := time.Now().Add(max(limit, absence))
		var back time.Time
		s.whileAgentIsDown(func() {
			s.cue(batch)
			s.cue(greedy)
			s.docker("kill", victimContainer)
			s.docker("cp", "/etc/passwd", s.containerOf(busy)+":/cue")
			s.Eventually(func(t *assert.CollectT) {
				assert.NotRegexp(t, "sleep|tail", s.docker("top", s.containerOf(busy)))
				assert.True(t, time.Now().After(due))
			})
			back = time.Now()
		})

		result := s.finish(overrunning)
		assert.Equal(t, verdict.TimedOut, result.Verdict.Reason)
		assert.True(t, result.Verdict.Time.Before(back), "the limit was kept only by the driver")
		assert.Equal(t, verdict.OOMKilled, s.finish(hogging).Verdict.Reason)
		assert.Equal(t, "failed 3", s.verdict("batch", verdict.Failed).String())
		s.verdict("greedy", verdict.OOMKilled)
		assert.False(t, s.Ends(victim, verdict.KilledExternally).Inferred)
		s.Ends(forgotten, verdict.Inactive)
		s.Works(busy)
	})
}

func TestReboot(t *testing.T) {
	play(t, cluster.Options{}, func(s scene) {
		s.Put(1, scenes.Environment(1))
		runner := s.Claim(1)
		s.run("service", forever)
		conversation := s.Talk(runner)
		s.whileAgentIsDown(func() {
			bootID := filepath.Join(s.Dir, "boot_id")
			s.Must(os.WriteFile(bootID, []byte("another boot"), 0o644))
			s.node.Agent.Env = append(s.node.Agent.Env, "NEREUS_BOOT_ID_FILE="+bootID)
			s.docker(append([]string{"kill"}, s.containers(t, "nereus.node")...)...)
		})
		s.CutOff(conversation, verdict.NodeRebooted)
		s.Ends(runner, verdict.NodeRebooted)
		s.verdict("service", verdict.NodeRebooted)
		s.purge("service")
		s.Rest()
	})
}
