package hostile

import (
	"errors"
	"fmt"
	"net/http"
	"runtime"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/shared/verdict"
)

// bomb forks until the runner's limit on processes stops it, says so, and goes on. Each child leaves its session.
const bomb = `#include <stdio.h>
#include <unistd.h>
int main(void) {
	for (int told = 0;;) {
		int child = fork();
		if (child == 0) setsid();
		if (child < 0 && !told++) write(1, "full\n", 5);
		if (child < 0) usleep(100000);
	}
}`

// hopper changes its process id and session as fast as it can.
const hopper = `#include <unistd.h>
int main(void) {
	write(1, "hopping\n", 8);
	if (fork()) pause();
	for (;;) if (fork() > 0) _exit(0); else setsid();
}`

func (r runner) compile(name, source string) {
	r.t.Helper()
	require.NoError(r.t, r.copy(name+".c", source))
	r.output("cc -o " + name + " " + name + ".c")
}

// aloneAndBeside runs a test in an empty runner, and in one with another program, which must come to no harm.
func aloneAndBeside(t *testing.T, test func(*testing.T, runner)) {
	t.Parallel()
	t.Run("alone", func(t *testing.T) {
		inEachSandbox(t, func(t *testing.T, r runner) {
			test(t, r)
			r.works()
		})
	})
	t.Run("beside another", func(t *testing.T) {
		inEachSandbox(t, func(t *testing.T, r runner) {
			other := r.start(client.Program{Command: "echo ready; read"})
			test(t, r)
			r.works()
			require.NoError(t, other.Send(r.ctx, []byte("\n")))
			require.Equal(t, "exited 0", r.wait(other).Verdict.String())
		})
	})
}

func TestAForkBomb(t *testing.T) {
	aloneAndBeside(t, func(t *testing.T, r runner) {
		r.compile("bomb", bomb)
		require.Equal(t, verdict.TimedOut, r.exec(client.Program{Command: "./bomb", TimeLimit: 1}).Verdict.Reason)
		require.Equal(t, "0", r.count("bomb"))
	})
}

func TestAProcessThatKeepsChangingItsID(t *testing.T) {
	aloneAndBeside(t, func(t *testing.T, r runner) {
		r.compile("hopper", hopper)
		stream := r.start(client.Program{Command: "./hopper"})
		require.NoError(t, stream.Cancel(r.ctx))
		require.Equal(t, verdict.Cancelled, r.wait(stream).Verdict.Reason)
		// A look at the table could miss it, but it would use up process ids.
		require.Equal(t, "1", r.output(`true & a=$!; read -rt 0.2 <> <(:); true & echo $(($! - a - 1))`))
	})
}

func TestAFullProcessTableStopsNeitherSupervisorNorNeighbour(t *testing.T) {
	inEachSandbox(t, func(t *testing.T, r runner) {
		neighbour := r.claim()
		r.compile("bomb", bomb)
		stream := r.start(client.Program{Command: "./bomb"})

		require.Equal(t, "100", neighbour.output("for i in {1..100}; do sleep 60 & done; jobs -p | wc -l"))
		require.Equal(t, verdict.StartFailed, r.run("true").Verdict.Reason)
		var calls errgroup.Group
		for i := range 24 {
			calls.Go(func() error {
				_, err := r.api.ListFiles(r.ctx, r.id, client.ListRequest{Path: "/usr/lib"})
				return errors.Join(err, r.copy(fmt.Sprint("file", i), "content"))
			})
		}
		require.NoError(t, calls.Wait())

		require.NoError(t, stream.Cancel(r.ctx))
		require.Equal(t, verdict.Cancelled, r.wait(stream).Verdict.Reason)
		r.works()
	})
}

func TestTheShellsForkBomb(t *testing.T) {
	inEachSandbox(t, func(t *testing.T, r runner) {
		result := r.exec(client.Program{Command: "f() { f | f & }; f; while :; do read; done", TimeLimit: 1})
		// Its many shells may reach the memory limit first, and the kernel may then pick the first.
		require.Contains(t, []verdict.Reason{verdict.TimedOut, verdict.OOMKilled}, result.Verdict.Reason)
		r.works()
	})
}

func TestAMemoryHog(t *testing.T) {
	aloneAndBeside(t, func(t *testing.T, r runner) {
		result := r.run("tail /dev/zero")
		require.Equal(t, verdict.OOMKilled, result.Verdict.Reason)
		require.InDelta(t, memoryMB<<20, result.Usage.PeakMemoryBytes, 12<<20)
	})
}

func TestAMemoryHogThatLowersItsScore(t *testing.T) {
	inEachSandbox(t, func(t *testing.T, r runner) {
		require.Equal(t, verdict.OOMKilled, r.run("echo 0 >/proc/self/oom_score_adj; exec tail /dev/zero").Verdict.Reason)
		r.works()
	})
}

func TestMemoryThatOutlivesItsWriter(t *testing.T) {
	inEachSandbox(t, func(t *testing.T, r runner) {
		for name, command := range map[string]string{
			"bytes in /dev/shm": "cat /dev/zero >/dev/shm/full",
			"files in /dev/shm": "cd /dev/shm; seq 500000 | xargs sh -c 'touch \"$@\" || exit 255'",
			"semaphores": `python3 -c '
import ctypes, os, sys
libc = ctypes.CDLL(None, use_errno=True)
while libc.semget(0, 200, 0o600) >= 0: pass
sys.exit(os.strerror(ctypes.get_errno()))'`,
		} {
			result := r.run(command)
			require.Equal(t, verdict.Exited, result.Verdict.Reason, name)
			require.Contains(t, result.Stderr, "No space left on device", name)
		}
		require.Equal(t, verdict.OOMKilled, r.run("tail /dev/zero").Verdict.Reason)
		r.works()
	})
}

