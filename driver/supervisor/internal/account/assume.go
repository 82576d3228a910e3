package account

import (
	"fmt"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Assume runs work with the account's rights, on one thread. The work must not wait for other goroutines.
func (a Account) Assume(work func() error) error {
	if a.UID == 0 {
		return work()
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	defer func() {
		if err := setThreadIDs(Account{}); err != nil {
			panic(err) // this thread would go on with the wrong rights
		}
	}()
	if err := setThreadIDs(a); err != nil {
		return err
	}
	return work()
}

// setThreadIDs changes the effective ids of this thread alone. The real and saved ids stay root's, so the user can
// neither signal nor trace it. Its capabilities are out of effect until it is root again. Setting only the file-system
// ids would be enough, but gVisor lacks them.
func setThreadIDs(a Account) error {
	const unchanged = ^uintptr(0)
	_, _, regained := unix.RawSyscall(unix.SYS_SETRESUID, unchanged, 0, unchanged)
	_, _, groups := unix.RawSyscall(unix.SYS_SETGROUPS, uintptr(len(a.Groups)), uintptr(unsafe.Pointer(unsafe.SliceData(a.Groups))), 0)
	_, _, gid := unix.RawSyscall(unix.SYS_SETRESGID, unchanged, uintptr(a.GID), unchanged)
	_, _, uid := unix.RawSyscall(unix.SYS_SETRESUID, unchanged, uintptr(a.UID), unchanged)
	for _, errno := range []unix.Errno{regained, groups, gid, uid} {
		if errno != 0 {
			return fmt.Errorf("act as user %d: %w", a.UID, errno)
		}
	}
	return nil
}
