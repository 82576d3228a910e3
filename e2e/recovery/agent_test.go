package recovery_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/moby/sys/mountinfo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/e2e/internal/scenes"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

// standIn is the path of a program that `make stand-ins` writes.
func standIn(name string) string { return filepath.Join(cluster.Root(), ".cache", name) }

func TestProgramsOutliveAgentAndDriver(t *testing.T) {
	testProgramsOutliveAgentAndDriver(t, link.Direct)
}

func testProgramsOutliveAgentAndDriver(t *testing.T, sandbox link.Sandbox) {
	playIn(t, sandbox, cluster.Options{}, func(s scene) {
		// With a runner's id, the socket's path is far over the 107 bytes that an address holds.
		s.whileAgentIsDown(func() {
			long := s.node.DriverDir + strings.Repeat("x", 90)
			s.Must(os.Rename(s.node.DriverDir, long))
			s.editConfig(s.node, `"`+s.node.DriverDir+`"`, `"`+long+`"`)
			s.node.DriverDir = long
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
	playInEach(t, cluster.Options{ServerHCL: `server { heartbeat_grace = "5m" }`}, func(s scene) {
		s.Put(1, scenes.Environment(0))
		busy, forgotten, victim := s.Claim(1), s.Claim(1), s.Claim(1)
		batch, greedy := s.run("batch", onCue("exit 3")), s.run("greedy", onCue(hog))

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
			if s.sandbox == link.Docker {
				s.docker("kill", s.containerOf(victim))
			} else {
				s.Must(s.KillRunner(victim.ID))
			}
			s.cueRunner(busy)
			s.Eventually(func(t *assert.CollectT) {
				assert.NotRegexp(t, "sleep|tail", s.RunnerCommands(busy.ID))
				assert.True(t, time.Now().After(due))
			})
			back = time.Now()
		})

		result := s.finish(overrunning)
		assert.Equal(s.T, verdict.TimedOut, result.Verdict.Reason)
		assert.True(s.T, result.Verdict.Time.Before(back), "the limit was kept only by the driver")
		assert.Equal(s.T, verdict.OOMKilled, s.finish(hogging).Verdict.Reason)
		assert.Equal(s.T, "failed 3", s.verdict("batch", verdict.Failed).String())
		s.verdict("greedy", verdict.OOMKilled)
		assert.Equal(s.T, s.sandbox != link.Docker, s.Ends(victim, verdict.KilledExternally).Inferred, "only Docker keeps a record of a kill")
		s.Ends(forgotten, verdict.Inactive)
		s.Works(busy)
	})
}

func TestReboot(t *testing.T) {
	playInEach(t, cluster.Options{}, func(s scene) {
		s.Put(1, scenes.Environment(1))
		runner, earlier := s.Claim(1), s.Claim(1)
		s.Rest(runner, earlier)
		s.Release(earlier) // its slot is vacant at the reboot
		s.Rest(runner)
		s.run("service", forever)
		conversation := s.Talk(runner)
		s.whileAgentIsDown(s.reboot)
		s.CutOff(conversation, verdict.NodeRebooted)
		s.Ends(runner, verdict.NodeRebooted)
		s.verdict("service", verdict.NodeRebooted)
		s.purge("service")
		s.Rest()
		s.Rest(s.Claim(1))
	})
}

// reboot makes the next driver find what it would after a reboot.
func (s scene) reboot() {
	bootID := filepath.Join(s.Dir, "boot_id")
	s.Must(os.WriteFile(bootID, []byte("another boot"), 0o644))
	s.node.Agent.Env = append(s.node.Agent.Env, "NEREUS_BOOT_ID_FILE="+bootID)
	s.losePower()
}

// losePower takes from a node without a driver what a reboot would: every container's processes, and the driver's mounts.
func (s scene) losePower() {
	s.docker(append([]string{"kill"}, strings.Fields(s.docker("ps", "--quiet"))...)...)
	for id := range s.TaskProcesses() {
		s.Must(s.KillRunner(id))
	}
	s.Eventually(func(t *assert.CollectT) { assert.Empty(t, s.TaskProcesses()) })
	s.unmountBelow(s.node.DriverDir)
}

func (s scene) unmountBelow(dir string) {
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(dir))
	s.Must(err)
	for _, m := range slices.Backward(mounts) {
		s.Must(syscall.Unmount(m.Mountpoint, syscall.MNT_DETACH))
	}
}
