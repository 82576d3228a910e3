package recovery_test

import (
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/e2e/cluster"
	"nereus/e2e/internal/census"
	"nereus/e2e/internal/install"
	"nereus/e2e/internal/scenes"
	"nereus/shared/link"
)

// leak makes a leftover beside a living runner and a vacant slot, and returns what takes it away.
type leak struct {
	name string
	want []census.Kind
	make func(scene) (undo func() error)
}

var leaks = []leak{
	{"a sandbox's process", []census.Kind{census.Cgroups, census.Processes}, func(s scene) func() error {
		group := s.only(memoryCgroups()+"/nereus_*") + "/direct_1_ended"
		removeGroup := s.leakFolder(group)
		pid, end := s.leakProcess("sleep")
		s.Must(os.WriteFile(group+"/cgroup.procs", []byte(strconv.Itoa(pid)), 0))
		return func() error { s.Must(end()); return removeGroup() }
	}},
	{"a runtime's process", []census.Kind{census.Processes}, func(s scene) func() error {
		_, end := s.leakProcess("crun")
		return end
	}},
	{"a cgroup", []census.Kind{census.Cgroups}, func(s scene) func() error {
		trees, _ := filepath.Glob("/sys/fs/cgroup/pids/nereus_*") // on v1, a hierarchy in which the driver looks for none
		return s.leakFolder(append(trees, s.only(memoryCgroups()+"/nereus_*"))[0] + "/direct_1_ended")
	}},
	{"a socket's folder", []census.Kind{census.Folders}, leakInDataDir("runners")},
	{"a bundle", []census.Kind{census.Folders}, leakInDataDir("direct/sandboxes")},
	{"a runtime's state", []census.Kind{census.Folders}, leakInDataDir("direct/state")},
	{"a layer", []census.Kind{census.Folders}, leakInDataDir("rootfs/slots/*/disk")},
	{"a slot's folder", []census.Kind{census.Folders}, leakInDataDir("rootfs/slots")},
	{"an image's folder", []census.Kind{census.Folders}, leakInDataDir("rootfs/images")},
	{"a mount", []census.Kind{census.Mounts}, func(s scene) func() error {
		root := s.only(s.node.DriverDir + "/rootfs/images/*/root")
		s.Must(syscall.Mount(root, root, "", syscall.MS_BIND, ""))
		return func() error { return syscall.Unmount(root, 0) }
	}},
	{"a loop device", []census.Kind{census.LoopDevices}, func(s scene) func() error {
		// Mounted elsewhere, so that it goes with the test's namespace however that ends.
		file, dir := filepath.Join(s.node.DriverDir, "deleted.ext4"), s.T.TempDir()
		s.Must(install.Run("mke2fs", "-q", file, "1M"))
		s.Must(install.Run("mount", "-o", "loop", file, dir))
		s.Must(os.Remove(file))
		return func() error { return syscall.Unmount(dir, 0) }
	}},
	{"a container", []census.Kind{census.Containers}, leakContainer("nereus.task=1-ended")},
	{"a network's holder", []census.Kind{census.Containers}, leakContainer("nereus.runner-network-of=1-ended")},
	{"an image's holder", []census.Kind{census.Holders}, leakContainer("nereus.image-on=a-driver")},
}

func TestCensusSeesEachKindOfLeak(t *testing.T) {
	options := cluster.Options{ServerHCL: `server { heartbeat_grace = "5m" }`, CoordinatorEnv: []string{"NEREUS_POOL_SHRINK_AFTER=1h", "NEREUS_NODE_GRACE=1h"}}
	playIn(t, link.Direct, options, func(s scene) {
		s.Put(1, scenes.Environment(0))
		runner, earlier := s.Claim(1), s.Claim(1)
		s.Release(earlier)
		s.Rest(runner)
		s.Must(s.node.Agent.Stop(syscall.SIGTERM)) // or the driver's sweep would race with the census
		for _, leak := range leaks {
			s.then(leak.name, func(s scene) {
				s.Eventually(func(t *assert.CollectT) {
					found, err := census.TakeOnNodes(s.Cluster, runner)
					require.NoError(t, err)
					require.Empty(t, found)
				})
				undo := leak.make(s)
				found, err := census.TakeOnNodes(s.Cluster, runner)
				s.Must(err)
				assert.Equal(s.T, leak.want, slices.Sorted(maps.Keys(found)), found)
				s.Must(undo())
			})
		}

		// All that a real runner and its slot have counts, once they should be gone.
		found, err := census.TakeOfEmptyNodes(s.Cluster)
		s.Must(err)
		assert.Equal(t, []census.Kind{census.Cgroups, census.Folders, census.Holders, census.LoopDevices, census.Mounts, census.Processes},
			slices.Sorted(maps.Keys(found)), found)
	})
}

func (s scene) only(pattern string) string {
	s.T.Helper()
	found, err := filepath.Glob(pattern)
	s.Must(err)
	require.Len(s.T, found, 1, pattern)
	return found[0]
}

func (s scene) leakFolder(dir string) (undo func() error) {
	s.Must(os.Mkdir(dir, 0o700))
	return func() error { return os.Remove(dir) }
}

func leakInDataDir(parent string) func(scene) func() error {
	return func(s scene) func() error {
		dirs, _ := filepath.Glob(filepath.Join(s.node.DriverDir, parent)) // the patterns are valid
		require.NotEmpty(s.T, dirs)
		return s.leakFolder(filepath.Join(dirs[0], "ended"))
	}
}

// leakProcess starts a process that sleeps under a name.
func (s scene) leakProcess(name string) (pid int, undo func() error) {
	sleep, err := exec.LookPath("sleep")
	s.Must(err)
	program := filepath.Join(s.T.TempDir(), name)
	s.Must(os.Symlink(sleep, program))
	process := &exec.Cmd{Path: program, Args: []string{"sleep", "1000"}}
	s.Must(process.Start())
	return process.Process.Pid, func() error {
		defer process.Wait() //nolint:errcheck // it was killed
		return process.Process.Kill()
	}
}

func leakContainer(label string) func(scene) func() error {
	return func(s scene) func() error {
		id := s.docker("create", "--label", label, cluster.ImageBusybox)
		return func() error { _, err := s.Docker("rm", id); return err }
	}
}
