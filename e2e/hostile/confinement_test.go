package hostile

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
)

func TestTheDefaultsConfine(t *testing.T) {
	inEachSandbox(t, func(t *testing.T, r runner) {
		const status = `echo $(grep -E '^(CapEff|CapBnd|NoNewPrivs|Seccomp):' /proc/self/status)`
		const six = "00000000000000eb" // CHOWN, DAC_OVERRIDE, FOWNER, KILL, SETGID, SETUID
		require.Equal(t, "CapEff: 0000000000000000 CapBnd: "+six+" NoNewPrivs: 1 Seccomp: 2", r.output(status))
		require.Contains(t, r.exec(client.Program{Command: status, Privileged: true}).Stdout, "CapEff: "+six)

		require.Equal(t, fmt.Sprint(pidsLimit), r.output("cd /sys/fs/cgroup; cat pids/pids.max || cat pids.max"))
		swap := `cd /sys/fs/cgroup; cat memory.swap.max || echo $(($(<memory/memory.memsw.limit_in_bytes) - $(<memory/memory.limit_in_bytes)))`
		require.Equal(t, "0", r.output(swap))
		require.Equal(t, "lo", r.output(`awk 'NR > 2 { sub(":", "", $1); print $1 }' /proc/net/dev | grep -vxE 'tunl0|sit0|ip6tnl0'`))

		seen := r.exec(client.Program{Command: `env; tr '\0' '\n' </proc/1/environ; cut -d' ' -f5 /proc/self/mountinfo`, Privileged: true}).Stdout
		require.Contains(t, seen, "/.nereus/run\n")
		require.NotRegexp(t, `(?mi)nomad|secret|token|docker\.sock|^/(alloc|local)`, seen)

		r.exec(client.Program{Command: "cp /usr/bin/id . && chmod 4755 id", Privileged: true})
		require.Equal(t, "1000", r.output("./id -u"))
	})
}

func TestTheSupervisorIsOutOfReach(t *testing.T) {
	inEachSandbox(t, func(t *testing.T, r runner) {
		for command, refusal := range map[string]string{
			`python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect("/.nereus/run/socket")'`: "Permission denied",
			"ls /.nereus/run":                  "Permission denied",
			"ls /proc/1/fd/ /proc/1/root/":     "Permission denied",
			"echo 1000 >/proc/1/oom_score_adj": "Permission denied",
			"/.nereus/supervisor pause":        "Permission denied",
			"kill 1":                           "not permitted",
			"renice 19 1":                      "not permitted",
		} {
			require.Contains(t, r.run(command).Stderr, refusal, command)
		}
		for _, command := range []string{"rm /.nereus/run/socket", "chmod 777 /.nereus/supervisor"} {
			require.Contains(t, r.exec(client.Program{Command: command, Privileged: true}).Stderr, "Read-only", command)
		}
		for _, path := range []string{"/.nereus/run", "/proc/1/fd", "/proc/self/fd", "/proc/1/root/"} {
			_, err := r.api.ListFiles(r.ctx, r.id, client.ListRequest{Path: path})
			require.Equal(t, http.StatusFailedDependency, client.StatusOf(err), path)
		}

		// The terminal's keys go to whichever group of its session a program puts in the foreground.
		stream := r.start(client.Program{Command: `exec python3 -c '
import os, signal, termios, time
signal.signal(signal.SIGTTOU, signal.SIG_IGN)
os.tcsetpgrp(0, 1)
print("ready", flush=True)
while not os.path.exists("done"): time.sleep(0.01)'`})
		require.NoError(t, stream.Send(r.ctx, []byte("\x03\x1c\x1a")))
		for echo := ""; !strings.Contains(echo, "^Z"); { // the last key's echo follows its signal
			message, err := stream.Next(r.ctx)
			require.NoError(t, err)
			require.False(t, message.Last(), "it ended early: %v", message.Verdict)
			echo += string(message.Data)
		}
		require.NoError(t, r.copy("done", ""))
		require.Equal(t, "exited 0", r.wait(stream).Verdict.String())
		r.works()
	})
}

