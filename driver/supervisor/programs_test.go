package main

import (
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"nereus/shared/wire"
)

func TestPrograms(t *testing.T) {
	type outcome struct {
		stdout, stderr   string
		exitCode, signal int
	}
	aloneAndBeside(t, func(t *testing.T, r *runner) {
		for _, tc := range []struct {
			name string
			spec wire.Spec
			want outcome
		}{
			{"a terminal and a pipe", wire.Spec{Command: "echo a; echo b >&2; exit 3"}, outcome{"a\r\n", "b\n", 3, 0}},
			{"an empty command", wire.Spec{}, outcome{}},
			{"pipes", wire.Spec{Command: "test -t 0 || test -t 1 || echo none", Pipes: true}, outcome{stdout: "none\n"}},
			{"a signal", wire.Spec{Command: "kill -TERM $$"}, outcome{signal: 15}},
			{"a crash", wire.Spec{Command: "echo a >&2; kill -SEGV $$"}, outcome{stderr: "a\nSegmentation fault\n", signal: 11}},
			{"a crash in the shell's place", wire.Spec{Command: "sh -c 'kill -ABRT $$'"}, outcome{stderr: "Aborted\n", signal: 6}},
			{"a crash on pipes", wire.Spec{Command: "kill -SEGV $$", Pipes: true}, outcome{signal: 11}},
			{"a crash without a shell", wire.Spec{Args: []string{"sh", "-c", "kill -SEGV $$"}}, outcome{signal: 11}},
			{"the code of a crash", wire.Spec{Command: "exit 139"}, outcome{exitCode: 139}},
			{"a login's modes", wire.Spec{Command: `a=$(stty -g); stty sane iutf8; [ $a = $(stty -g) ]`}, outcome{}},
			{"no size", wire.Spec{Command: "stty size </dev/tty"}, outcome{stdout: "0 0\r\n"}},
			{"a size", wire.Spec{Command: "stty size", Size: wire.Size{Rows: 5, Columns: 7}}, outcome{stdout: "5 7\r\n"}},
			{"the account", wire.Spec{Command: "echo $(id -un) $(id -Gn) $HOME"}, outcome{stdout: "user user extra /home/user\r\n"}},
			{"root", wire.Spec{Command: "echo $(id -un) $(id -G) $HOME", Privileged: true}, outcome{stdout: "root 0 /root\r\n"}},
			{
				"variables", wire.Spec{Command: "echo $FROM_IMAGE $TERM $CODEOCEAN ${NOMAD_TOKEN-none} ${GOMAXPROCS-none} $A", Env: []string{"A=1", "A=b=c"}},
				outcome{stdout: "yes xterm true none none b=c\r\n"},
			},
			{"streams by name", wire.Spec{Command: "echo a >/dev/stdout; echo b >/dev/stderr"}, outcome{stdout: "a\r\n", stderr: "b\n"}},
			{"arguments", wire.Spec{Args: []string{"printf", "%s|", "$A", "'"}}, outcome{stdout: "$A|'|"}},
			{"a directory", wire.Spec{Args: []string{"pwd"}, Dir: "/usr"}, outcome{stdout: "/usr\r\n"}},
			{"first to be killed", wire.Spec{Command: "cat /proc/self/oom_score_adj"}, outcome{stdout: "1000\r\n"}},
			{"punctual timers", wire.Spec{Command: "cat /proc/self/timerslack_ns"}, outcome{stdout: "50000\r\n"}},
			{"no descriptor leaks", wire.Spec{Command: "ls -m /proc/$$/fd; :"}, outcome{stdout: "0, 1, 2\r\n"}},
			{
				"no signal is blocked or ignored", wire.Spec{Args: []string{"grep", "-E", `^Sig(Blk|Ign)`, "/proc/self/status"}},
				outcome{stdout: "SigBlk:\t0000000000000000\r\nSigIgn:\t0000000000000000\r\n"},
			},
		} {
			s := r.run(tc.spec)
			require.Empty(t, s.ended.StartError, tc.name)
			require.Equal(t, tc.want, outcome{s.stdout.String(), s.stderr.String(), s.ended.ExitCode, s.ended.Signal}, tc.name)
		}
	})
}

func TestAFailedStartNamesItsCause(t *testing.T) {
	aloneAndBeside(t, func(t *testing.T, r *runner) {
		for want, spec := range map[string]wire.Spec{
			"start nothing-such: not found in PATH":         {Args: []string{"nothing-such"}},
			"start /etc/passwd: permission denied":          {Args: []string{"/etc/passwd"}},
			"working directory /nowhere: no such directory": {Command: "true", Dir: "/nowhere"},
		} {
			require.Equal(t, want, r.run(spec).ended.StartError)
		}
		require.Equal(t, "0 0\r\n", r.run(wire.Spec{Command: "stty size </dev/tty"}).stdout.String())
	})
}

