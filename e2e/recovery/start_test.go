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
	"nereus/shared/link"
	"nereus/shared/verdict"
)

// midStart holds a start between the creation of its container and its answer. Docker creates without containerd.
func (s scene) midStart(begin, fault func()) (container string) {
	known := s.containers(s.t, "nereus.node")
	s.must(s.Containerd.Signal(syscall.SIGSTOP))
	begin()
	s.eventually(func(t *assert.CollectT) {
		all := s.containers(t, "nereus.node")
		require.Len(t, all, len(known)+1)
		container = all[0] // the newest
	})
	fault()
	s.must(s.Containerd.Signal(syscall.SIGCONT))
	return container
}

func TestStartIsCutOff(t *testing.T) {
	play(t, cluster.Options{}, func(s scene) {
		s.put(environment(1))
		s.rest()
		s.then("by the driver's death", func(s scene) {
			first := s.midStart(func() { s.put(environment(2)) }, s.killDriver)
			s.rest()
			assert.Contains(s.t, s.containers(s.t, "nereus.node"), first, "it was not adopted")
			assert.Empty(s.t, s.runners(s.t, client.Ended))
		})
		s.then("by the agent's death", func(s scene) {
			first := s.midStart(func() { s.put(environment(3)) }, func() { s.must(s.node.Agent.Stop(syscall.SIGKILL)) })
			s.eventually(func(t *assert.CollectT) {
				assert.Equal(t, "true", s.docker("inspect", "--format", "{{.State.Running}}", first))
			})
			assert.Len(s.t, s.runners(s.t, client.Idle), 2, "a runner that Nomad does not know was offered")
			s.must(s.node.Agent.Start())
			s.rest()
			assert.NotContains(s.t, s.containers(s.t, "nereus.node"), first)
		})
		s.then("of a plain task, which runs once", func(s scene) {
			s.midStart(func() { s.submit("once", 1, shell("mkdir /ran && exit 3")) }, s.killDriver)
			assert.Equal(s.t, "failed 3", s.verdict("once", verdict.Failed).String())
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
			s.must(os.Remove(filepath.Join(s.Dir, s.node.Name, "client", "state.db")))
		})
		kept := s.run("kept", forever)
		s.eventually(func(t *assert.CollectT) {
			assert.ElementsMatch(t, []string{foreign, kept}, s.containers(t, "nereus.node"))
		})
	})
}

func TestSixtyRunnersAtOnce(t *testing.T) {
	play(t, cluster.Options{}, func(s scene) {
		s.put(client.EnvironmentSpec{
			Image: cluster.ImageBusybox, PrewarmingPoolSize: 60, CPULimit: 20, MemoryLimit: 30, NetworkAccess: true, ExposedPorts: []int{8000},
		})
		const throttle = 8
		for ready := 0; ready < 60; {
			s.eventually(func(t *assert.CollectT) {
				idle := len(s.runners(t, client.Idle))
				require.Greater(t, idle, ready)
				ready = idle
			})
			unstarted := s.docker("ps", "--quiet", "--filter=status=created")
			require.LessOrEqual(t, len(unstarted), throttle*len("0123456789ab\n"), "more starts at once than the throttle allows")
		}
		require.Empty(t, s.runners(t, client.Ended))
		addresses := map[string]bool{}
		for _, runner := range s.runners(t, client.Idle) {
			addresses[runner.MappedPorts[0].HostAddress] = true
		}
		require.Len(t, addresses, 60)

		s.must(s.api.DeleteEnvironment(s.ctx, 1))
		s.awaitNothingLeft()
	})
}

// awaitNothingLeft waits until no task has a container, a cgroup or a socket.
func (s scene) awaitNothingLeft() {
	s.t.Helper()
	s.eventually(func(t *assert.CollectT) {
		assert.Empty(t, s.containers(t, "nereus.node"))
		const task = "/*_*_*_*_*"
		for _, pattern := range []string{"/sys/fs/cgroup/*/nereus_*" + task, "/sys/fs/cgroup/nereus_*" + task, s.node.DriverDir + "/runners/*"} {
			left, err := filepath.Glob(pattern)
			require.NoError(t, err)
			assert.Empty(t, left)
		}
	})
}

// mountSmallDisk returns a function that fills the disk, which returns one that frees it again.
func (s scene) mountSmallDisk(dir string) (fill func() (free func())) {
	s.must(os.MkdirAll(dir, 0o700))
	s.must(syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=32m"))
	filler := filepath.Join(dir, "filler")
	return func() func() {
		require.ErrorIs(s.t, os.WriteFile(filler, make([]byte, 32<<20), 0o600), syscall.ENOSPC)
		return func() { s.must(os.Remove(filler)) }
	}
}

// giveOwnEngine moves a node to an engine that keeps its files in dir.
func (s scene) giveOwnEngine(node *cluster.Node, dir string) {
	host, archive := "unix://"+filepath.Join(s.Dir, "own.sock"), filepath.Join(s.Dir, "image.tar")
	engine := exec.CommandContext(s.ctx, "dockerd", "--config-file", filepath.Join(s.Dir, "docker.json"), "--host", host,
		"--containerd", filepath.Join(s.Dir, "containerd.sock"), "--containerd-namespace=own", "--containerd-plugins-namespace=own-plugins",
		"--data-root", dir, "--exec-root", filepath.Join(s.Dir, "own-run"), "--pidfile", filepath.Join(s.Dir, "own.pid"),
		"--storage-driver=vfs",
		"--exec-opt=native.cgroupdriver=cgroupfs", "--bridge=own0", "--iptables=false")
	// With no bridge at all, it would delete the other engine's.
	s.must(exec.Command("ip", "link", "add", "own0", "type", "bridge").Run())
	engine.Stderr = s.t.Output()
	s.must(engine.Start())
	s.t.Cleanup(func() { _ = engine.Wait() })
	s.docker("save", "--output", archive, cluster.ImageBusybox)
	s.eventually(func(t *assert.CollectT) {
		_, err := s.Docker("--host", host, "load", "--input", archive)
		require.NoError(t, err)
	})
	s.editConfig(node, s.DockerHost, host)
	s.must(node.Agent.Restart(syscall.SIGTERM))
}

func TestNodeOnWhichEveryStartFails(t *testing.T) { testNodeOnWhichEveryStartFails(t, func(scene) {}) }

func testNodeOnWhichEveryStartFails(t *testing.T, afterRepair func(scene)) {
	play(t, cluster.Options{Nodes: 3}, func(s scene) {
		s.must(s.ConfigureScheduler(func(c *nomad.SchedulerConfiguration) { c.SchedulerAlgorithm = nomad.SchedulerAlgorithmSpread }))
		dir := filepath.Join(s.Dir, "small")
		fill := s.mountSmallDisk(dir)
		s.giveOwnEngine(s.node, dir)
		free := fill()

		spec := environment(9)
		spec.Image = cluster.ImageBusybox
		s.put(spec)
		s.awaitHealth(s.node, false, "no space left on device")
		s.rest()
		for _, runner := range s.runners(t, client.Ended) {
			assert.Equal(t, s.node.ID, runner.NodeID)
			assert.Equal(t, verdict.StartFailed, runner.Verdict.Reason)
		}
		free()
		afterRepair(s)
	})
}
