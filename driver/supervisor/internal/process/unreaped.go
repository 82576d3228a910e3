package process

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"nereus/driver/supervisor/internal/procfs"
)

// A process that ignores SIGCHLD has the kernel reap its children, and their CPU time then shows nowhere in /proc. A family
// that is alone is measured by the cgroup, which misses nothing. Beside others, the time that the cgroup has and /proc lacks
// is charged to the families that were seen to ignore that signal. SA_NOCLDWAIT has the same effect and cannot be seen, so if
// nobody ignores it, all running families are charged.

// unseenCPU returns the CPU time that the cgroup has counted and no process has, and the processes.
func (l *Launcher) unseenCPU() (time.Duration, []procfs.Process) {
	unseen := l.cgroup.OthersCPU() - reapedCPU() // first, so that what runs during the scan is not taken for unseen
	table := l.proc.Processes()
	for _, p := range table {
		unseen -= p.CPU
	}
	return unseen, table
}

// reapedCPU returns the time of the children that PID 1 has reaped.
func reapedCPU() time.Duration {
	var usage unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_CHILDREN, &usage) // cannot fail with these arguments
	return cpuOf(usage)
}

// chargeUnseenCPU charges the time that has gone unseen since the last call, and returns all there is.
func (l *Launcher) chargeUnseenCPU() time.Duration {
	if l.cgroup == nil {
		return 0
	}
	unseen, table := l.unseenCPU()
	rounding := time.Duration(len(table)) * 2 * procfs.Tick // /proc rounds user and system time down
	if unseen-rounding > l.chargedCPU {
		// A scan misses a child that is reaped after its parent was read. The next one finds its time with the parent.
		again, _ := l.unseenCPU()
		unseen = min(unseen, again)
	}
	due := max(unseen-rounding-l.chargedCPU, 0)
	l.chargedCPU += due

	ignores := func(p procfs.Process) bool { return p.IgnoresChildren }
	anyoneSeen := slices.ContainsFunc(table, ignores)
	for _, f := range l.families {
		members, _ := f.membersIn(table)
		f.ignoresChildren = f.ignoresChildren || slices.ContainsFunc(members, ignores)
		anyoneSeen = anyoneSeen || f.ignoresChildren && !f.finished
	}
	for _, f := range l.families {
		if f.ignoresChildren || !anyoneSeen {
			f.meter.addUnseen(due)
		}
	}
	return unseen
}
