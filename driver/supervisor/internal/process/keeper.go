package process

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"nereus/driver/supervisor/internal/fdio"
	"nereus/driver/supervisor/internal/procfs"
	"nereus/driver/supervisor/internal/threads"
	"nereus/shared/slack"
)

// KeeperCommand is the argument on which the supervisor's file must call Keep.
const KeeperCommand = "keep"

const (
	// keeperSocket is the descriptor on which a keeper reads its Program and writes its reports. The program's three
	// streams have the next numbers.
	keeperSocket  = 3
	keeperThreads = 1
	// keeperStartTimeout bounds the wait for a keeper that a privileged program has stopped before its first report.
	keeperStartTimeout = 10 * time.Second
)

var errKeeperLost = errors.New("its keeper process died; the runner may be out of processes or memory")

// report is one message of a keeper: Forking, then Started or Error, then any number of Exit, then Empty.
//
// A privileged program can kill its keeper at any moment, as `kill -9 -1` does. Its own result must not change by that,
// so the keeper announces the two steps that would otherwise lose something with it.
type report struct {
	// Forking says that the program may exist from now on, even if Started never comes.
	Forking bool   `json:",omitempty"`
	Started leader `json:",omitzero"`
	Error   string `json:",omitempty"`
	// Reaping is the program's exit, sent while the kernel still has it. The same Exit follows.
	Reaping exit `json:",omitzero"`
	Exit    exit `json:",omitzero"`
	Empty   bool `json:",omitempty"`
}

// Keep is the main function of a keeper. It starts one program, adopts every orphan below it, and reports their exits
// until none is left.
func Keep() {
	for fd := keeperSocket; fd <= keeperSocket+3; fd++ {
		unix.CloseOnExec(fd)
	}
	socket := os.NewFile(keeperSocket, "supervisor")
	reports := json.NewEncoder(socket)
	var program Program
	err := errors.Join(json.NewDecoder(socket).Decode(&program),
		os.NewSyscallError("become a subreaper", unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)))
	var started leader
	if err == nil {
		threads.Reserve(keeperThreads)
		program.Stdio = [3]int{keeperSocket + 1, keeperSocket + 2, keeperSocket + 3}
		self := procfs.OpenSelf()
		_ = reports.Encode(report{Forking: true})
		started, err = spawn(self, program, true)
	}
	// A program inherits ignored signals, so they are ignored only once it has started.
	signal.Ignore(unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU)
	if err != nil {
		_ = reports.Encode(report{Error: err.Error()})
		return
	}
	_ = reports.Encode(report{Started: started})
	for i, fd := range program.Stdio {
		if i > 0 || !started.ParentLeadsSession {
			_ = unix.Close(fd)
		}
	}
	reportExits(reports, started, program.Stdio[0])
}

// reportExits reaps the keeper's children until none is left.
func reportExits(reports *json.Encoder, program leader, terminal int) {
	for {
		ended, err := nextExit(unix.WNOWAIT, func(int) bool { return false })
		if err != nil {
			_ = reports.Encode(report{Empty: true})
			return
		}
		if ended.PID == program.PID {
			if program.ParentLeadsSession {
				// This is takeForeground without locking a thread, for which a full process table may have no room.
				// SIGTTOU is ignored here.
				_ = unix.IoctlSetPointerInt(terminal, unix.TIOCSPGRP, os.Getpid())
			}
			_ = reports.Encode(report{Reaping: ended})
		}
		reap(ended.PID)
		_ = reports.Encode(report{Exit: ended})
	}
}

// keeper is PID 1's connection to a keeper process.
type keeper struct {
	pid     int
	socket  *fdio.File
	reports *json.Decoder
}

// startWithKeeper starts the family's program below a new keeper.
func (f *Family) startWithKeeper(program Program) error {
	var k *keeper
	var err error
	slack.WithDefault(func() { k, err = forkKeeper(program.Stdio) })
	if err != nil {
		return fmt.Errorf("start %s: %w", program.Path, err)
	}
	last := k.start(program)
	if last.Started.PID != 0 {
		f.keeper, f.leader = k, last.Started
		f.leader.ParentLeadsSession = false // the keeper has the terminal, not PID 1
		return nil
	}
	_ = k.socket.Close()
	if last.Error != "" {
		return errors.New(last.Error)
	}
	k.kill()
	reap(k.pid) // after which its children are PID 1's
	if last.Forking {
		members, _ := f.members()
		if f.leader.PID = firstOrphanAfter(members, k.pid); f.leader.PID != 0 {
			return nil
		}
	}
	return fmt.Errorf("start %s: %w", program.Path, errKeeperLost)
}

// start sends the program, and returns the report of its start. If the keeper dies first, it returns the last report.
func (k *keeper) start(program Program) (last report) {
	timeout := time.AfterFunc(keeperStartTimeout, k.kill)
	defer timeout.Stop()
	if json.NewEncoder(k.socket).Encode(program) != nil {
		return last
	}
	for {
		var next report
		if k.reports.Decode(&next) != nil {
			return last
		}
		if last = next; !last.Forking {
			return last
		}
	}
}

func forkKeeper(stdio [3]int) (*keeper, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(ends[1])
	pid, err := syscall.ForkExec("/proc/self/exe", []string{"nereus", KeeperCommand}, &syscall.ProcAttr{
		Env:   []string{"GOMAXPROCS=1", "GODEBUG=asyncpreemptoff=1"},
		Files: []uintptr{0, 1, 2, uintptr(ends[1]), uintptr(stdio[0]), uintptr(stdio[1]), uintptr(stdio[2])},
		Sys:   &syscall.SysProcAttr{Setsid: true},
	})
	if err = errors.Join(err, unix.SetNonblock(ends[0], true)); err != nil {
		_ = unix.Close(ends[0])
		return nil, err
	}
	socket := fdio.New(ends[0])
	return &keeper{pid, socket, json.NewDecoder(socket)}, nil
}

func (k *keeper) signal(signal unix.Signal) { _ = unix.Kill(k.pid, signal) }

// kill ends the keeper alone. Its children pass to PID 1.
func (k *keeper) kill() { k.signal(unix.SIGKILL) }
