package hostile

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/shared/verdict"
)

// stepsMemoryMB leaves a step and its peer more than the 38 MB below which the kernel may kill twice.
const stepsMemoryMB = 256

func fork(command string) client.Step {
	return client.Step{Program: client.Program{Command: command}, Isolation: client.Fork}
}

func python(script string) client.Step {
	return client.Step{Program: client.Program{Args: []string{"python3", "-Sc", script}}, Isolation: client.Fork}
}

func limited(step client.Step, limits client.StepLimits) client.Step {
	step.StepLimits = limits
	return step
}

func privileged(step client.Step) client.Step {
	step.Privileged = true
	return step
}

func paired(step, peer client.Step) client.Step {
	step.Peer = &peer
	return step
}

func (r runner) step(step client.Step) client.StepResult {
	r.t.Helper()
	result, err := r.api.RunSteps(r.ctx, r.id, client.StepsRequest{Steps: []client.Step{step}})
	require.NoError(r.t, err)
	return result.Steps[0]
}

// stepOutput runs a step that must succeed.
func (r runner) stepOutput(step client.Step) string {
	r.t.Helper()
	result := r.step(step)
	require.Equal(r.t, "exited 0", result.Verdict.String(), result.Stderr)
	return strings.TrimSpace(result.Stdout)
}

// inOneRunner runs parts of a test one after the other, since each must leave the runner fit for the next.
func inOneRunner(t *testing.T, parts map[string]func(*testing.T, runner)) {
	t.Parallel()
	spec := defaults()
	spec.MemoryLimit, spec.CPULimit = stepsMemoryMB, 200
	r := claimIn(t, client.SandboxDirect, spec)
	for name, part := range parts {
		t.Run(name, func(t *testing.T) { r.t = t; part(t, r) })
	}
	r.t = t
	r.works()
}

func TestAStepIsConfinedAndLeavesNothing(t *testing.T) {
	inOneRunner(t, map[string]func(*testing.T, runner){
		"it has the runner's confinement": func(t *testing.T, r runner) {
			const survey = `id; grep -E '^(Cap|NoNewPrivs|Seccomp|SigBlk|SigIgn|TracerPid|Umask)' /proc/self/status; cat /proc/self/{limits,oom_score_adj,timerslack_ns}
				env | sort; ls /proc/self/fd; cut -d' ' -f5,6 /proc/self/mountinfo | sort; cat /etc/hosts /proc/sys/kernel/msgmni`
			assert.Equal(t, r.output(survey), r.stepOutput(fork(survey)))
			assert.Equal(t, r.asRoot(survey), r.stepOutput(privileged(fork(survey))))
		},
		"a fork has the runner's files and deletions, and a fresh step neither": func(t *testing.T, r runner) {
			r.asRoot("echo planted >/etc/planted; rm /etc/issue; rm -r /etc/skel; mkdir /etc/skel")
			look := fork("cat /etc/planted; ls -A /etc/issue /etc/skel | wc -l")
			assert.Equal(t, "planted\n1", r.stepOutput(look))
			look.Isolation = client.Fresh
			assert.Equal(t, "6", r.stepOutput(look))
		},
		"no file, process or memory of root's reaches the runner or the next step": func(t *testing.T, r runner) {
			r.stepOutput(privileged(fork(`for dir in . /tmp /dev /dev/shm /dev/mqueue /etc; do touch $dir/left; done; ipcmk -Q; rm /bin/ls
				(setsid sleep 600 &); nohup yes >/dev/null 2>&1 &`)))
			const look = "ls left /{tmp,dev,dev/shm,dev/mqueue,etc}/left 2>&1 | grep -c 'No such'; ipcs -q | grep -c 0x; pgrep -cx 'sleep|yes'; true"
			assert.Equal(t, "6\n0\n0", r.output(look))
			assert.Equal(t, "6\n0\n0", r.stepOutput(fork(look)))
		},
		"a tree too large to delete is gone as well": func(t *testing.T, r runner) {
			r.stepOutput(python("import os\nfor _ in range(3000): os.mkdir('d'); os.chdir('d')"))
			r.stepOutput(fork("! test -e d"))
		},
		"what the runner has left running stands still, and runs on afterwards": func(t *testing.T, r runner) {
			r.output("(while :; do echo >>ticks; sleep 0.01; done) >/dev/null 2>&1 & echo $! >ticker; until [ -s ticks ]; do sleep 0.01; done")
			r.stepOutput(fork("before=$(wc -l <ticks); sleep 0.3; [ $before = $(wc -l <ticks) ]"))
			r.output("before=$(wc -l <ticks); until [ $before != $(wc -l <ticks) ]; do sleep 0.01; done; kill $(<ticker)")
		},
		"root cannot use its supervisor, or change its limits": func(t *testing.T, r runner) {
			for _, command := range []string{"head -c1 /proc/1/mem", "cat /proc/1/environ /proc/1/fd/0", "readlink -v /proc/1/root"} {
				assert.Contains(t, r.step(privileged(fork(command))).Stderr, "Permission denied", command)
			}
			assert.Contains(t, r.step(privileged(fork("echo $$ | tee $(find /sys/fs/cgroup/ -name cgroup.procs)"))).Stderr, "Read-only")
			assert.Equal(t, "exited 3", r.step(privileged(fork("kill 1; kill -STOP 1; kill -9 1; sleep 0.1; exit 3"))).Verdict.String())
			crashed := r.step(privileged(fork("kill -SEGV 1; sleep 600"))).Verdict
			assert.Equal(t, "cancelled: the step's supervisor ended before its program", crashed.String())
			assert.False(t, crashed.Expected)
		},
		"a link gives neither stdin nor a collected file more rights": func(t *testing.T, r runner) {
			r.output("ln -s /etc/shadow shadow; ln -s /proc/1/mem memory; mkfifo fifo")
			for _, name := range []string{"shadow", "memory", "fifo"} {
				reader := fork("cat")
				reader.StdinFile = name
				assert.Equal(t, verdict.StartFailed, r.step(reader).Verdict.Reason, name)
				collector := fork("true")
				collector.Collect = []string{name}
				assert.NotEmpty(t, (*r.step(collector).Files)[0].Error, name)
			}
		},
	})
}

