package jobs

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/e2e/cluster"
)

func numbered(lines int) string {
	var text strings.Builder
	for n := range lines {
		fmt.Fprintln(&text, n+1)
	}
	return text.String()
}

func requireSameText(t *testing.T, want, got string) {
	t.Helper()
	same := 0
	for same < min(len(want), len(got)) && want[same] == got[same] {
		same++
	}
	if want != got {
		t.Fatalf("want %d bytes, got %d; from byte %d on, want %.40q, got %.40q", len(want), len(got), same, want[same:], got[same:])
	}
}

func TestOutputArrivesExactly(t *testing.T) {
	t.Parallel()
	a := job{script: `seq 30000; head -c 100000 /dev/zero | tr '\0' x; echo; echo; printf '\377\0 no newline'; echo apart >&2`}.run(t, shared(t))
	a.output()
	requireSameText(t, numbered(30000)+strings.Repeat("x", 100000)+"\n\n\xff\x00 no newline", a.log("stdout"))
	assert.Equal(t, "apart", a.c.MustNomad(t, "alloc", "logs", "-stderr", a.id))
}

func TestOutputOfATerminal(t *testing.T) {
	t.Parallel()
	a := job{config: "tty = true", script: `seq 3000; head -c 40000 /dev/zero | tr '\0' x; echo; echo apart >&2; printf '\377 no newline'`}.run(t, shared(t))
	a.output()
	want := numbered(3000) + strings.Repeat("x", 40000) + "\napart\n\xff no newline"
	requireSameText(t, strings.ReplaceAll(want, "\n", "\r\n"), a.log("stdout"))
	assert.Empty(t, a.log("stderr"))
}

func TestOtherLogDrivers(t *testing.T) {
	t.Parallel()
	c := shared(t)
	readable := job{config: `logging { type = "json-file" }`, script: "seq 3000"}.runAs(t, c, "logs-readable")
	unreadable := job{config: `logging { type = "none" }`, script: idle}.runAs(t, c, "logs-unreadable")
	requireSameText(t, numbered(3000), readable.output()+"\n")
	unreadable.await("running")
	cluster.Eventually(t, func(collect *assert.CollectT) {
		for _, pid := range cluster.PIDs() {
			assert.NotRegexp(collect, "^nereus-logs.*"+unreadable.id, cluster.ProcFile(pid, "cmdline"), "the copier must give up")
		}
	})
}

func TestTaskWithLogsDisabled(t *testing.T) {
	t.Parallel()
	assert.Empty(t, job{task: "logs { disabled = true }", script: "seq 100000"}.run(t, shared(t)).output())
}

const lastTask = `
task "last" {
  driver = "nereus"
  lifecycle { hook = "poststop" }
  logs { max_files = 1 }
  config {
    image = "` + cluster.ImageBusybox + `"
    args  = ["cat", "/sys/class/net/eth0/operstate"]
  }
}`

func TestEachLineOnceAcrossRestarts(t *testing.T) {
	t.Parallel()
	cluster.Run(t, cluster.Options{NoCoordinator: true, LiveRestore: true}, func(c *cluster.Cluster) {
		node := c.Nodes[0]
		a := job{
			group:  `network { mode = "bridge" }` + lastTask,
			script: `n=0; until [ -e /local/end ]; do echo $((n += 1)); echo $n >&2; usleep 20000; done; echo $n >/local/end; echo last`,
		}.run(t, c).prints("10\n")
		flows := func() {
			before := len(a.log("stdout"))
			cluster.Eventually(t, func(collect *assert.CollectT) { assert.Greater(collect, len(a.log("stdout")), before+40) })
		}
		containers := a.containers()

		driver, err := node.DriverPID()
		require.NoError(t, err)
		require.NoError(t, syscall.Kill(driver, syscall.SIGKILL))
		flows()
		require.NoError(t, node.Agent.Stop(syscall.SIGTERM))
		flows()
		// The agent comes back first, and asks for the group's network while Docker is away.
		require.NoError(t, c.Engine.Stop(syscall.SIGTERM))
		require.NoError(t, node.Agent.Launch())
		cluster.Eventually(t, func(t *assert.CollectT) { assert.Contains(t, node.Agent.Log(), "network waits for Docker") })
		require.NoError(t, c.Engine.Start())
		require.NoError(t, node.Agent.WaitReady())
		flows()
		assert.ElementsMatch(t, containers, a.containers(), "the task and its network are the same")

		end := filepath.Join(c.Dir, node.Name, "alloc", a.id, "main", "local", "end")
		require.NoError(t, os.WriteFile(end, nil, 0o666))
		a.output()
		var lines int
		_, err = fmt.Sscan(c.MustNomad(t, "alloc", "fs", a.id, "main/local/end"), &lines)
		require.NoError(t, err)
		requireSameText(t, numbered(lines)+"last", c.MustNomad(t, "alloc", "logs", a.id, a.task))
		requireSameText(t, numbered(lines), a.log("stderr"))
		assert.Equal(t, "up", (&alloc{t, c, a.id, a.jobID, "last"}).output(), "a later task can still join the network")
		a.leavesNoContainer()
	})
}