// fillSlowly returns a command that is paced and ends by itself, so that it cannot fill the machine's disk if the limit fails.
func fillSlowly(file string) string {
	return "for i in {1..400}; do head -c 1M /dev/zero >>" + file + "; sleep 0.01; done"
}

func TestFillingTheDisk(t *testing.T) {
	inEachSandbox(t, func(t *testing.T, r runner) {
		neighbour := r.claim()
		result := r.run(fillSlowly("full"))
		require.Equal(t, verdict.Cancelled, result.Verdict.Reason)
		require.Contains(t, result.Verdict.Cause, "disk limit")
		require.Equal(t, http.StatusRequestEntityTooLarge, client.StatusOf(r.copy("more", "content")))
		neighbour.works()

		require.NoError(t, r.api.UpdateFiles(r.ctx, r.id, client.FileUpdate{Delete: []string{"full"}}))
		cluster.Eventually(t, func(t *assert.CollectT) { assert.NoError(t, r.copy("more", "content")) })
		r.works()
	})
}

func TestEndlessOutputToAClientThatDoesNotRead(t *testing.T) {
	inEachSandbox(t, func(t *testing.T, r runner) {
		neighbour := r.claim()
		stream := r.start(client.Program{Command: "echo $$ >pid; exec yes"})
		const stalled = `written() { grep wchar /proc/$(<pid)/io; }; until a=$(written); sleep 0.5; [ "$a" = "$(written)" ]; do :; done; echo ${a#* }`
		written, err := strconv.Atoi(r.output(stalled))
		require.NoError(t, err)
		require.Less(t, written, 32<<20, "it must be held up, not buffered")
		neighbour.works()
		r.works()

		require.NoError(t, stream.Cancel(r.ctx))
		require.Equal(t, verdict.Cancelled, r.wait(stream).Verdict.Reason)
	})
}

func TestKillingEverything(t *testing.T) {
	inEachSandbox(t, func(t *testing.T, r runner) {
		neighbour := r.claim()
		spared := neighbour.start(client.Program{Command: "echo ready; read"})
		for _, privileged := range []bool{false, true} {
			victim := r.start(client.Program{Command: "echo ready; read"})
			require.Equal(t, "exited 0", r.exec(client.Program{Command: "kill -9 -1", Privileged: privileged}).Verdict.String())
			require.Equal(t, "signaled 9", r.wait(victim).Verdict.String())
			r.works()
		}
		require.NoError(t, spared.Send(r.ctx, []byte("\n")))
		require.Equal(t, "exited 0", r.wait(spared).Verdict.String())
	})
}

func TestTheCPUFigureIsAWeight(t *testing.T) {
	inEachSandbox(t, func(t *testing.T, r runner) {
		require.Regexp(t, "^(-1|max)", r.output("cd /sys/fs/cgroup; cat cpu/cpu.cfs_quota_us || cat cpu.max"))
		require.Equal(t, "2", r.output("python3 -c 'print(1 + 1)'"))

		result := r.exec(client.Program{Command: "for i in {1..50}; do while :; do :; done & done; wait", TimeLimit: 2})
		require.Equal(t, verdict.TimedOut, result.Verdict.Reason)
		require.GreaterOrEqual(t, result.Usage.WallMs, 2000.0)
		// On a busy machine a runner of this weight waits for the processor, so lateness is counted in the time that it got.
		require.Less(t, result.Usage.CPUMs, 2500.0*float64(runtime.NumCPU()))
		require.Equal(t, "1", r.output("pgrep -cx bash; :"))
	})
}

func TestChildrenThatNobodyWaitsForCountTowardTheCPULimit(t *testing.T) {
	inEachSandbox(t, func(t *testing.T, r runner) {
		r.compile("spread", `#include <signal.h>
#include <unistd.h>
int main(void) {
	signal(SIGCHLD, SIG_IGN);
	for (int i = 0; i < 300; i++, usleep(10000))
		if (!fork()) { for (volatile int n = 0; n < 3000000; n++); _exit(0); }
}`)
		require.Equal(t, verdict.CPUExceeded, r.exec(client.Program{Command: "./spread", CPUTimeLimit: 0.2}).Verdict.Reason)

		// Beside a second execution too, and without harm to that one.
		beside := r.start(client.Program{Command: "echo; exec sleep 600", CPUTimeLimit: 0.1})
		require.Equal(t, verdict.CPUExceeded, r.exec(client.Program{Command: "./spread", CPUTimeLimit: 0.3}).Verdict.Reason)
		r.output("pkill -x sleep")
		result := r.wait(beside)
		require.Equal(t, "signaled 15", result.Verdict.String())
		require.Less(t, result.Usage.CPUMs, 100.0)

		// The same effect, by a flag that /proc does not show.
		r.compile("unseen", `#include <signal.h>
#include <unistd.h>
int main(void) {
	sigaction(SIGCHLD, &(struct sigaction){.sa_flags = SA_NOCLDWAIT}, 0);
	for (int i = 0; i < 300; i++, usleep(10000))
		if (!fork()) { for (volatile int n = 0; n < 3000000; n++); _exit(0); }
}`)
		r.output("sleep 600 &")
		require.Equal(t, verdict.CPUExceeded, r.exec(client.Program{Command: "./unseen", CPUTimeLimit: 0.2}).Verdict.Reason)
	})
}

func TestPagesSharedByAForkCountOnce(t *testing.T) {
	inEachSandbox(t, func(t *testing.T, r runner) {
		result := r.run(`python3 -c '
import os, time
data = b"x" * (30 << 20)
os.fork(); os.fork()
time.sleep(0.5)'`)
		require.InDelta(t, 36<<20, result.Usage.PeakMemoryBytes, 6<<20)
	})
}
