package process

import (
	"maps"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"nereus/driver/supervisor/internal/procfs"
	"nereus/shared/wire"
)

// Limits end a family. Zero is no limit.
type Limits struct{ Wall, CPU time.Duration }

// Result is how a program ended.
type Result struct {
	ExitCode, Signal int
	Kill             wire.Kill
	Usage            wire.Usage
	LeftProcesses    bool
}

// Family is a program with its descendants.
type Family struct {
	launcher    *Launcher
	leader      leader
	terminal    int // the program's stdin, which is a terminal if leader.ParentLeadsSession
	started     time.Time
	ownsOrphans bool          // it started in an empty runner, so the orphans of PID 1 are its own
	exited      chan struct{} // closed when the leader has been reaped

	// The rest is guarded by the launcher's mu.
	keeper        *keeper       // nil if there never was one, or it is gone
	empty         bool          // the keeper saw the last member end
	otherSessions sessions      // whose processes are not this family's
	aloneInCgroup bool          // since it started, the cgroup has held no other family
	cpuBefore     time.Duration // the cgroup's CPU time at the start
	meter         meter
	size          int  // the number of members at the last scan
	exit          exit // the leader's
	ended         time.Time
	finished      bool // Wait has returned
	// ignoresChildren says that a member was seen to ignore SIGCHLD.
	ignoresChildren bool
}

func (f *Family) unfinished() bool { return !f.finished }

// Signal signals the program's process group.
func (f *Family) Signal(signal int) {
	f.launcher.mu.Lock()
	defer f.launcher.mu.Unlock()
	f.signalGroup(unix.Signal(signal))
}

func (f *Family) signalGroup(signal unix.Signal) {
	if f.ended.IsZero() && unix.Kill(-f.leader.PID, signal) != nil {
		_ = unix.Kill(f.leader.PID, signal) // it has moved to another group
	}
}

// Wait returns when the program has ended. At a limit, or once cancel is closed, it kills the whole family first; after
// any other end, background children live on.
func (f *Family) Wait(limits Limits, cancel <-chan struct{}) Result {
	timer := time.NewTimer(nextCheck(limits, progress{}, runtime.NumCPU()))
	defer timer.Stop()
	for {
		select {
		case <-f.exited:
			return f.finish("")
		case <-cancel:
			return f.finish(f.kill(wire.KilledOnRequest))
		case <-timer.C:
		}
		if limits.Wall > 0 && time.Since(f.started) >= limits.Wall {
			return f.finish(f.kill(wire.KilledAtTimeLimit))
		}
		now := f.sample()
		if limits.CPU > 0 && now.cpu >= limits.CPU {
			return f.finish(f.kill(wire.KilledAtCPULimit))
		}
		timer.Reset(nextCheck(limits, now, runtime.NumCPU()))
	}
}

// record accounts for a member that has been reaped. If it is the leader, the program has ended.
func (f *Family) record(ended exit) {
	if ended.PID == f.leader.PID && f.ended.IsZero() {
		f.exit, f.ended = ended, time.Now()
		close(f.exited)
	}
	f.meter.addExit(ended, f.leader.ParentMemory)
}

// members returns the family's processes, and whether the runner has no others besides PID 1.
func (f *Family) members() (members []procfs.Process, all bool) {
	return f.membersIn(f.launcher.proc.Processes())
}

func (f *Family) membersIn(table []procfs.Process) (members []procfs.Process, all bool) {
	if f.empty {
		return nil, false
	}
	living := sessionsOf(table)
	// The id of a session that has ended may be given to one of this family's.
	maps.DeleteFunc(f.otherSessions, func(session int, _ bool) bool { return !living[session] && !f.launcher.isKeeper(session) })
	if f.keeper != nil {
		return descendants(table, f.keeper.pid, nil), false
	}
	members = descendants(table, 1, f.otherSessions)
	return members, len(members) == len(table)
}

// sample measures the running family.
func (f *Family) sample() progress {
	l := f.launcher
	l.mu.Lock()
	defer l.mu.Unlock()
	f.readCgroupCPU()
	if !f.aloneInCgroup || f.meter.cpu >= minCPUToScan {
		f.scan()
	}
	return progress{time.Since(f.started), f.meter.cpu, f.size}
}

// scan reads the CPU time and memory of each member from /proc.
func (f *Family) scan() {
	l := f.launcher
	members, _ := f.members()
	var seen sample
	for _, member := range members {
		memory := l.proc.Memory(member.PID)
		seen.cpu += member.CPU
		seen.private += memory.Private
		seen.files = max(seen.files, memory.Files)
	}
	if l.cgroup != nil && len(members) > 1 && seen.private > f.meter.sampledPeak {
		// The sum counts a page once for each process that shares it after a fork.
		if total := l.cgroup.Memory(); total > 0 {
			seen.private = min(seen.private, total)
		}
	}
	f.meter.addSample(seen)
	f.size = len(members)
}

// readCgroupCPU takes the CPU time from the cgroup while no other family is in it, and otherwise only that of children that
// nobody waited for, which /proc lacks.
func (f *Family) readCgroupCPU() {
	if f.aloneInCgroup {
		f.meter.cpu = max(f.meter.cpu, f.launcher.cgroup.OthersCPU()-f.cpuBefore)
	} else {
		f.launcher.chargeUnseenCPU()
	}
}

// finish takes the last measurement of a program that has ended, and gives up its terminal.
func (f *Family) finish(kill wire.Kill) Result {
	l := f.launcher
	l.mu.Lock()
	defer l.mu.Unlock()
	survivors, left := l.reapChildren(), false
	f.readCgroupCPU()
	if survivors && kill == "" {
		members, _ := f.members()
		var seen sample
		for _, member := range members {
			seen.cpu += member.CPU
		}
		f.meter.addSample(seen)
		// A scan can miss a process that keeps forking and exiting.
		left = f.aloneInCgroup || slices.ContainsFunc(members, func(member procfs.Process) bool { return !member.Zombie })
	}
	if f.leader.ParentLeadsSession {
		if survivors {
			takeForeground(f.terminal)
		}
		releaseTerminal(f.terminal)
	}
	f.finished = true
	l.forgetFinished()

	usage := wire.Usage{Wall: f.ended.Sub(f.started), CPU: f.meter.cpu, PeakMemory: f.meter.peak()}
	return Result{ExitCode: f.exit.ExitCode, Signal: f.exit.Signal, Kill: kill, Usage: usage, LeftProcesses: left}
}