func TestTheTerminalTakesKeys(t *testing.T) {
	aloneAndBeside(t, func(t *testing.T, r *runner) {
		s := r.start(wire.Spec{Command: `echo ready; read line; echo "<$line>"; cat; echo over; exec sleep 100`}).await("ready")
		s.write("\x1a")
		s.await("^Z").write("ax\x7fb\n")
		s.await("<ab>").write("\x04")
		s.await("over")
		r.eventually(func() bool { return r.sleepers(100) == 1 })
		s.write("\x03")
		require.Equal(t, int(syscall.SIGINT), s.finish().ended.Signal)
	})
}

func TestEraseTakesAWholeCharacter(t *testing.T) {
	s := startRunner(t).start(wire.Spec{Command: "head -1 >&2"})
	s.write("aä\x7f€\x7f😀\x7fö\n")
	require.Equal(t, "aö\n", s.finish().stderr.String())
}

func TestACrashPrintsWhatAShellWould(t *testing.T) {
	r := startRunner(t)
	for _, signal := range []string{"ILL", "TRAP", "ABRT", "BUS", "FPE", "SEGV", "XCPU", "XFSZ", "SYS"} {
		crash := "sh -c 'ulimit -c 0; kill -" + signal + " $$'"
		ours := r.run(wire.Spec{Command: crash}).stderr.String()
		require.NotEmpty(t, ours, signal)
		shells := r.run(wire.Spec{Command: crash + "; exit"}).stderr.String()
		require.Regexp(t, `^/bin/bash: line 1: +\d+ `+strings.TrimSpace(ours)+` *(\(core dumped\) )?sh -c .*\n$`, shells)
	}
}

func TestTheImagesTERMIsKept(t *testing.T) {
	r := startRunner(t, "TERM=ansi")
	require.Equal(t, "ansi\r\n", r.run(wire.Spec{Command: "echo $TERM"}).stdout.String())
	require.Equal(t, "vt100\r\n", r.run(wire.Spec{Command: "echo $TERM", Env: []string{"TERM=vt100"}}).stdout.String())
}

func TestALongLineArrivesWhole(t *testing.T) {
	r := startRunner(t)
	for _, length := range []int{3999, 4000, 4001, 10_000, 100_000} {
		s := r.start(wire.Spec{Command: `read -r line; read -r next; echo ${#line} $next >&2`})
		s.write(strings.Repeat("x", length) + "\nnext\n")
		require.Equal(t, strings.Fields(s.finish().stderr.String()), []string{strconv.Itoa(length), "next"})
	}
}

func TestTheEndOfInput(t *testing.T) {
	r := startRunner(t)
	for _, pipes := range []bool{false, true} {
		for _, text := range []string{"", "line\n", "no newline"} {
			s := r.start(wire.Spec{Command: "cat >&2", Pipes: pipes})
			s.write(text)
			require.NoError(t, s.conn.Send(wire.InputEnd{Offset: s.next.Stdin}, wire.InputEnd{Offset: s.next.Stdin}))
			require.Equal(t, text, s.finish().stderr.String())
		}
	}
}

func TestControl(t *testing.T) {
	aloneAndBeside(t, func(t *testing.T, r *runner) {
		s := r.start(wire.Spec{Command: "trap 'stty size' WINCH; trap 'exit 7' USR1; echo ready; while :; do sleep 0.01; done"}).await("ready")
		require.Equal(t, wire.Running, r.status(wire.Control{ID: s.id, Resize: &wire.Size{Rows: 3, Columns: 9}}).Phase)
		s.await("3 9")
		r.status(wire.Control{ID: s.id, Signal: int(syscall.SIGUSR1)})
		require.Equal(t, 7, s.finish().ended.ExitCode)
		require.Equal(t, s.ended, r.status(wire.Control{ID: s.id, Cancel: true}))
	})
}

const escapes = `trap '' TERM HUP QUIT; setsid sleep 100 & (env -i setsid sleep 100 &); (sleep 100 &); sleep 100`

func TestAKillTakesEveryDescendant(t *testing.T) {
	aloneAndBeside(t, func(t *testing.T, r *runner) {
		s := r.start(wire.Spec{Command: escapes})
		r.eventually(func() bool { return r.sleepers(100) == 4 })
		status := r.status(wire.Control{ID: s.id, Cancel: true})
		require.Equal(t, wire.KilledOnRequest, status.Kill)
		require.Zero(t, r.sleepers(100))

		status = r.run(wire.Spec{Command: escapes, TimeLimit: 300 * time.Millisecond}).ended
		require.Equal(t, wire.KilledAtTimeLimit, status.Kill)
		require.GreaterOrEqual(t, status.Usage.Wall, 300*time.Millisecond)
		require.Zero(t, r.sleepers(100))
	})
}

func TestKillingTheFirstProgramSparesALaterOne(t *testing.T) {
	r := startRunner(t)
	first := r.start(wire.Spec{Command: escapes})
	r.eventually(func() bool { return r.sleepers(100) == 4 })
	r.run(wire.Spec{Command: "(until [ -e go ]; do sleep 0.01; done; setsid sleep 200 &) &"})
	r.copy("go", "") // so the orphan appears after its program has ended
	r.start(wire.Spec{Command: "(setsid sleep 200 &); sleep 200"})
	r.eventually(func() bool { return r.sleepers(200) == 3 })
	r.status(wire.Control{ID: first.id, Cancel: true})
	require.Equal(t, []int{0, 3}, []int{r.sleepers(100), r.sleepers(200)})
}

