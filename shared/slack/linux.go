//go:build linux

package slack

import (
	"syscall"
	"time"
)

func setAllThreads(slack time.Duration) {
	// A direct runner's supervisor has inherited it from the driver, and is spared stopping all its threads.
	if present, _, _ := syscall.RawSyscall(syscall.SYS_PRCTL, syscall.PR_GET_TIMERSLACK, 0, 0); present == uintptr(slack) {
		return
	}
	_, _, _ = syscall.AllThreadsSyscall(syscall.SYS_PRCTL, syscall.PR_SET_TIMERSLACK, uintptr(slack), 0)
}

func setThread(slack time.Duration) {
	_, _, _ = syscall.RawSyscall(syscall.SYS_PRCTL, syscall.PR_SET_TIMERSLACK, uintptr(slack), 0)
}
