package process

import (
	"bufio"
	"fmt"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// orphan runs a script in another session, as the child of a shell that exits at once.
func orphan(t *testing.T, script string) (pid int) {
	require.NoError(t, ReapOrphans())
	output, err := exec.Command("sh", "-c", `setsid sh -c "$0" >/dev/null 2>&1 & echo $!`, script).Output()
	require.NoError(t, err)
	_, err = fmt.Sscan(string(output), &pid)
	require.NoError(t, err)
	return pid
}

func awaitReaping(t *testing.T, pid int) {
	require.Eventually(t, func() bool { return unix.Kill(pid, 0) != nil }, time.Minute, time.Millisecond)
}

func TestAnOrphansExitIsKnownAlsoAfterItWasReaped(t *testing.T) {
	began := time.Now()
	// It waits for its parent to go, which would otherwise reap it.
	pid := orphan(t, fmt.Sprintf(`until grep -q 'PPid:.%d$' /proc/$$/status; do :; done; exit 3`, unix.Getpid()))
	awaitReaping(t, pid)
	p, err := Descendant(pid, began)
	require.NoError(t, err)
	assert.Equal(t, 3, p.Exit().Code)
	assert.ErrorIs(t, p.Signal(unix.SIGKILL), ErrGone)

	_, err = Descendant(pid, time.Now())
	assert.ErrorIs(t, err, ErrGone, "that exit was of an earlier process with the id")
}

func TestASignalledOrphanLeavesNoZombie(t *testing.T) {
	began := time.Now()
	p, err := Descendant(orphan(t, "exec sleep 600"), began)
	require.NoError(t, err)
	require.False(t, p.HasExited())
	require.NoError(t, p.Signal(unix.SIGTERM))
	assert.Equal(t, Exit{Code: 143, Known: true, Time: p.Exit().Time}, p.Exit())
	awaitReaping(t, p.ID())
}

func TestOnlyTheWantedProcessIsKilled(t *testing.T) {
	began := time.Now()
	p, err := Descendant(orphan(t, "exec sleep 600"), began)
	require.NoError(t, err)
	Kill(p.ID(), func() bool { return false })
	require.NoError(t, p.Signal(unix.SIGTERM))
	assert.Equal(t, 143, p.Exit().Code)
}

func TestTheExitOfAnothersChildIsReadFromItsZombie(t *testing.T) {
	parent := exec.Command("sh", "-c", "sleep 600 & echo $!; exec sleep 600") // which never reaps
	parent.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	output, err := parent.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, parent.Start())
	defer func() { _, _ = unix.Kill(-parent.Process.Pid, unix.SIGKILL), parent.Wait() }()
	var pid int
	_, err = fmt.Fscanln(bufio.NewReader(output), &pid)
	require.NoError(t, err)

	p, err := Open(pid, func() bool { return true })
	require.NoError(t, err)
	require.NoError(t, p.Signal(unix.SIGKILL))
	assert.Equal(t, Exit{Code: 137, Known: true, Time: p.Exit().Time}, p.Exit())
}

func TestChildrenOfOSExecKeepTheirExits(t *testing.T) {
	require.NoError(t, ReapOrphans())
	for range 200 {
		require.EqualError(t, exec.Command("false").Run(), "exit status 1")
	}
}

func TestWhatAHelperLeavesInThisSessionIsReaped(t *testing.T) {
	require.NoError(t, ReapOrphans())
	output, err := exec.Command("sh", "-c", "sleep 600 >/dev/null 2>&1 & echo $!").Output()
	require.NoError(t, err)
	var pid int
	_, err = fmt.Sscan(string(output), &pid)
	require.NoError(t, err)
	require.NoError(t, unix.Kill(pid, unix.SIGKILL))
	awaitReaping(t, pid)
}
