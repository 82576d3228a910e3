package main

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"nereus/driver/supervisor/internal/process"
	"nereus/shared/wire"
)

// startBusyRunner returns a runner with a background process, so that each program gets a keeper.
func startBusyRunner(t *testing.T) *runner {
	r := startRunner(t)
	r.shell("sleep 200 &")
	return r
}

// keepers returns the ids that the runner's keepers have outside its namespace.
func (r *runner) keepers() (pids []int) {
	dirs, err := filepath.Glob("/proc/[0-9]*")
	require.NoError(r.t, err)
	for _, dir := range dirs {
		status, _ := os.ReadFile(dir + "/status")
		if !strings.Contains(string(status), fmt.Sprintf("\nPPid:\t%d\n", r.process.Process.Pid)) {
			continue
		}
		if line, _ := os.ReadFile(dir + "/cmdline"); string(line) == "nereus\x00"+process.KeeperCommand+"\x00" {
			pid, _ := strconv.Atoi(filepath.Base(dir))
			pids = append(pids, pid)
		}
	}
	return pids
}

// waitingKeeper returns the only keeper, and its thread that waits for children.
func (r *runner) waitingKeeper() (pid, thread int) {
	r.eventually(func() bool {
		keepers := r.keepers()
		if len(keepers) != 1 {
			return false
		}
		pid = keepers[0]
		dirs, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*", pid))
		for _, dir := range dirs {
			call, _ := os.ReadFile(dir + "/syscall")
			if number, _, _ := strings.Cut(string(call), " "); number == strconv.Itoa(unix.SYS_WAITID) || number == strconv.Itoa(unix.SYS_WAIT4) {
				thread, _ = strconv.Atoi(filepath.Base(dir))
			}
		}
		return thread != 0
	})
	return pid, thread
}

// awaitStop reports whether a traced thread has stopped; otherwise it has ended.
func awaitStop(t *testing.T, thread int) bool {
	var status unix.WaitStatus
	_, err := unix.Wait4(thread, &status, unix.WALL, nil)
	require.NoError(t, err)
	return status.Stopped()
}

// The test steps the keeper through the system calls with which it handles the program's exit, and kills it one step
// later each time, until it gets to end by itself.
func TestTheExitCodeSurvivesAKeeperKilledAtAnyStep(t *testing.T) {
	r := startBusyRunner(t)
	runtime.LockOSThread() // the tracer is a thread
	defer runtime.UnlockOSThread()
	for steps, alive := 1, true; alive; steps++ {
		s := r.start(wire.Spec{Command: "read; exit 7", Pipes: true})
		keeper, thread := r.waitingKeeper()
		require.NoError(t, unix.PtraceSeize(thread))
		require.NoError(t, unix.PtraceInterrupt(thread))
		require.True(t, awaitStop(t, thread))
		s.write("\n")
		for step := 0; step < steps && alive; step++ {
			_ = unix.PtraceSyscall(thread, 0) // fails if another thread is ending the keeper
			alive = awaitStop(t, thread)
		}
		if alive {
			_ = unix.Kill(keeper, unix.SIGKILL)
			require.False(t, awaitStop(t, thread))
		}
		ended := s.finish().ended
		require.Equal(t, []int{7, 0}, []int{ended.ExitCode, ended.Signal}, "killed after %d steps", steps)
	}
}

func TestAProgramRunsThoughItsKeeperDiedBeforeNamingIt(t *testing.T) {
	r := startBusyRunner(t)
	r.shell(`printf '#!/bin/sh\necho ran; exit 7' >script; chmod +x script`)
	r.eventually(func() bool { return len(r.keepers()) == 0 })

	// A lease on the file holds the program in its exec, and so the keeper in its fork.
	script, err := os.Open(r.dir + "/work/script")
	require.NoError(t, err)
	defer script.Close()
	_, err = unix.FcntlInt(script.Fd(), unix.F_SETLEASE, unix.F_WRLCK)
	require.NoError(t, err)
	s := r.start(wire.Spec{Args: []string{"./script"}, Pipes: true})
	r.eventually(func() bool {
		lease, _ := unix.FcntlInt(script.Fd(), unix.F_GETLEASE, 0)
		return lease != unix.F_WRLCK
	})
	keepers := r.keepers()
	require.Len(t, keepers, 1)
	require.NoError(t, unix.Kill(keepers[0], unix.SIGKILL))
	_, err = unix.FcntlInt(script.Fd(), unix.F_SETLEASE, unix.F_UNLCK)
	require.NoError(t, err)

	require.Empty(t, s.finish().ended.StartError)
	require.Equal(t, "ran\n", s.stdout.String())
	require.Equal(t, 7, s.ended.ExitCode)
	require.Equal(t, 1, r.sleepers(200))
}

func TestAStoppedKeeperDelaysNoEnding(t *testing.T) {
	r := startBusyRunner(t)
	s := r.start(wire.Spec{Command: "read; kill -STOP $PPID; exit 7", Privileged: true, Pipes: true})
	r.waitingKeeper()
	s.write("\n")
	require.Equal(t, 7, s.finish().ended.ExitCode)
}
