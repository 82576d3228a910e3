package process

import (
	"time"

	"golang.org/x/sys/unix"

	"nereus/shared/wire"
)

const (
	// killTimeout is how long a family may take to die, once its leader has, before its end is reported anyway. Only a
	// process that is stuck in the kernel takes so long.
	killTimeout = 10 * time.Second
	// maxKillRounds bounds how long the launcher's lock is held. In a runner with no limit on processes, a fork bomb
	// might otherwise yield new members for ever.
	maxKillRounds = 100
)

// kill returns once the family is gone. It returns the reason, or none if the program had already ended.
func (f *Family) kill(reason wire.Kill) wire.Kill {
	if !f.killLeaderGroup() {
		return ""
	}
	giveUp := time.Now().Add(killTimeout)
	for pause := time.Millisecond / 2; ; pause = min(2*pause, 50*time.Millisecond) {
		gone, leaderGone := f.killMembers()
		if leaderGone && (gone || time.Now().After(giveUp)) {
			return reason
		}
		time.Sleep(pause)
	}
}

// killLeaderGroup kills the leader's process group, and reports whether the program was still running.
func (f *Family) killLeaderGroup() bool {
	f.launcher.mu.Lock()
	defer f.launcher.mu.Unlock()
	f.launcher.reapChildren()
	f.signalGroup(unix.SIGKILL)
	return f.ended.IsZero()
}

// killMembers kills every member, and reports whether there was none left to kill, and whether the leader has been
// reaped.
//
// A fork bomb refills each place that a reaped process frees, and a process that keeps forking and exiting is gone
// before it is seen. So nothing is reaped meanwhile, and the keeper is stopped. The zombies then use up the runner's
// limit on processes, and no member can fork any more.
func (f *Family) killMembers() (gone, leaderGone bool) {
	f.launcher.mu.Lock()
	defer f.launcher.mu.Unlock()
	f.launcher.reapChildren()
	if f.keeper != nil {
		f.keeper.signal(unix.SIGSTOP)
		defer f.keeper.signal(unix.SIGCONT)
	}
	f.signalGroup(unix.SIGKILL)
	return f.killUntilNoneIsNew() == 0 && f.keeper == nil, !f.ended.IsZero()
}

// killUntilNoneIsNew kills until the process table shows no member that it has not killed, and returns their count.
func (f *Family) killUntilNoneIsNew() int {
	killed := map[int]bool{}
	for range maxKillRounds {
		if !f.killNewMembers(killed) {
			break
		}
	}
	return len(killed)
}

func (f *Family) killNewMembers(killed map[int]bool) (found bool) {
	members, all := f.members()
	if all && len(members) > 0 {
		_ = unix.Kill(-1, unix.SIGKILL) // no fork can outrun this
	}
	for _, member := range members {
		if !killed[member.PID] {
			_ = unix.Kill(member.PID, unix.SIGKILL)
			killed[member.PID], found = true, true
		}
	}
	return found
}
