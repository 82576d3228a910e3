package recovery_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/e2e/internal/scenes"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

// midStart holds a start between the creation of its container and its answer. Docker creates without containerd.
func (s scene) midStart(begin, fault func()) (container string) {
	known := s.containers(s.T, "nereus.node")
	s.Must(s.Containerd.Signal(syscall.SIGSTOP))
	begin()
	s.Eventually(func(t *assert.CollectT) {
		all := s.containers(t, "nereus.node")
		require.Len(t, all, len(known)+1)
		container = all[0] // the newest
	})
	fault()
	s.Must(s.Containerd.Signal(syscall.SIGCONT))
	return container
}

func TestStartInDockerIsCutOff(t *testing.T) {
	playIn(t, link.Docker, cluster.Options{}, func(s scene) {
		s.Put(1, scenes.Environment(1))
		s.Rest()
		s.then("by the driver's death", func(s scene) {
			first := s.midStart(func() { s.Put(1, scenes.Environment(2)) }, s.killDriver)
			s.Rest()
			assert.Contains(s.T, s.containers(s.T, "nereus.node"), first, "it was not adopted")
			assert.Empty(s.T, s.Runners(s.T, client.Ended))
		})
		s.then("by the agent's death", func(s scene) {
			first := s.midStart(func() { s.Put(1, scenes.Environment(3)) }, func() { s.Must(s.node.Agent.Stop(syscall.SIGKILL)) })
			s.Eventually(func(t *assert.CollectT) {
				assert.Equal(t, "true", s.docker("inspect", "--format", "{{.State.Running}}", first))
			})
			assert.Len(s.T, s.Runners(s.T, client.Idle), 2, "a runner that Nomad does not know was offered")
			s.Must(s.node.Agent.Start())
			s.Rest()
			assert.NotContains(s.T, s.containers(s.T, "nereus.node"), first)
		})
		s.then("of a plain task, which runs once", func(s scene) {
			s.midStart(func() { s.submit("once", 1, shell("mkdir /ran && exit 3")) }, s.killDriver)
			assert.Equal(s.T, "failed 3", s.verdict("once", verdict.Failed).String())
		})
	})
}

func TestOrphansOfThisNodeAloneAreRemoved(t *testing.T) {
	play(t, cluster.Options{}, func(s scene) {
		var self string
		s.awaitDriver(s.node, func(_ *assert.CollectT, driver *nomad.DriverInfo) { self = driver.Attributes[link.DriverIDAttribute] })
		plant := func(node string) string {
			return s.docker("run", "--detach", "--network=none", "--label=nereus.node="+node, cluster.ImageBusybox, "sleep", "1000")
		}
		plant(self)
		foreign := plant("another")
		s.run("forgotten", forever)
		s.whileAgentIsDown(func() {
			s.purge("forgotten")
			s.Must(os.Remove(filepath.Join(s.Dir, s.node.Name, "client", "state.db")))
		})
		kept := s.run("kept", forever)
		s.Eventually(func(t *assert.CollectT) {
			assert.ElementsMatch(t, []string{foreign, kept}, s.containers(t, "nereus.node"))
		})
	})
}

func TestSixtyRunnersAtOnce(t *testing.T) { testSixtyRunnersAtOnce(t, link.Direct) }

func testSixtyRunnersAtOnce(t *testing.T, sandbox link.Sandbox) {
	playIn(t, sandbox, cluster.Options{}, func(s scene) {
		s.Put(1, client.EnvironmentSpec{
			Image: cluster.ImageBusybox, PrewarmingPoolSize: 60, CPULimit: 20, MemoryLimit: 30, NetworkAccess: true, ExposedPorts: []int{8000},
		})
		const throttle = 8
		for ready := 0; ready < 60; {
			s.Eventually(func(t *assert.CollectT) {
				idle := len(s.Runners(t, client.Idle))
				require.Greater(t, idle, ready)
				ready = idle
			})
			unstarted := s.docker("ps", "--quiet", "--filter=status=created")
			require.LessOrEqual(t, len(unstarted), throttle*len("0123456789ab\n"), "more starts at once than the throttle allows")
		}
		require.Empty(t, s.Runners(t, client.Ended))
		addresses := map[string]bool{}
		for _, runner := range s.Runners(t, client.Idle) {
			addresses[runner.MappedPorts[0].HostAddress] = true
		}
		require.Len(t, addresses, 60)

		s.Must(s.Client.DeleteEnvironment(s.Ctx, 1))
		s.awaitNothingLeft()
	})
}

// mountSmallDisk returns a function that fills the disk, which returns one that frees it again.
func (s scene) mountSmallDisk(dir string) (fill func() (free func())) {
	s.Must(os.MkdirAll(dir, 0o700))
	s.Must(syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=32m"))
	filler := filepath.Join(dir, "filler")
	return func() func() {
		require.ErrorIs(s.T, os.WriteFile(filler, make([]byte, 32<<20), 0o600), syscall.ENOSPC)
		return func() { s.Must(os.Remove(filler)) }
	}
}

// giveOwnEngine moves a node to an engine that keeps its files in dir.
func (s scene) giveOwnEngine(node *cluster.Node, dir string) {
	host, archive := "unix://"+filepath.Join(s.Dir, "own.sock"), filepath.Join(s.Dir, "image.tar")
	engine := exec.CommandContext(s.Ctx, "dockerd", "--config-file", filepath.Join(s.Dir, "docker.json"), "--host", host,
		"--containerd", filepath.Join(s.Dir, "containerd.sock"), "--containerd-namespace=own", "--containerd-plugins-namespace=own-plugins",
		"--data-root", dir, "--exec-root", filepath.Join(s.Dir, "own-run"), "--pidfile", filepath.Join(s.Dir, "own.pid"),
		"--storage-driver=vfs",
		"--exec-opt=native.cgroupdriver=cgroupfs", "--bridge=own0", "--iptables=false")
	// With no bridge at all, it would delete the other engine's.
	s.Must(exec.Command("ip", "link", "add", "own0", "type", "bridge").Run())
	engine.Stderr = s.T.Output()
	s.Must(engine.Start())
	s.T.Cleanup(func() { _ = engine.Wait() })
	s.docker("save", "--output", archive, cluster.ImageBusybox)
	s.Eventually(func(t *assert.CollectT) {
		_, err := s.Docker("--host", host, "load", "--input", archive)
		require.NoError(t, err)
	})
	s.editConfig(node, s.DockerHost, host)
	s.Must(node.Agent.Restart(syscall.SIGTERM))
}

func TestNodeOnWhichEveryStartFails(t *testing.T) { testNodeOnWhichEveryStartFails(t, func(scene) {}) }

func testNodeOnWhichEveryStartFails(t *testing.T, afterRepair func(scene)) {
	play(t, cluster.Options{Nodes: 3}, func(s scene) {
		s.Must(s.ConfigureScheduler(func(c *nomad.SchedulerConfiguration) { c.SchedulerAlgorithm = nomad.SchedulerAlgorithmSpread }))
		dir := filepath.Join(s.Dir, "small")
		fill := s.mountSmallDisk(dir)
		s.giveOwnEngine(s.node, dir)
		free := fill()

		spec := scenes.Environment(9)
		spec.Image = cluster.ImageBusybox
		s.Put(1, spec)
		s.awaitHealth(s.node, false, "no space left on device")
		s.Rest()
		for _, runner := range s.Runners(t, client.Ended) {
			assert.Equal(t, s.node.ID, runner.NodeID)
			assert.Equal(t, verdict.StartFailed, runner.Verdict.Reason)
		}
		free()
		afterRepair(s)
	})
}
