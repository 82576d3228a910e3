// Package process starts programs, measures them, and kills them with all their descendants.
//
// A program and its descendants are a family, and the program's first process is its leader. The hard part is to know
// whose an orphan is, because the kernel hands every orphan to PID 1. There are three cases.
//
// Usually the runner has no other process when a program starts. PID 1 then starts the program itself, and that family
// owns every orphan.
//
// If there are other processes, PID 1 starts a keeper, and the keeper starts the program. The keeper is a subreaper, so
// the kernel hands the family's orphans to it. That costs the start of a second process.
//
// If the kernel has no subreapers (gVisor), or the keeper was killed, an orphan is the family's unless its session is
// known to be another's.
package process

import (
	"cmp"
	"os"
	"os/signal"
	"slices"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"nereus/driver/supervisor/internal/procfs"
	"nereus/shared/slack"
)

// Launcher starts programs, and reaps the children of PID 1. Nothing else in the process may wait for a child.
type Launcher struct {
	hasSubreapers bool

	// mu guards the fields below, and all families. It is held from a fork until the new id is recorded, so that a
	// program which ends at once is not reaped as a stranger.
	mu       sync.Mutex
	families []*Family // that have not finished, or whose keeper still lives
	proc     procfs.Reader
	self     *procfs.Self
	cgroup   *procfs.Cgroup // nil if the container's is not to be seen
	// chargedCPU is the part of unseenCPU that has been charged, or is from before the latest start.
	chargedCPU time.Duration
}

// NewLauncher starts to reap, for the rest of the process's life.
func NewLauncher() *Launcher {
	_, _ = unix.Setsid() // a container's runtime has usually done so
	l := &Launcher{self: procfs.OpenSelf(), hasSubreapers: kernelHasSubreapers()}
	if l.hasSubreapers {
		l.cgroup = procfs.OpenCgroup("/sys/fs/cgroup/")
	}
	ended := make(chan os.Signal, 1)
	signal.Notify(ended, unix.SIGCHLD)
	go func() {
		for range ended {
			l.mu.Lock()
			l.reapChildren()
			l.mu.Unlock()
		}
	}()
	return l
}

// kernelHasSubreapers reads the setting. Writing it would be no test: a gVisor without subreapers accepts that from the
// first thread of PID 1, and from no other.
func kernelHasSubreapers() bool {
	var isSubreaper int32
	_, _, errno := unix.RawSyscall(unix.SYS_PRCTL, unix.PR_GET_CHILD_SUBREAPER, uintptr(unsafe.Pointer(&isSubreaper)), 0)
	return errno == 0
}

// Start starts a program. The caller must Wait for it, and keep a terminal open until then.
func (l *Launcher) Start(program Program) (*Family, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f := &Family{launcher: l, terminal: program.Stdio[0], exited: make(chan struct{}), otherSessions: sessions{}}
	f.ownsOrphans = !l.reapChildren() && !slices.ContainsFunc(l.families, (*Family).unfinished)
	if !f.ownsOrphans {
		f.otherSessions, l.chargedCPU = sessionsOf(l.proc.Processes()), l.chargeUnseenCPU()
	}
	if f.aloneInCgroup = f.ownsOrphans && l.cgroup != nil; f.aloneInCgroup {
		f.cpuBefore = l.cgroup.OthersCPU()
		l.chargedCPU = f.cpuBefore - reapedCPU()
	}
	var err error
	f.started = time.Now()
	if f.ownsOrphans || !l.hasSubreapers {
		slack.WithDefault(func() { f.leader, err = spawn(l.self, program, l.hasSubreapers) })
	} else {
		err = f.startWithKeeper(program)
		f.started = time.Now()
	}
	if err != nil {
		return nil, err
	}
	l.addFamily(f)
	if f.keeper != nil {
		go l.followKeeper(f, f.keeper)
	}
	return f, nil
}

// addFamily records a new family, and tells the others that its sessions are not theirs.
func (l *Launcher) addFamily(f *Family) {
	for _, other := range l.families {
		other.aloneInCgroup = false
		other.otherSessions[f.leader.PID] = true
		if f.keeper != nil {
			other.otherSessions[f.keeper.pid] = true
		}
	}
	l.families = append(l.families, f)
}

// reapChildren reaps the children that have ended, and reports whether PID 1 has any left.
func (l *Launcher) reapChildren() bool {
	for {
		ended, err := nextExit(unix.WNOHANG, l.isKeeper)
		if ended.PID == 0 {
			return err == nil
		}
		if f := l.familyOf(ended.PID); f != nil {
			f.record(ended)
		}
	}
}

// familyOf returns the family to which a child of PID 1 is accounted, or nil.
func (l *Launcher) familyOf(child int) (owner *Family) {
	for _, f := range l.families {
		if f.leader.PID == child {
			return f
		}
		// A keeper's id is also that of its session, so this leaves out the keepers of other families.
		if f.ownsOrphans && !f.otherSessions[child] {
			owner = f
		}
	}
	return owner
}

// followKeeper records what a keeper reports, until it has no children left or has died.
func (l *Launcher) followKeeper(f *Family, k *keeper) {
	defer k.socket.Close()
	var reaping exit
	var empty bool
	for !empty {
		var next report
		if k.reports.Decode(&next) != nil {
			break
		}
		reaping, empty = cmp.Or(reaping, next.Reaping), next.Empty
		if next.Exit.PID != 0 {
			l.mu.Lock()
			f.record(next.Exit)
			l.mu.Unlock()
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	f.keeper, f.empty = nil, empty
	// A program that a dead keeper has not reaped passes to PID 1, which then learns its exit from the kernel.
	if reaping.PID != 0 && f.ended.IsZero() && unix.Kill(reaping.PID, 0) != nil {
		f.record(reaping)
	}
	l.forgetFinished()
}

// forgetFinished drops the families whose programs have ended, and kills their keepers, so that their background
// processes pass to PID 1. But while a family without a keeper runs, it would take those processes for its own. So the
// keepers live until it has finished.
func (l *Launcher) forgetFinished() {
	orphansOwned := slices.ContainsFunc(l.families, func(f *Family) bool { return !f.finished && f.keeper == nil && !f.empty })
	l.families = slices.DeleteFunc(l.families, func(f *Family) bool {
		if f.finished && f.keeper != nil && !orphansOwned {
			f.keeper.kill()
			return true
		}
		return f.finished && f.keeper == nil
	})
}

// isKeeper reports whether a process is a family's keeper.
func (l *Launcher) isKeeper(pid int) bool {
	return slices.ContainsFunc(l.families, func(f *Family) bool { return f.keeper != nil && f.keeper.pid == pid })
}
