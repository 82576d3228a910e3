package recovery_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/e2e/internal/scenes"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

func TestEndingsThroughDocker(t *testing.T) {
	playIn(t, link.Docker, cluster.Options{}, func(s scene) {
		s.then("of a task's own", func(s scene) {
			s.submit("clean", 1, shell("true"))
			s.submit("three", 1, shell("exit 3"))
			s.submit("pretender", 1, shell("exit 137"))
			s.submit("survivor", 1, shell("tail /dev/zero; true"))
			s.submit("missing", 1, map[string]any{"image": cluster.ImageBusybox, "command": "/absent"})
			s.verdict("clean", verdict.Completed)
			assert.Equal(s.T, "failed 3", s.verdict("three", verdict.Failed).String())
			assert.Equal(s.T, "failed 137", s.verdict("pretender", verdict.Failed).String())
			assert.Contains(s.T, fmt.Sprint(s.verdict("survivor", verdict.Completed).Evidence), "for lack of memory")
			assert.Contains(s.T, s.verdict("missing", verdict.StartFailed).Cause, "/absent")
		})

		s.Put(1, scenes.Environment(0))
		for name, command := range map[string][]string{"kill": {"kill"}, "rm": {"rm", "--force"}, "stop": {"stop"}} {
			s.then("by docker "+name, func(s scene) {
				container, runner := s.run(name, forever), s.Claim(1)
				conversation := s.Talk(runner)
				s.docker(append(command, container, s.containerOf(runner))...)
				s.CutOff(conversation, verdict.KilledExternally)
				assert.False(s.T, s.Ends(runner, verdict.KilledExternally).Inferred)
				s.verdict(name, verdict.KilledExternally)
			})
		}
		s.Must(s.Client.DeleteEnvironment(s.Ctx, 1))
		s.awaitNothingLeft()
	})
}

func TestEndingsFromTheHost(t *testing.T) {
	playInEach(t, cluster.Options{}, func(s scene) {
		s.Put(1, scenes.Environment(0))
		neighbour := s.Claim(1)
		s.then("by a kill", func(s scene) {
			runner := s.Claim(1)
			conversation := s.Talk(runner)
			s.Must(s.KillRunner(runner.ID))
			s.CutOff(conversation, verdict.KilledExternally)
			assert.True(s.T, s.Ends(runner, verdict.KilledExternally).Inferred)
		})
		s.then("by a kill that follows a kill for memory in the slot's earlier runner", func(s scene) {
			earlier := s.Claim(1)
			require.Equal(s.T, ownMemoryLimit, s.Exec(earlier, hog).Verdict.String())
			s.Release(earlier)
			runner := s.Claim(1)
			require.Equal(s.T, earlier.AllocationID, runner.AllocationID)
			s.Must(s.KillRunner(runner.ID))
			s.Ends(runner, verdict.KilledExternally)
		})
		s.then("by a kill just after a program's kill for memory, which proves nothing", func(s scene) {
			for range 15 {
				runner := s.Claim(1)
				require.Equal(s.T, ownMemoryLimit, s.Exec(runner, hog).Verdict.String())
				s.Must(s.KillRunner(runner.ID))
				s.Eventually(func(t *assert.CollectT) { assert.NotNil(t, s.Runner(runner.ID).Verdict) })
				assert.True(s.T, s.Runner(runner.ID).Verdict.Inferred, "%+v", *s.Runner(runner.ID).Verdict)
			}
		})
		s.then("by a request that the supervisor exit", func(s scene) {
			runner := s.Claim(1)
			pid, err := s.RunnerPID(runner.ID)
			s.Must(err)
			s.Must(syscall.Kill(pid, syscall.SIGTERM))
			assert.Contains(s.T, s.Ends(runner, verdict.Failed).Cause, "supervisor")
		})
		s.then("by inactivity", func(s scene) {
			runner := s.Claim(1)
			s.Must(s.Client.SetInactivityTimeout(s.Ctx, runner.ID, 1))
			s.awaitGone(runner)
			s.Ends(runner, verdict.Inactive)
		})
		s.Works(neighbour)
		s.Rest(neighbour)
		s.Must(s.Client.DeleteEnvironment(s.Ctx, 1))
		s.awaitNothingLeft()
	})
}

func TestTasksThatRunOutOfMemoryAtOnce(t *testing.T) { testOutOfMemoryAtOnce(t, 12) }

func testOutOfMemoryAtOnce(t *testing.T, count int) {
	play(t, cluster.Options{}, func(s scene) {
		s.submit("hogs", count, shell(hog))
		for _, v := range s.verdicts("hogs", count, verdict.OOMKilled) {
			assert.Equal(t, "oom_killed: the memory limit of 20 MB was reached", v.String())
			assert.Equal(t, verdict.FromKernel, v.Evidence[0].Source)
		}
	})
}

func TestKillsForMemoryInRunners(t *testing.T) {
	playInEach(t, cluster.Options{}, func(s scene) {
		s.Put(1, scenes.Environment(0))
		runner, neighbour := s.Claim(1), s.Claim(1)
		s.then("each program gets its own verdict", func(s scene) {
			parent := s.Exec(runner, "tail /dev/zero; true").Verdict
			assert.Equal(s.T, "exited 0", parent.String())
			assert.Contains(s.T, fmt.Sprint(parent.Evidence), "for lack of memory")

			sleeper := s.begin(runner, client.Command("echo begun; read"))
			assert.Equal(s.T, "oom_killed: the memory limit of 64 MB was reached", s.Exec(runner, hog).Verdict.String())
			s.Must(sleeper.Send(s.Ctx, []byte("\n")))
			assert.Equal(s.T, "exited 0", s.finish(sleeper).Verdict.String())
			assert.Equal(s.T, "signaled 9", s.Exec(runner, "kill -9 $$").Verdict.String())
		})
		s.then("the node runs short", func(s scene) {
			holder := s.begin(runner, client.Command(`exec python3 -c 'held = b"x" * (8 << 20); print("begun"); input()'`))
			s.limitNode(48 << 20)
			want := "oom_killed: the node ran short of memory; the limit of 64 MB was not reached"
			assert.Equal(s.T, want, s.Exec(neighbour, hog).Verdict.String())
			s.Must(holder.Close())
		})
		s.Works(runner)
		s.Works(neighbour)
	})
}

// limitNode puts a memory limit on the cgroup above all tasks.
func (s scene) limitNode(bytes int) {
	v1, _ := filepath.Glob("/sys/fs/cgroup/memory/nereus_*/memory.limit_in_bytes") // the patterns are valid
	v2, _ := filepath.Glob("/sys/fs/cgroup/nereus_*/memory.max")
	require.Len(s.T, append(v1, v2...), 1)
	s.Must(os.WriteFile(append(v1, v2...)[0], []byte(strconv.Itoa(bytes)), 0))
}
