package process

import (
	"fmt"
	"maps"
	"os"
	"os/signal"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// ownerPatience is how long a child that has exited is left to the goroutine that started it.
	ownerPatience = 2 * time.Second
	// exitMemory is how long the exit of a reaped process waits for whoever follows it.
	exitMemory = time.Minute
)

// ReapOrphans makes this process the parent of all its descendants whose own parent exits, and reaps them from then on.
// That is how a container's exit code gets here, although the runtime that started it is long gone.
//
// Children in this process's own session are left to os/exec. One in another session is reaped here, so its exit is to
// be had from Descendant only.
var ReapOrphans = sync.OnceValue(func() error {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("become a subreaper: %w", err)
	}
	exits := make(chan os.Signal, 1)
	signal.Notify(exits, unix.SIGCHLD)
	go func() {
		for range exits {
			reapAll()
		}
	}()
	return nil
})

func reapAll() {
	ownSession, _ := unix.Getsid(0) // cannot fail for the caller
	for pid := zombie(unix.P_ALL, 0); pid > 0; pid = zombie(unix.P_ALL, 0) {
		if session, err := unix.Getsid(pid); err == nil && session != ownSession || abandoned(pid) {
			reaped.Lock()
			reaped.reap(pid)
			reaped.Unlock()
		}
	}
}

// abandoned waits for a zombie's owner to reap it. None does if it is what a helper program has left behind.
func abandoned(pid int) bool {
	for pause := time.Millisecond; pause < ownerPatience; pause *= 2 {
		if time.Sleep(pause); zombie(unix.P_PID, pid) == 0 {
			return false
		}
	}
	return true
}

// zombie returns the id of one of those children that has exited, without reaping it, or else 0.
func zombie(kind, id int) int {
	var info unix.Siginfo
	if unix.Waitid(kind, id, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil) != nil {
		return 0
	}
	type childInfo struct {
		_   [3]int32
		_   [0]uintptr // the fields that differ by signal are aligned like a pointer
		pid int32
	}
	return int((*childInfo)(unsafe.Pointer(&info)).pid)
}

// reapOwn returns the exit of a child of this process, whether that is reaped already or not.
func reapOwn(handle, pid int, since time.Time) (Exit, bool) {
	reaped.Lock()
	defer reaped.Unlock()
	if zombie(unix.P_PIDFD, handle) == pid {
		reaped.reap(pid)
	}
	return reaped.find(pid, since)
}

var reaped = recentExits{byID: map[int]Exit{}}

// recentExits are those of the children that were reaped. Its methods need its lock.
type recentExits struct {
	sync.Mutex
	byID   map[int]Exit
	pruned time.Time
}

func (r *recentExits) reap(pid int) {
	var status unix.WaitStatus
	if got, _ := unix.Wait4(pid, &status, unix.WNOHANG, nil); got != pid {
		return
	}
	r.byID[pid] = exitWith(status)
	if time.Since(r.pruned) > exitMemory {
		maps.DeleteFunc(r.byID, func(_ int, exit Exit) bool { return time.Since(exit.Time) > exitMemory })
		r.pruned = time.Now()
	}
}

// find ignores an exit before that time, which is of an earlier process with the same id.
func (r *recentExits) find(pid int, since time.Time) (Exit, bool) {
	exit, found := r.byID[pid]
	return exit, found && !exit.Time.Before(since)
}
