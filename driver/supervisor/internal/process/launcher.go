// Package process starts programs, measures them, and kills them with all their descendants.
//
// A program and its descendants are a family. While a runner has no other process, which is the rule, PID 1 starts the
// program itself, and every orphan is that family's. Otherwise a keeper, a subreaper of the family's own, stands in
// between and holds its orphans; that costs the start of a second process. Without subreapers (gVisor), or once a
// keeper was killed, orphans are told apart by their session.
package process

import (
	"cmp"
	"os"
	"os/signal"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"nereus/driver/supervisor/internal/procfs"
	"nereus/shared/slack"
)

// Launcher is the one reaper of PID 1's children.
type Launcher struct {
	subreapers bool

	// mu guards the rest, and the families. It is held from a fork until its id is recorded, so no exit is missed.
	mu       sync.Mutex
	families []*Family // that have not finished, or whose keeper still lives
	proc     procfs.Reader
	self     *procfs.Self
	cgroup   *procfs.Cgroup // nil if the container's is not to be seen
}

// NewLauncher starts to reap, for the rest of the process's life.
func NewLauncher() *Launcher {
	_, _ = unix.Setsid() // a container's runtime has usually done so
	l := &Launcher{self: procfs.OpenSelf(), subreapers: unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == nil}
	if l.subreapers {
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

// Start starts a program. The caller must Wait for it, and keep a terminal open until then.
func (l *Launcher) Start(program Program) (*Family, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f := &Family{launcher: l, terminal: program.Stdio[0], exited: make(chan struct{}), foreign: sessions{}}
	f.heir = !l.reapChildren() && !slices.ContainsFunc(l.families, (*Family).unfinished)
	if !f.heir {
		f.foreign = sessionsOf(l.proc.Processes())
	}
	if f.alone = f.heir && l.cgroup != nil; f.alone {
		f.cpuBefore = l.cgroup.OthersCPU()
	}
	var err error
	f.started = time.Now()
	if f.heir || !l.subreapers {
		slack.Without(func() { f.leader, err = spawn(l.self, program, l.subreapers) })
	} else {
		err = f.startWithKeeper(program)
		f.started = time.Now()
	}
	if err != nil {
		return nil, err
	}
	l.introduce(f)
	if f.keeper != nil {
		go l.followKeeper(f, f.keeper)
	}
	return f, nil
}

// introduce tells the other families that the new one's processes are not theirs.
func (l *Launcher) introduce(f *Family) {
	for _, other := range l.families {
		other.alone = false
		other.foreign[f.leader.PID] = true
		if f.keeper != nil {
			other.foreign[f.keeper.pid] = true
		}
	}
	l.families = append(l.families, f)
}

// reapChildren reports whether PID 1 has children left.
func (l *Launcher) reapChildren() bool {
	for {
		ended, err := nextExit(unix.WNOHANG, l.keeps)
		if ended.PID == 0 {
			return err == nil
		}
		if f := l.familyOf(ended.PID); f != nil {
			f.record(ended)
		}
	}
}

func (l *Launcher) familyOf(child int) (owner *Family) {
	for _, f := range l.families {
		if f.leader.PID == child {
			return f
		}
		// A keeper leads a session, and so is foreign to the heir.
		if f.heir && !f.foreign[child] {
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
	l.tidy()
}

// tidy forgets finished families. Their background children pass to PID 1, unless a family there would take them for
// its own.
func (l *Launcher) tidy() {
	claimed := slices.ContainsFunc(l.families, func(f *Family) bool { return !f.finished && f.keeper == nil && !f.empty })
	l.families = slices.DeleteFunc(l.families, func(f *Family) bool {
		if f.finished && f.keeper != nil && !claimed {
			f.keeper.dismiss()
			return true
		}
		return f.finished && f.keeper == nil
	})
}

// keeps reports whether a process is a family's keeper.
func (l *Launcher) keeps(pid int) bool {
	return slices.ContainsFunc(l.families, func(f *Family) bool { return f.keeper != nil && f.keeper.pid == pid })
}