func TestAStepCannotHideFromItsLimits(t *testing.T) {
	const megabyte = 1 << 20
	peakOf := func(r runner, step client.Step) float64 {
		result := r.step(step)
		require.Equal(r.t, "exited 0", result.Verdict.String(), result.Stderr)
		return float64(result.Usage.PeakMemoryBytes) / megabyte
	}
	const memfd = "import os\nfd = os.memfd_create('m')\nfor _ in range(%d): os.write(fd, bytes(1 << 20))"
	inOneRunner(t, map[string]func(*testing.T, runner){
		"the limits are the program's alone": func(t *testing.T, r runner) {
			tiny := limited(fork(""), client.StepLimits{MemoryLimit: 2, ProcessLimit: 1, StackLimit: 1, WriteLimit: 1})
			tiny.Args = []string{"echo"}
			assert.InDelta(t, 0.5, peakOf(r, tiny), 0.45)
			assert.Equal(t, "65536 65536", r.stepOutput(limited(fork("echo $(ulimit -Ss) $(ulimit -Hs)"), client.StepLimits{StackLimit: 64})))
			assert.Contains(t, r.step(limited(python("import os; os.fork()"), client.StepLimits{ProcessLimit: 1})).Stderr, "BlockingIOError")
		},
		"a crash is a crash": func(t *testing.T, r runner) {
			assert.Equal(t, "signaled 6", r.step(python("import os; os.abort()")).Verdict.String())
			assert.Equal(t, "signaled 11", r.step(limited(fork("f() { f; }; f"), client.StepLimits{StackLimit: 1})).Verdict.String())
			assert.Equal(t, "signaled 9", r.step(fork("kill -9 $$")).Verdict.String())
			assert.Equal(t, "exited 137", r.step(fork("exit 137")).Verdict.String())
		},
		"memory in a memfd or a child counts, and file cache does not": func(t *testing.T, r runner) {
			assert.InDelta(t, 62, peakOf(r, python(fmt.Sprintf(memfd, 60))), 6)
			assert.InDelta(t, 62, peakOf(r, fork(`read < <(python3 -Sc 'b = b"x" * (60 << 20); print(flush=True); import time; time.sleep(600)')`)), 6)
			assert.Less(t, peakOf(r, fork("head -c 30M /dev/zero >big; cat big big >/dev/null; rm big")), 6.0)
			killed := r.step(limited(python(fmt.Sprintf(memfd, 100)), client.StepLimits{MemoryLimit: 64}))
			assert.Equal(t, "oom_killed: the memory limit of 64 MB was reached", killed.Verdict.String())
			assert.InDelta(t, 62, float64(killed.Usage.PeakMemoryBytes)/megabyte, 8)
		},
		"memory in the buffers of TCP sockets counts": func(t *testing.T, r runner) {
			const hoard = `import socket, time
server, ends, sent = socket.create_server(('127.0.0.1', 0)), [], 0
while sent < 40 << 20:
  ends += socket.create_connection(server.getsockname()), server.accept()[0]
  sent += ends[-1].send(bytes(1 << 20), socket.MSG_DONTWAIT)
own = b'x' * (40 << 20)
time.sleep(%v)`
			assert.Equal(t, verdict.OOMKilled, r.step(limited(python(fmt.Sprintf(hoard, 600)), client.StepLimits{MemoryLimit: 64})).Verdict.Reason)
			r.stepOutput(limited(python(fmt.Sprintf(hoard, 0.1)), client.StepLimits{MemoryLimit: 128}))
		},
		"the time of children that nobody reaps counts": func(t *testing.T, r runner) {
			spread := python("import os, signal, time\nsignal.signal(signal.SIGCHLD, signal.SIG_IGN)\nwhile True:\n" +
				"  if os.fork() == 0: sum(range(100000)); os._exit(0)\n  try: os.wait()\n  except OSError: pass")
			spread.CPUTimeLimit = 0.2
			result := r.step(spread)
			assert.Equal(t, verdict.CPUExceeded, result.Verdict.Reason)
			assert.GreaterOrEqual(t, result.Usage.CPUMs, 200.0)
		},
		"a fork bomb and a stopped program end at their time limit": func(t *testing.T, r runner) {
			for _, command := range []string{"exec 2>&-; b() { b | b & }; b; kill -STOP $$", "kill -STOP $$"} {
				step := limited(fork(command), client.StepLimits{ProcessLimit: 30})
				step.TimeLimit = 0.3
				result := r.step(step)
				assert.Equal(t, verdict.TimedOut, result.Verdict.Reason, command)
				assert.GreaterOrEqual(t, result.Usage.WallMs, 300.0)
			}
		},
		"output and files share one limit": func(t *testing.T, r runner) {
			for command, want := range map[string]verdict.Reason{
				"head -c 500 /dev/zero >a; head -c 500 /dev/zero": verdict.Exited,
				"head -c 500 /dev/zero >a; head -c 501 /dev/zero": verdict.OutputExceeded,
				"yes >&2": verdict.OutputExceeded,
				"exec 3>hidden; rm hidden; yes >&3; sleep 600": verdict.OutputExceeded,
				"fallocate -l 10G big; true":                   verdict.OutputExceeded,
			} {
				assert.Equal(t, want, r.step(limited(fork(command), client.StepLimits{WriteLimit: 1000})).Verdict.Reason, command)
			}
		},
		"the disk refuses a file past the limit, however briefly it would last": func(t *testing.T, r runner) {
			// It is one system call, so the driver cannot kill the program in midway.
			writer := limited(fork("fallocate -l 20M big"), client.StepLimits{WriteLimit: megabyte})
			writer.Collect = []string{"big"}
			big := (*r.step(writer).Files)[0]
			assert.Empty(t, big.Error)
			assert.LessOrEqual(t, len(big.Content), 4*megabyte)
		},
		"a step has only what the runner leaves of the slot": func(t *testing.T, r runner) {
			r.output(`head -c 30M /dev/zero >ballast; read < <(setsid python3 -Sc 'b = b"x" * (100 << 20); print(flush=True); import time; time.sleep(600)')`)
			defer r.output("rm ballast; pkill -9 python3; while pgrep python3; do sleep 0.01; done")
			assert.Equal(t, verdict.OutputExceeded, r.step(fork("head -c 15M /dev/zero >more")).Verdict.Reason)
			assert.Equal(t, verdict.OOMKilled, r.step(python(fmt.Sprintf(memfd, 160))).Verdict.Reason)
			_, err := r.api.RunSteps(r.ctx, r.id, client.StepsRequest{Steps: []client.Step{limited(fork("true"), client.StepLimits{MemoryLimit: 200})}})
			assert.Equal(t, http.StatusBadRequest, client.StatusOf(err))
			assert.ErrorContains(t, err, "memoryLimit: the runner has room for 1")
			assert.Equal(t, "1", r.count("python3"))
		},
	})
}

