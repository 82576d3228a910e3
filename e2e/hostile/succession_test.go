package hostile

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/shared/verdict"
)

// leftovers are what a privileged program can leave, each with a command that shows it.
var leftovers = []struct{ name, leave, show string }{
	{"new files", "for d in . /tmp /root /.nereus /data; do echo x >$d/left; done", "ls -A . /tmp /root /.nereus /data"},
	{"a changed file", "echo left >>/etc/passwd; echo left >>/data/kept", "cat /etc/passwd /data/kept"},
	{"a deleted folder", "rm -r /etc/apt; mkdir /etc/apt", "ls /etc/apt"},
	{"the root's owner and mode", "chown 7:7 /; chmod 1777 /", "stat -c '%a %u %g' /"},
	{"the root's attributes", `python3 -c 'import os; os.setxattr("/", "user.left", b"x")'`, `python3 -c 'import os; print(os.listxattr("/"))'`},
	{"used disk space", "head -c 30M /dev/zero >/big", "ls /"},
	{"/dev", "touch /dev/left; chmod 600 /dev/full", "stat -c '%n %a' /dev/*"},
	{"/dev/shm", "head -c 7M /dev/zero >/dev/shm/left", "ls /dev/shm; stat -fc %f /dev/shm"},
	{"a POSIX queue", "touch /dev/mqueue/left", "ls /dev/mqueue"},
	{"a System V queue", "ipcmk -Q", "ipcs -q"},
	{"System V semaphores", "ipcmk -S 1", "ipcs -s"},
	{"a process", "setsid sleep 1000 &>/dev/null &", "pgrep -cx sleep; :"},
	{"a System V segment", holding(`import ctypes; c = ctypes.CDLL(None); c.shmat(c.shmget(7, 4096, 0o1666), None, 0)`), "ipcs -m"},
	{"an abstract socket", holding(`s = socket.socket(socket.AF_UNIX); s.bind("\0left"); s.listen()`), "grep -c @left /proc/net/unix; :"},
	{"connections", holding(`s = socket.create_server(("127.0.0.1", 7)); c = socket.create_connection(("127.0.0.1", 7)); c.close()`), "cat /proc/net/tcp"},
	{"a lock", holding(`import fcntl; f = open("/etc/hosts"); fcntl.flock(f, fcntl.LOCK_EX)`), "flock -n /etc/hosts true; echo $?"},
	{"kills for memory", "tail /dev/zero; :", "cd /sys/fs/cgroup; cat memory/memory.oom_control memory.events 2>/dev/null | grep '^oom_kill '"},
}

// holding returns a command that runs Python code, and leaves a process with all that the code has opened.
func holding(code string) string {
	return "python3 -c 'import os, socket\n" + code + "\nif not os.fork(): os.setsid(); os.closerange(0, 3); __import__(\"signal\").pause()'"
}

func TestNothingPassesToTheSlotsNextRunner(t *testing.T) {
	spec := defaults()
	spec.Image, spec.CPULimit = imageWithSettings(t, "succession"), 1000
	inEachSandboxOf(t, spec, func(t *testing.T, first runner) {
		fresh := map[string]string{}
		for _, l := range leftovers {
			fresh[l.name] = first.asRoot(l.show)
		}
		for _, l := range leftovers {
			first.asRoot(l.leave)
			require.NotEqual(t, fresh[l.name], first.asRoot(l.show), "%s must show", l.name)
		}
		// These are shared with more than the runner, so it must be unable to change them at all.
		for _, path := range []string{"/etc/hosts", "/etc/hostname", "/.nereus/run/left"} {
			require.Contains(t, first.exec(client.Program{Command: "touch " + path, Privileged: true}).Stderr, "Read-only", path)
		}
		first.compile("key", addKey)
		require.Equal(t, "Operation not permitted", first.asRoot("./key"))

		next := first.successor()
		require.True(t, first.cluster.RunnerGone(first.id))
		charged, err := strconv.Atoi(next.output("cd /sys/fs/cgroup; cat memory/memory.usage_in_bytes || cat memory.current"))
		require.NoError(t, err)
		assert.Less(t, charged, 16<<20)
		assert.Equal(t, "signaled 9", next.run("kill -9 $$").Verdict.String(), "the first runner's kill for memory explains nothing here")
		for _, l := range leftovers {
			assert.Equal(t, fresh[l.name], next.asRoot(l.show), l.name)
		}
		next.output(`python3 -c 'b"x" * (48 << 20)'`)
		next.output("head -c 30M /dev/zero >big")

		require.NoError(t, next.cluster.KillRunner(next.id))
		require.Equal(t, verdict.KilledExternally, next.awaitEnding().Reason)
	})
}

// addKey tries to leave a key in the user's keyring, which the kernel keeps for all containers together.
const addKey = `#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>
int main(void) {
	// A key without a type is invalid, so even a call that is allowed leaves nothing.
	syscall(SYS_add_key, "", "left", "x", 1L, -4L);
	return puts(strerror(errno)) < 0;
}`

// successor releases the runner, and claims the next one of the same slot.
func (r runner) successor() runner {
	r.t.Helper()
	before := r.record()
	require.NoError(r.t, r.api.Release(r.ctx, r.id))
	cluster.Eventually(r.t, func(t *assert.CollectT) {
		stored, err := r.api.Environment(r.ctx, r.environment.id)
		require.NoError(t, err)
		require.Equal(t, 1, stored.Pool.Vacant)
	})
	next := r.claim()
	after := next.record()
	require.NotEqual(r.t, before.ID, after.ID)
	require.NotEmpty(r.t, before.AllocationID)
	require.Equal(r.t, before.AllocationID, after.AllocationID)
	require.Equal(r.t, before.Sandbox, after.Sandbox)
	return next
}

func (r runner) awaitEnding() (ending verdict.Verdict) {
	r.t.Helper()
	cluster.Eventually(r.t, func(t *assert.CollectT) {
		record, err := r.api.Runner(r.ctx, r.id)
		require.NoError(t, err)
		require.NotNil(t, record.Verdict)
		ending = *record.Verdict
	})
	return ending
}
