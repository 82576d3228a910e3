package process

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"nereus/shared/signals"
)

// exitOf returns the exit of a process that has exited, from the first source that has it. Only a parent is sure to
// get it, and a driver is no parent of what an earlier driver started.
func exitOf(handle, pid int, since time.Time) Exit {
	if exit, found := reapOwn(handle, pid, since); found {
		return exit
	}
	if status, found := statusOfZombie(handle, pid); found {
		return exitWith(status)
	}
	if status, found := statusAfterReaping(handle); found {
		return exitWith(status)
	}
	return Exit{Time: time.Now()}
}

func exitWith(status unix.WaitStatus) Exit {
	exit := Exit{Code: status.ExitStatus(), Known: true, Time: time.Now()}
	if status.Signaled() {
		exit.Code = signals.ExitBase + int(status.Signal())
	}
	return exit
}

// statusOfZombie succeeds until the process's parent has reaped it.
func statusOfZombie(handle, pid int) (unix.WaitStatus, bool) {
	const statusField = 52 - 3 // as proc(5) counts them, less those up to the name, which may hold spaces
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	if stillHasID := unix.PidfdSendSignal(handle, 0, nil, 0) == nil; !stillHasID || len(fields) <= statusField {
		return 0, false
	}
	// A reader that may not trace the process is shown 0, and so is one that meets it while it is being reaped.
	status, _ := strconv.Atoi(string(fields[statusField]))
	return unix.WaitStatus(status), status != 0
}

// statusAfterReaping succeeds on Linux 6.15 and later.
func statusAfterReaping(handle int) (unix.WaitStatus, bool) {
	info := unix.PidfdInfo{Mask: unix.PIDFD_INFO_EXIT}
	err := unix.IoctlPidfdInfo(handle, &info)
	return unix.WaitStatus(info.Exit_code), err == nil && info.Mask&unix.PIDFD_INFO_EXIT != 0
}
