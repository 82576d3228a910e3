package process

import (
	"time"

	"golang.org/x/sys/unix"

	"nereus/shared/wire"
)

const (
	// killPatience is how long a family may take to die, once its leader has, before its end is reported anyway. Only a
	// process that is stuck in the kernel takes so long.
	killPatience = 10 * time.Second
	// maxRounds lets go of the launcher now and then, in a runner that has no limit on processes.
	maxRounds = 100
)

// kill returns once the family is gone. It returns the reason, or none if the program had already ended.
func (f *Family) kill(reason wire.Kill) wire.Kill {
	if !f.strikeFirst() {
		return ""
	}
	giveUp := time.Now().Add(killPatience)
	for pause := time.Millisecond / 2; ; pause = min(2*pause, 50*time.Millisecond) {
		gone, leaderGone := f.strike()
		if leaderGone && (gone || time.Now().After(giveUp)) {
			return reason
		}
		time.Sleep(pause)
	}
}

func (f *Family) strikeFirst() bool {
	f.launcher.mu.Lock()
	defer f.launcher.mu.Unlock()
	f.launcher.reapChildren()
	f.signalGroup(unix.SIGKILL)
	return f.ended.IsZero()
}

// strike kills all members. Nothing is reaped meanwhile: the dead then keep their places in the table, where a process
// that keeps changing its id leaves a trail, and in the limit on processes, which starves a fork bomb.
func (f *Family) strike() (gone, leaderGone bool) {
	f.launcher.mu.Lock()
	defer f.launcher.mu.Unlock()
	f.launcher.reapChildren()
	if f.keeper != nil {
		f.keeper.signal(unix.SIGSTOP)
		defer f.keeper.signal(unix.SIGCONT)
	}
	f.signalGroup(unix.SIGKILL)
	return f.strikeAll() == 0 && f.keeper == nil, !f.ended.IsZero()
}

// strikeAll kills until a look at the table shows no new member, and returns their count.
func (f *Family) strikeAll() int {
	struck := map[int]bool{}
	for range maxRounds {
		if !f.strikeNew(struck) {
			break
		}
	}
	return len(struck)
}

func (f *Family) strikeNew(struck map[int]bool) (found bool) {
	members, all := f.members()
	if all && len(members) > 0 {
		_ = unix.Kill(-1, unix.SIGKILL) // no fork can outrun this
	}
	for _, member := range members {
		if !struck[member.PID] {
			_ = unix.Kill(member.PID, unix.SIGKILL)
			struck[member.PID], found = true, true
		}
	}
	return found
}