func TestAProgramOutlivesItsKeeper(t *testing.T) {
	r := startBusyRunner(t)
	s := r.start(wire.Spec{Command: "read; kill -9 $PPID; " + escapes, Privileged: true, Pipes: true})
	s.write("\n")
	r.eventually(func() bool { return r.sleepers(100) == 4 })
	require.Equal(t, wire.KilledOnRequest, r.status(wire.Control{ID: s.id, Cancel: true}).Kill)
	require.Equal(t, []int{0, 1}, []int{r.sleepers(100), r.sleepers(200)})
}

func TestBackgroundChildrenLiveOnAndDelayNothing(t *testing.T) {
	aloneAndBeside(t, func(t *testing.T, r *runner) {
		s := r.run(wire.Spec{Command: `sleep 100 & (until [ -e go ]; do sleep 0.01; done; seq 50000 && seq 50000 >&2 && exec sleep 100) & echo last`})
		require.Equal(t, "last\r\n", s.stdout.String())
		r.shell("touch go")
		r.eventually(func() bool { return r.sleepers(100) == 2 })

		r.run(wire.Spec{Command: "sleep 50", TimeLimit: time.Millisecond})
		require.Equal(t, 2, r.sleepers(100))
	})
}

func TestAChattyDaemonDelaysNothing(t *testing.T) {
	r := startRunner(t)
	s := r.start(wire.Spec{Command: "yes & yes >&2 & read; exit 4"})
	for s.stdout.Len() == 0 || s.stderr.Len() == 0 {
		s.step()
	}
	s.write("\n")
	require.Equal(t, 4, s.finish().ended.ExitCode)
	require.Equal(t, "alive\n", r.shell("echo alive"))
}

func TestTheCPULimit(t *testing.T) {
	const limit = 150 * time.Millisecond
	aloneAndBeside(t, func(t *testing.T, r *runner) {
		for _, command := range []string{"while :; do :; done", "while :; do (for i in {1..2000}; do :; done &) | cat; done"} {
			status := r.run(wire.Spec{Command: command, CPUTimeLimit: limit}).ended
			require.Equal(t, wire.KilledAtCPULimit, status.Kill, command)
			require.GreaterOrEqual(t, status.Usage.CPU, limit)
		}
		status := r.run(wire.Spec{Command: "sleep 0.3", CPUTimeLimit: limit}).ended
		require.Empty(t, status.Kill)
		require.Less(t, status.Usage.CPU, limit/2)
		require.GreaterOrEqual(t, status.Usage.Wall, limit)
	})
}

func TestPeakMemory(t *testing.T) {
	const mb = 1 << 20
	aloneAndBeside(t, func(t *testing.T, r *runner) {
		peak := func(command string) int64 { return r.run(wire.Spec{Command: command}).ended.Usage.PeakMemory }
		require.InDelta(t, 2*mb, peak("true"), 2*mb-1)
		require.Less(t, peak("head -c 30M /dev/zero >file; cat file >/dev/null"), int64(8*mb))
		require.InDelta(t, 40*mb, peak("dd if=/dev/zero of=/dev/null bs=40M count=1"), 6*mb)
		// Each dd holds its buffer until the reader, which waits for all three and then for a sample, has gone.
		together := `hold() { dd if=/dev/zero bs=20M count=1 | { head -c 1 >$1; until [ -s a -a -s b -a -s c ]; do sleep 0.01; done; sleep 1.2; }; }
			hold a & hold b & hold c & wait`
		require.InDelta(t, 63*mb, peak(together), 6*mb)
	})
}

func TestSIGTERMEndsTheRunnerAndReportsNoProgram(t *testing.T) {
	r := startRunner(t)
	s := r.start(wire.Spec{Command: "for s in HUP INT QUIT USR1 TSTP KILL; do kill -$s 1; done; echo sent; sleep 100", Privileged: true}).await("sent\r\n")
	require.Equal(t, "0\n", r.shell("cat /proc/1/oom_score_adj"))
	require.NoError(t, r.process.Process.Signal(syscall.SIGTERM))
	require.EqualError(t, r.process.Wait(), "exit status 143")
	_, err := s.conn.Receive()
	require.Error(t, err)
}

func TestAStatusSaysWhetherProcessesAreLeft(t *testing.T) {
	aloneAndBeside(t, func(t *testing.T, r *runner) {
		require.Equal(t, new(false), r.run(wire.Spec{Command: "true | true; sleep 0 & wait"}).ended.LeftProcesses)
		require.Equal(t, new(true), r.run(wire.Spec{Command: "(setsid sleep 300 &)"}).ended.LeftProcesses)
		require.Equal(t, new(false), r.run(wire.Spec{Command: "true"}).ended.LeftProcesses, "that one is an earlier program's")
	})
}