// Go would open the file so that a program which starts meanwhile inherits it. Opening a FIFO blocks, and so shows that.
func TestTheSupervisorDoesNotOpenTheTimeZone(t *testing.T) {
	spec := defaults()
	spec.Image = makeImage(t, "zoneless", "rm /etc/localtime; mkfifo /etc/localtime")
	inEachSandboxOf(t, spec, func(_ *testing.T, r runner) { r.works() })
}

func TestCopiedFilesCannotBeChanged(t *testing.T) {
	inEachSandbox(t, func(t *testing.T, r runner) {
		files := []client.File{{Path: "open/"}, {Path: "test", Content: []byte("a")}, {Path: "open/test", Content: []byte("b")}, {Path: "made/test", Content: []byte("c")}}
		require.NoError(t, r.api.UpdateFiles(r.ctx, r.id, client.FileUpdate{Copy: files}))
		require.Equal(t, "abc", r.output(`touch open/mine
		for f in test open/test made/test open made; do
			echo x >>$f && echo wrote; chmod 777 $f && echo opened; mv $f moved && echo moved; mv -fT open/mine $f && echo replaced
			[ -f $f ] && rm -f $f && echo removed
		done
		cat test open/test made/test`))
	})
}

func TestPlantedLinksAndFIFOs(t *testing.T) {
	inEachSandbox(t, func(t *testing.T, r runner) {
		const fingerprint = "stat -c '%n %a %U %s %Y' /etc /etc/* /root /root/*"
		r.exec(client.Program{Command: "echo secret >/root/key", Privileged: true})
		before := r.exec(client.Program{Command: fingerprint, Privileged: true}).Stdout
		r.output(`ln -s /etc etc; ln -s /etc dir; ln -s /root/key key; ln -s /etc/passwd passwd; ln -s /proc/self/environ self
		ln -s /dev/zero zero; mkfifo fifo; mkdir tree; ln -s /etc tree/etc`)

		for _, privileged := range []bool{false, true} {
			for _, path := range []string{"key", "etc/shadow", "self", "zero", "fifo", "fifo/x"} {
				_, err := r.api.Download(r.ctx, r.id, path, privileged)
				require.Equal(t, http.StatusFailedDependency, client.StatusOf(err), path)
			}
		}
		require.ErrorContains(t, r.copy("etc/passwd", "x"), "permission denied")
		require.ErrorContains(t, r.api.UpdateFiles(r.ctx, r.id, client.FileUpdate{Delete: []string{"etc/passwd"}}), "permission denied")
		require.NoError(t, r.api.UpdateFiles(r.ctx, r.id, client.FileUpdate{
			Delete: []string{"tree"}, Copy: []client.File{{Path: "passwd"}, {Path: "fifo"}, {Path: "dir/"}},
		}))
		require.NoError(t, r.api.UpdateFiles(r.ctx, r.id, client.FileUpdate{Delete: []string{"./*"}}))
		require.Equal(t, before, r.exec(client.Program{Command: fingerprint, Privileged: true}).Stdout)
	})
}

func TestALinkSwappedInMidwayReachesNothing(t *testing.T) {
	inEachSandbox(t, func(t *testing.T, r runner) {
		r.exec(client.Program{Command: "mkdir /closed; echo secret >/closed/key; chmod 600 /closed/key", Privileged: true})
		stream := r.start(client.Program{Command: `mkdir a; ln -s /closed b; exec python3 -c '
import ctypes
exchange = ctypes.CDLL(None).renameat2
assert exchange(-100, b"a", -100, b"b", 2) == 0
print("ready", flush=True)
while True: exchange(-100, b"a", -100, b"b", 2)'`})
		outcomes := map[bool]int{}
		for outcomes[true] < 20 || outcomes[false] < 20 {
			if content, err := r.api.Download(r.ctx, r.id, "a/key", true); err == nil {
				var got strings.Builder
				_, _ = io.Copy(&got, content)
				require.NoError(t, content.Close())
				require.Equal(t, "copied", got.String())
			}
			_ = r.api.UpdateFiles(r.ctx, r.id, client.FileUpdate{Delete: []string{"a/key"}})
			outcomes[r.copy("a/key", "copied") == nil]++
			require.NoError(t, r.ctx.Err())
		}
		require.NoError(t, stream.Cancel(r.ctx))
		require.Equal(t, "key\nsecret\n", r.exec(client.Program{Command: "ls -A /closed; cat /closed/key", Privileged: true}).Stdout)
	})
}
