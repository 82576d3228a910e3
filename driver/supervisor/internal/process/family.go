package process

import (
	"maps"
	"runtime"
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
}

// Family is a program with its descendants.
type Family struct {
	launcher *Launcher
	leader   leader
	terminal int
	started  time.Time
	heir     bool          // it started in an empty runner, so PID 1's orphans are its own
	exited   chan struct{} // closed when the leader has been reaped

	// The rest is guarded by the launcher's mu.
	keeper    *keeper  // nil if there never was one, or it is gone
	empty     bool     // the keeper saw the last member end
	foreign   sessions // of other families
	alone     bool     // since it started, the cgroup has held no other family
	cpuBefore time.Duration
	meter     meter
	size      int  // at the last scan
	exit      exit // the leader's
	ended     time.Time
	finished  bool // Wait has returned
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

func (f *Family) record(ended exit) {
	if ended.PID == f.leader.PID && f.ended.IsZero() {
		f.exit, f.ended = ended, time.Now()
		close(f.exited)
	}
	f.meter.addExit(ended, f.leader.Inherited)
}

// members also reports whether they are all the processes that there are.
func (f *Family) members() (members []procfs.Process, all bool) {
	if f.empty {
		return nil, false
	}
	table := f.launcher.proc.Processes()
	living := sessionsOf(table)
	maps.DeleteFunc(f.foreign, func(session int, _ bool) bool { return !living[session] && !f.launcher.keeps(session) })
	if f.keeper != nil {
		return descendants(table, f.keeper.pid, nil), false
	}
	members = descendants(table, 1, f.foreign)
	return members, len(members) == len(table)
}

func (f *Family) sample() progress {
	l := f.launcher
	l.mu.Lock()
	defer l.mu.Unlock()
	f.readCgroupCPU()
	if !f.alone || f.meter.cpu >= minWork {
		f.scan()
	}
	return progress{time.Since(f.started), f.meter.cpu, f.size}
}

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

// readCgroupCPU also catches children that nobody waited for, whose time the kernel adds to no process.
func (f *Family) readCgroupCPU() {
	if f.alone {
		f.meter.cpu = max(f.meter.cpu, f.launcher.cgroup.OthersCPU()-f.cpuBefore)
	}
}

func (f *Family) finish(kill wire.Kill) Result {
	l := f.launcher
	l.mu.Lock()
	defer l.mu.Unlock()
	survivors := l.reapChildren()
	if survivors && kill == "" {
		members, _ := f.members()
		var seen sample
		for _, member := range members {
			seen.cpu += member.CPU
		}
		f.meter.addSample(seen)
	}
	f.readCgroupCPU()
	if f.leader.Borrowed {
		if survivors {
			takeForeground(f.terminal)
		}
		releaseTerminal(f.terminal)
	}
	f.finished = true
	l.tidy()

	usage := wire.Usage{Wall: f.ended.Sub(f.started), CPU: f.meter.cpu, PeakMemory: f.meter.peak()}
	return Result{ExitCode: f.exit.ExitCode, Signal: f.exit.Signal, Kill: kill, Usage: usage}
}
