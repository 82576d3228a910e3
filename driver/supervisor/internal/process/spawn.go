package process

import (
	"fmt"
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"nereus/driver/supervisor/internal/account"
	"nereus/driver/supervisor/internal/procfs"
)

// Program is all that it takes to start one.
type Program struct {
	Path     string
	Args     []string
	Env      []string
	Dir      string
	Account  account.Account
	Terminal bool
	Stdio    [3]int
}

// leader is the process that a program starts as. It leads its own process group.
type leader struct {
	PID int
	// Inherited is its parent's size, at which the kernel starts its mark of peak memory.
	Inherited int64
	// Borrowed says that the parent leads the session of the program's terminal, and must release it.
	Borrowed bool
}

// spawn starts a program as a child of this process.
//
// When the leader of a terminal's session exits, the kernel hangs up on the jobs that a script left in the background.
// So that they live on, this process leads the session if it may borrow the terminal.
func spawn(self *procfs.Self, p Program, borrow bool) (leader, error) {
	var l leader
	attributes := &syscall.SysProcAttr{
		Credential: &syscall.Credential{Uid: p.Account.UID, Gid: p.Account.GID, Groups: p.Account.Groups},
	}
	if l.Borrowed = borrow && p.Terminal && unix.IoctlSetInt(p.Stdio[0], unix.TIOCSCTTY, 0) == nil; l.Borrowed {
		attributes.Foreground, attributes.Ctty = true, p.Stdio[0]
	} else {
		attributes.Setsid, attributes.Setctty = true, p.Terminal
	}
	files := []uintptr{uintptr(p.Stdio[0]), uintptr(p.Stdio[1]), uintptr(p.Stdio[2])}
	l.Inherited = self.ResetPeak()
	var err error
	self.Expendable(func() {
		l.PID, err = syscall.ForkExec(p.Path, p.Args, &syscall.ProcAttr{Dir: p.Dir, Env: p.Env, Files: files, Sys: attributes})
	})
	if err == nil {
		return l, nil
	}
	if l.Borrowed {
		releaseTerminal(p.Stdio[0])
	}
	if p.Dir != "" {
		return leader{}, fmt.Errorf("start %s in %s: %w", p.Path, p.Dir, err)
	}
	return leader{}, fmt.Errorf("start %s: %w", p.Path, err)
}

// releaseTerminal gives up a borrowed terminal, which hangs up on its foreground group.
func releaseTerminal(fd int) { _ = unix.IoctlSetInt(fd, unix.TIOCNOTTY, 0) }

// takeForeground makes this process the one that is hung up on. It is allowed only with SIGTTOU blocked.
func takeForeground(fd int) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var blocked, before unix.Sigset_t
	blocked.Val[0] = 1 << (unix.SIGTTOU - 1)
	_ = unix.PthreadSigmask(unix.SIG_BLOCK, &blocked, &before)
	_ = unix.IoctlSetPointerInt(fd, unix.TIOCSPGRP, os.Getpid())
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil)
}
