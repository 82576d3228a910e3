//go:build cgroup2

package node

import (
	"context"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/driver/internal/config"
	"nereus/driver/internal/slot"
	"nereus/driver/internal/spec"
	"nereus/shared/link"
	"nereus/shared/verdict"
	"nereus/shared/wire"
)

// openSlot is a machine with one open slot. The test plays the parts of Nomad and of the coordinator.
type openSlot struct {
	*machine
	listener net.Listener
	session  *link.Session
	request  spec.Task
	handle   slot.Handle
	waiting  sync.WaitGroup
	runnerID string // of the latest runner, which is claimed
}

func newOpenSlot(t *testing.T, sandbox link.Sandbox, diskLimitMB int64) *openSlot {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	s := &openSlot{listener: listener, machine: newMachine(t, func(plugin *config.Plugin) {
		plugin.Coordinator, plugin.Runners.Sandbox = &config.Coordinator{Address: listener.Addr().String(), Secret: "secret"}, string(sandbox)
	})}
	s.admitDriver()
	s.request, s.handle = s.launch(config.Task{Runner: &config.Runner{Environment: 1, DiskLimitMB: diskLimitMB}})
	t.Cleanup(func() {
		require.NoError(t, s.Stop(context.Background(), s.request.ID, 0, ""))
		s.waiting.Wait()
		require.NoError(t, s.Destroy(s.request.ID, false))
	})
	s.waitAsNomad()
	s.claim()
	require.Equal(t, sandbox, s.latest().Sandbox, s.node.describe().SandboxCause)
	return s
}

func (s *openSlot) admitDriver() {
	conn, err := s.listener.Accept()
	require.NoError(s, err)
	s.session, _, err = link.AdmitDriver(conn, "secret", func(link.Peer) link.Welcome { return link.Welcome{Coordinator: "test", Grace: time.Hour} })
	require.NoError(s, err)
}

func (s *openSlot) waitAsNomad() {
	manager := s.Manager
	s.waiting.Go(func() { _, _ = manager.Wait(context.Background(), s.request.ID) }) // it fails when the driver closes
}

func (s *openSlot) whileNoDriverRuns(do func()) {
	s.Close()
	do()
	s.startDriver()
	require.NoError(s, s.Recover(s.request, s.handle))
	s.waitAsNomad()
	s.admitDriver()
}

func (s *openSlot) ask(until wire.Kind, messages ...wire.Message) wire.Frame {
	stream, err := s.session.Open()
	require.NoError(s, err)
	defer stream.Close()
	require.NoError(s, stream.Send(messages...))
	for {
		frame, err := stream.Receive()
		require.NoError(s, err)
		require.NotEqual(s, wire.KindFailure, frame.Kind, string(frame.Payload))
		if frame.Kind == until {
			return frame
		}
	}
}

func (s *openSlot) latest() link.Task {
	return s.node.slots.Find(s.request.ID).Task().Entry().Task().Task
}

func (s *openSlot) claim() {
	s.eventually(func(t *assert.CollectT) { assert.NotEqual(t, link.Starting, s.latest().State) })
	require.Equal(s, link.Idle, s.latest().State, "%+v", s.latest().Verdict)
	s.runnerID = s.latest().ID
	s.ask(link.KindTask, link.Claim{RunnerID: s.runnerID, Lease: link.Lease{ClaimID: "claim"}})
	s.ask(link.KindTask, link.Amend{RunnerID: s.runnerID})
}

func (s *openSlot) release() {
	s.ask(link.KindTask, link.End{RunnerID: s.runnerID, Verdict: verdict.New(verdict.Released, verdict.FromCoordinator, time.Now(), "released")})
}

func (s *openSlot) refill() {
	earlier := s.runnerID
	s.ask(link.KindTask, link.Fill{AllocID: s.request.AllocID})
	s.claim()
	require.NotEqual(s, earlier, s.runnerID)
}

func (s *openSlot) awaitEnd() verdict.Verdict {
	s.eventually(func(t *assert.CollectT) { assert.Equal(t, link.Ended, s.latest().State) })
	return *s.latest().Verdict
}

func (s *openSlot) exec(command string) verdict.Verdict {
	prepare := wire.Prepare{ID: uuid.NewString(), Spec: wire.Spec{Command: command}}
	attach := wire.Attach{ID: prepare.ID, Session: wire.Session{Coordinator: "test", ID: "session"}, Prepare: &prepare}
	record, err := wire.Decode[link.Execution](s.ask(link.KindExecution, link.Route{RunnerID: s.runnerID}, attach))
	require.NoError(s, err)
	return *record.Verdict
}

func (s *openSlot) gets(want, command string) {
	s.Helper()
	require.Equal(s, want, s.exec(command).String(), command)
}

// cgroup returns the folder of a direct runner's cgroup.
func (s *openSlot) cgroup() string {
	found, _ := filepath.Glob(s.tree + "/direct_" + strings.ReplaceAll(s.runnerID, "-", "_")) // the pattern is valid
	require.Len(s, found, 1)
	return found[0]
}

