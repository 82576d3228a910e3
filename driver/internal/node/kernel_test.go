//go:build cgroup2

// These tests run as root in the virtual machine of `make test-cgroup2`, whose engine they restart.

package node

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/driver/internal/allocdir"
	"nereus/driver/internal/cgroup"
	"nereus/driver/internal/config"
	"nereus/driver/internal/slot"
	"nereus/driver/internal/spec"
	"nereus/shared/link"
)

const (
	hog      = "exec tail /dev/zero"
	forever  = "trap 'exit 0' TERM; sleep 1000 & wait"
	ownLimit = "oom_killed: the memory limit of 64 MB was reached"
	// memoryMB is above the 38 MB that a dying process frees in one batch. Below that, the kernel may find the cgroup still
	// full after its victim has gone, and kill a second process.
	memoryMB = 64
)

type machine struct {
	*testing.T
	*Manager
	config config.Plugin
	tree   string // a pattern for the driver's cgroup
}

func newMachine(t *testing.T, options ...func(*config.Plugin)) *machine {
	m := &machine{T: t, config: config.DefaultPlugin()}
	m.config.DataDir, m.config.Runners.OCIRuntime = t.TempDir(), os.Getenv("NEREUS_TEST_OCI_RUNTIME")
	m.config.EngineTimeout = 10 * time.Minute // the machine is emulated
	for _, option := range options {
		option(&m.config)
	}
	m.startDriver()
	health := <-m.Health(t.Context())
	require.Equal(t, "v2", health.Cgroups)
	m.tree = filepath.Join(cgroup.Mount, "nereus_"+health.DriverID[:8]+"*")
	t.Cleanup(func() {
		m.awaitNothingLeft()
		m.Close()
		// Close gives this only a second, which is too little here.
		require.NoError(t, m.node.docker.RemoveCgroup(context.Background()))
		require.NoError(t, m.node.direct.RemoveCgroup(context.Background()))
		require.Empty(t, m.shell("grep "+m.config.DataDir+" /proc/mounts || true"))
		trees, _ := filepath.Glob(m.tree)
		require.Empty(t, trees, "cgroups were left behind")
		units, _ := filepath.Glob("/run/systemd/system/nereus_" + health.DriverID[:8] + "*")
		require.Empty(t, units, "slices were left behind")
	})
	return m
}

// eventually is patient, since the machine is emulated.
func (m *machine) eventually(check func(*assert.CollectT)) {
	m.Helper()
	require.EventuallyWithT(m.T, check, 5*time.Minute, 500*time.Millisecond)
}

// awaitNothingLeft waits until no task or slot has a container, process, loop device, mount or folder.
func (m *machine) awaitNothingLeft() {
	if m.Failed() {
		return
	}
	script := fmt.Sprintf(`cd %[1]s; docker ps --all --quiet; grep -lx supervisor /proc/[0-9]*/comm; losetup --noheadings --list | grep -v own-disk
		grep %[1]s/rootfs /proc/mounts; ls -d runners/* direct/sandboxes/* direct/state/* rootfs/*/*`, m.config.DataDir)
	m.eventually(func(t *assert.CollectT) { assert.Empty(t, m.shell("{ "+script+"; } 2>/dev/null || true")) })
}

func (m *machine) startDriver() {
	m.Manager = NewManager(m.config, hclog.New(&hclog.LoggerOptions{Level: hclog.Warn}))
}

func (m *machine) shell(command string) string {
	output, err := exec.Command("sh", "-c", command).CombinedOutput()
	require.NoError(m, err, string(output))
	return strings.TrimSpace(string(output))
}

func (m *machine) launch(task config.Task) (spec.Task, slot.Handle) {
	id := uuid.NewString()
	task.Image = "busybox:local"
	request := spec.Task{
		ID: id, AllocID: id, Name: "main", AllocDir: allocdir.Dir(m.TempDir()), Config: task, Resources: spec.Resources{MemoryMB: memoryMB, CPUShares: 2000},
	}
	request.Env = map[string]string{link.RefillVariable: "true"} // a plain task ignores it
	m.shell(fmt.Sprintf("cd %s && mkdir -p alloc main/local main/secrets", request.AllocDir))
	handle, err := m.Start(m.Context(), request)
	require.NoError(m, err)
	return request, handle
}

func (m *machine) run(script string) (spec.Task, slot.Handle) {
	return m.launch(config.Task{Command: "sh", Args: []string{"-c", script}, NetworkMode: "none"})
}

func (m *machine) container(task spec.Task) string {
	return m.node.slots.Find(task.ID).Status().ContainerID
}

// verdict waits for a task's end, and destroys it.
func (m *machine) verdict(task spec.Task) string {
	_, err := m.Wait(m.Context(), task.ID)
	require.NoError(m, err)
	defer func() { require.NoError(m, m.Destroy(task.ID, true)) }()
	return m.node.slots.Find(task.ID).Task().Entry().Task().Verdict.String()
}

func TestKernelTellsKillsFromExits(t *testing.T) {
	m := newMachine(t)
	const outlived = "completed: earlier, the kernel killed 1 process of the task, because the memory limit of 64 MB was reached"
	for script, want := range map[string]string{hog: ownLimit, "exit 137": "failed 137", "tail /dev/zero; true": outlived} {
		task, _ := m.run(script)
		require.Equal(t, want, m.verdict(task), script)
	}
}

func TestKernelCountsWhileNoDriverRuns(t *testing.T) {
	m := newMachine(t)
	task, handle := m.run("until [ -e /cue ]; do sleep 1; done; " + hog)
	container := m.container(task)
	m.Close()
	m.shell(fmt.Sprintf("docker cp /etc/passwd %s:/cue && docker wait %[1]s", container))
	m.startDriver()
	require.NoError(t, m.Recover(task, handle))
	require.Equal(t, ownLimit, m.verdict(task))
}

func TestKernelShowsThatTheNodeRanShort(t *testing.T) {
	m := newMachine(t)
	task, _ := m.run("until [ -e /cue ]; do sleep 1; done; " + hog)
	require.Equal(t, "77", m.shell("cat "+m.tree+"/*/cpu.weight"), "the parent must carry the task's 2000 shares")
	m.shell("echo 16M | tee " + m.tree + "/memory.max && docker cp /etc/passwd " + m.container(task) + ":/cue")
	require.Equal(t, "oom_killed: the node ran short of memory; the limit of 64 MB was not reached", m.verdict(task))
}

func TestKernelEngineUnderSystemd(t *testing.T) {
	m := newMachine(t)
	for _, tc := range [][2]string{{"systemctl restart docker # ", "engine_restarted"}, {"docker stop ", "killed_externally"}} {
		task, _ := m.run(forever)
		m.shell(tc[0] + m.container(task))
		require.Equal(t, tc[1], m.verdict(task))
	}
}
