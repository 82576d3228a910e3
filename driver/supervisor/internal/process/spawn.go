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

// Program describes a process to start. It travels to a keeper as JSON.
type Program struct {
	Path     string
	Args     []string
	Env      []string
	Dir      string
	Account  account.Account
	Terminal bool
	Stdio    [3]int
	Traced   bool
}

// leader is the process that a program starts as. It leads its own process group.
type leader struct {
	PID int
	// ParentMemory is the parent's resident size at the fork. The kernel starts the child's high-water mark there.
	ParentMemory int64
	// ParentLeadsSession says that the program's terminal is the parent's controlling terminal, which the parent must
	// release.
	ParentLeadsSession bool
}

// spawn starts a program as a child of this process.
//
// When the leader of a terminal's session exits, the kernel sends SIGHUP to the foreground group, which holds the jobs
// that a script started with "&". So that they outlive the script, this process leads the session in its place. It can
// do so for one terminal at a time; otherwise the program leads its own.
func spawn(self *procfs.Self, p Program, mayLeadSession bool) (leader, error) {
	var l leader
	attributes := &syscall.SysProcAttr{
		Credential: &syscall.Credential{Uid: p.Account.UID, Gid: p.Account.GID, Groups: p.Account.Groups},
		Ptrace:     p.Traced,
	}
	if l.ParentLeadsSession = mayLeadSession && p.Terminal && unix.IoctlSetInt(p.Stdio[0], unix.TIOCSCTTY, 0) == nil; l.ParentLeadsSession {
		attributes.Foreground, attributes.Ctty = true, p.Stdio[0]
	} else {
		attributes.Setsid, attributes.Setctty = true, p.Terminal
	}
	files := []uintptr{uintptr(p.Stdio[0]), uintptr(p.Stdio[1]), uintptr(p.Stdio[2])}
	l.ParentMemory = self.ResetPeak()
	var err error
	self.WithHighestOOMScore(func() {
		l.PID, err = syscall.ForkExec(p.Path, p.Args, &syscall.ProcAttr{Dir: p.Dir, Env: p.Env, Files: files, Sys: attributes})
	})
	if err == nil {
		return l, nil
	}
	if l.ParentLeadsSession {
		releaseTerminal(p.Stdio[0])
	}
	if p.Dir != "" {
		return leader{}, fmt.Errorf("start %s in %s: %w", p.Path, p.Dir, err)
	}
	return leader{}, fmt.Errorf("start %s: %w", p.Path, err)
}

// releaseTerminal gives up the controlling terminal. The kernel sends SIGHUP to its foreground group.
func releaseTerminal(fd int) { _ = unix.IoctlSetInt(fd, unix.TIOCNOTTY, 0) }

// takeForeground makes this process the terminal's foreground group, so that releaseTerminal's SIGHUP reaches no
// background job. The kernel allows that only while SIGTTOU is blocked or ignored.
func takeForeground(fd int) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var blocked, before unix.Sigset_t
	blocked.Val[0] = 1 << (unix.SIGTTOU - 1)
	_ = unix.PthreadSigmask(unix.SIG_BLOCK, &blocked, &before)
	_ = unix.IoctlSetPointerInt(fd, unix.TIOCSPGRP, os.Getpid())
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil)
}