func TestKernelJudgesPrograms(t *testing.T) {
	for _, sandbox := range []link.Sandbox{link.Direct, link.Docker} {
		t.Run(string(sandbox), func(t *testing.T) {
			s := newOpenSlot(t, sandbox, 0)
			s.gets(ownLimit, hog)
			s.gets("signaled 9", "kill -9 $$")
			s.gets("exited 0", "tail /dev/zero; true")
			s.gets(ownLimit, hog)
			s.gets("exited 0", "grep -qx 'docker-default (enforce)' /proc/self/attr/current")
			s.gets("exited 0", "cd /sys/fs/cgroup; [ $(cat memory.max)/$(cat pids.max) = 67108864/256 ] && ! echo max >memory.max")

			s.gets("exited 0", "touch /tmp/mine /dev/shm/mine")
			s.release()
			s.refill()
			s.gets("exited 0", "[ ! -e /tmp/mine -a ! -e /dev/shm/mine ] && grep -qx 'oom_kill 0' /sys/fs/cgroup/memory.events")
			s.gets("exited 137", "exit 137")
			s.gets(ownLimit, hog)

			require.NoError(t, s.Stop(t.Context(), s.request.ID, 0, ""))
			require.Equal(t, "stopped", s.awaitEnd().String())
		})
	}
}

func TestKernelKeepsTheDiskLimit(t *testing.T) {
	s := newOpenSlot(t, link.Direct, 20)
	refused := s.exec("fallocate -l 4G /tmp/big || { rm /tmp/big; exit 3; }")
	require.Equal(t, "exited 3", refused.String())
	require.Contains(t, fmt.Sprint(refused.Evidence), "disk limit")

	s.release()
	s.refill()
	writer := s.exec("exec 3>/tmp/hidden; rm /tmp/hidden; while :; do head -c 1000000 /dev/zero >&3; done 2>/dev/null")
	require.Equal(t, verdict.Cancelled, writer.Reason, writer)
	require.Contains(t, writer.Cause, "disk limit of 20 MB")

	s.release()
	s.refill()
	s.gets("exited 0", "dd if=/dev/zero of=/tmp/fits bs=1M count=18")
}

// The loop device writes a runner's dirty pages back, and must neither stall on its memory limit nor get it killed.
func TestKernelLetsARunnerWriteTenTimesItsMemory(t *testing.T) {
	s := newOpenSlot(t, link.Direct, 700)
	s.gets("exited 0", "dd if=/dev/zero of=/tmp/big bs=1M count=640 && [ $(dd if=/tmp/big bs=1M | wc -c) = 671088640 ]")
	s.gets("exited 0", "grep -qx 'oom_kill 0' /sys/fs/cgroup/memory.events")
	s.release()
	s.refill()
	s.gets("exited 0", "[ $(cat /sys/fs/cgroup/memory.current) -lt 16000000 ]")
}

func TestKernelDirectRunnersOutliveDriverAndEngine(t *testing.T) {
	s := newOpenSlot(t, link.Direct, 20)
	s.gets("exited 0", "touch /tmp/mine")
	s.gets(ownLimit, hog)
	s.whileNoDriverRuns(func() { s.shell("systemctl restart docker") })
	s.gets("exited 137", "[ -e /tmp/mine ] && ls /bin /etc && exit 137")
	s.gets(ownLimit, hog)

	s.release()
	s.whileNoDriverRuns(func() {})
	s.refill()
	s.gets("exited 0", "[ ! -e /tmp/mine ]")

	s.whileNoDriverRuns(func() { s.shell("echo 1 >" + s.cgroup() + "/cgroup.kill") })
	require.Equal(t, verdict.KilledExternally, s.awaitEnd().Reason)
	s.refill()
	s.gets("exited 0", "true")
}

func TestKernelEndsARunnerWhoseHolderIsRemoved(t *testing.T) {
	s := newOpenSlot(t, link.Direct, 20)
	s.shell("docker rm --force $(docker ps --quiet --filter label=nereus.image-on)")
	ending := s.awaitEnd()
	require.Equal(t, verdict.KilledExternally, ending.Reason)
	require.Contains(t, ending.Cause, "held its image's files was removed")
	s.refill()
	s.gets("exited 0", "ls / /etc")
}

// Systemd does not know of a direct runner's cgroup, and sets the controllers of the root as its own units need them.
func TestKernelLimitsOutlastSystemdsChanges(t *testing.T) {
	s := newOpenSlot(t, link.Direct, 0)
	limits := func() string {
		return s.shell("cd " + s.cgroup() + " && grep . memory.max memory.swap.max pids.max cpu.weight")
	}
	want := "memory.max:67108864\nmemory.swap.max:0\npids.max:256\ncpu.weight:77"
	require.Equal(t, want, limits())
	s.shell(`set -e; systemctl daemon-reload; for weight in 50 ""; do systemctl set-property --runtime docker CPUWeight=$weight; done
		systemctl restart docker; systemctl daemon-reexec`)
	require.Equal(t, want, limits())
	s.release()
	s.refill()
	require.Equal(t, want, limits())
	s.gets(ownLimit, hog)
}

func TestKernelShowsThatTheNodeRanShortInADirectRunner(t *testing.T) {
	s := newOpenSlot(t, link.Direct, 0)
	s.shell(fmt.Sprintf("echo 52M >%s/memory.max", filepath.Dir(s.cgroup())))
	s.gets("oom_killed: the node ran short of memory; the limit of 64 MB was not reached", hog)
}
