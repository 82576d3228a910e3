//go:build cgroup2

package node

import (
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/shared/link"
	"nereus/shared/verdict"
	"nereus/shared/wire"
)

// beginStep starts a fork of the runner. The step lasts until the stream is closed.
func (s *openSlot) beginStep(limits link.Step, spec wire.Spec) *wire.Conn {
	stream, err := s.session.Open()
	require.NoError(s, err)
	limits.ID, limits.Isolation = uuid.NewString(), link.Fork
	require.NoError(s, stream.Send(link.Route{RunnerID: s.runnerID}, link.Isolate{Step: limits}, wire.Prepare{ID: limits.ID, Spec: spec}, wire.Done{}))
	_, err = wire.Expect[wire.Done](stream)
	require.NoError(s, err)
	return stream
}

func (s *openSlot) step(limits link.Step, spec wire.Spec) link.Execution {
	stream := s.beginStep(limits, spec)
	defer stream.Close()
	for {
		frame, err := stream.Receive()
		require.NoError(s, err)
		if frame.Kind != wire.KindChunk {
			record, err := wire.Decode[link.Execution](frame)
			require.NoError(s, err)
			return record
		}
	}
}

func TestKernelMeasuresAnIsolatedStep(t *testing.T) {
	s := newOpenSlot(t, link.Direct, 40)
	run := func(command string) link.Execution {
		return s.step(link.Step{ProcessLimit: 8}, wire.Spec{Command: command})
	}
	s.gets("exited 0", "touch /tmp/built")
	const ownGroup = "cd /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)"
	require.Equal(t, "exited 0", run(ownGroup+"; rm /tmp/built && [ $(cat memory.max)/$(cat memory.swap.max)/$(cat pids.max) = 50331648/0/8 ]").Verdict.String())
	require.Equal(t, "exited 0", run("grep -qx 'docker-default (enforce)' /proc/self/attr/current && [ -e /tmp/built ]").Verdict.String())
	require.Equal(t, "signaled 11", run("kill -SEGV $$").Verdict.String())

	killed := run(hog)
	require.Equal(t, "oom_killed: the memory limit of 48 MB was reached", killed.Verdict.String())
	require.Greater(t, killed.Usage.PeakMemory, int64(32<<20))
	require.Equal(t, 1, run("tail /dev/zero; true").Verdict.SurvivedOOMKills)
	require.InDelta(t, 7<<20, run("head -c 6000000 /dev/zero >/dev/shm/held; head -c 30000000 /dev/zero >/tmp/cached").Usage.PeakMemory, 4<<20)

	spinner := s.step(link.Step{}, wire.Spec{Command: "while :; do :; done & wait", CPUTimeLimit: time.Second})
	require.Equal(t, verdict.CPUExceeded, spinner.Verdict.Reason)
	require.GreaterOrEqual(t, spinner.Usage.CPU, time.Second)
	s.gets("exited 0", "grep -qx 'oom_kill 0' /sys/fs/cgroup/memory.events")
}

func TestKernelThawsARunner(t *testing.T) {
	s := newOpenSlot(t, link.Direct, 20)
	beginFrozen := func() *wire.Conn {
		stream := s.beginStep(link.Step{}, wire.Spec{Command: "sleep 1000"})
		s.eventually(func(t *assert.CollectT) {
			assert.NotEmpty(t, s.shell("cat "+s.cgroup()+"_step/program/cgroup.procs 2>/dev/null || true"))
		})
		require.Contains(t, s.shell("cat "+s.cgroup()+"/cgroup.events"), "frozen 1")
		return stream
	}
	require.NoError(t, beginFrozen().Close())
	s.gets("exited 0", "true")

	defer beginFrozen().Close()
	s.whileNoDriverRuns(func() { s.shell("echo 1 >" + s.cgroup() + "/cgroup.freeze") }) // as a driver that is killed leaves it
	s.gets("exited 0", "true")

	defer beginFrozen().Close()
	s.release()
	s.refill()
	s.gets("exited 0", "true")
}