func TestAStepCannotHarmItsPeer(t *testing.T) {
	outcome := func(r runner, step client.Step) string {
		result := r.step(step)
		return fmt.Sprintf("%s, %s, %s first", result.Verdict.Reason, result.Peer.Verdict, result.EndedFirst)
	}
	// patient needs memory, disk and a process once the step has ended.
	patient := fork("cat >/dev/null; head -c 10M /dev/zero >mine && python3 -Sc 'b = b\"x\" * (50 << 20)'")
	inOneRunner(t, map[string]func(*testing.T, runner){
		"by any excess": func(t *testing.T, r runner) {
			assert.Equal(t, "oom_killed, exited 0, step first", outcome(r, paired(fork("exec tail /dev/zero"), patient)))
			assert.Equal(t, "output_exceeded, exited 0, step first", outcome(r, paired(fork("exec 3>big; rm big; yes >&3; sleep 600"), patient)))
			assert.Equal(t, "exited, exited 0, step first", outcome(r, paired(privileged(fork("kill -9 -1; rm /usr/bin/python3")), patient)))
		},
		"by reaching its files or its port": func(t *testing.T, r runner) {
			listener := python("import socket\ns = socket.create_server(('127.0.0.1', 4000))\nprint(flush=True)\ninput()")
			listener.Files = []client.File{{Path: "answer", Content: []byte("42")}}
			result := r.step(paired(privileged(fork("read; cat answer /proc/*/cwd/answer >&2; : </dev/tcp/127.0.0.1/4000; echo")), listener))
			assert.NotContains(t, result.Stderr, "42")
			assert.Contains(t, result.Stderr, "Connection refused")
			assert.Equal(t, "exited 0", result.Peer.Verdict.String())
		},
		"by leaving it waiting": func(t *testing.T, r runner) {
			assert.Equal(t, "exited, exited 0, step first", outcome(r, paired(fork("setsid sleep 600 & exit"), fork("cat"))))
			assert.Equal(t, "exited, signaled 13, step first", outcome(r, paired(fork("read"), fork("exec yes"))))
			assert.Equal(t, "exited, exited 0, peer first", outcome(r, paired(fork("exec >&-; cat >/dev/null"), fork("cat"))))
			absent := fork("")
			absent.Args = []string{"./absent"}
			assert.Equal(t, "start_failed, exited 0, step first", outcome(r, paired(absent, fork("cat"))))
		},
		"a long dialogue loses nothing": func(t *testing.T, r runner) {
			counter := fork(`for i in {1..2000}; do echo $i; read n; [ $n = $i ] || exit 1; done`)
			assert.Equal(t, "exited, exited 0, step first", outcome(r, paired(counter, fork("cat"))))
		},
	})
}

func TestAStepHasNoNetwork(t *testing.T) {
	t.Parallel()
	spec := defaults()
	spec.NetworkAccess = true
	r := claimIn(t, client.SandboxDirect, spec)
	require.Contains(t, r.output("cat /proc/net/dev"), "eth0")
	require.Regexp(t, `^0\s+(::1|127\.0\.0\.1)\s+localhost`, r.stepOutput(fork("grep -c eth0 /proc/net/dev; getent hosts localhost")))
}
