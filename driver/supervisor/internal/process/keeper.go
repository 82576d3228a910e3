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
	// keeperSocket is the keeper's descriptor for its Program and its reports. The program's streams follow it.
	keeperSocket  = 3
	keeperThreads = 1
	// keeperPatience bounds the wait for a keeper that a privileged program has stopped.
	keeperPatience = 10 * time.Second
)

var errKeeperLost = errors.New("its keeper process died; the runner may be out of processes or memory")

// report is one message of a keeper: first Started or Error, then any number of Exit, then Empty.
type report struct {
	Started leader `json:",omitzero"`
	Error   string `json:",omitempty"`
	Exit    exit   `json:",omitzero"`
	Empty   bool   `json:",omitempty"`
}

// Keep is the life of a keeper: it starts one program, adopts every orphan below it, and reports their ends until none
// is left.
func Keep() {
	for fd := keeperSocket; fd <= keeperSocket+3; fd++ {
		unix.CloseOnExec(fd)
	}
	socket := os.NewFile(keeperSocket, "supervisor")
	reports := json.NewEncoder(socket)
	var program Program
	err := errors.Join(json.NewDecoder(socket).Decode(&program), unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
	var started leader
	if err == nil {
		threads.Reserve(keeperThreads)
		program.Stdio = [3]int{keeperSocket + 1, keeperSocket + 2, keeperSocket + 3}
		started, err = spawn(procfs.OpenSelf(), program, true)
	}
	// Only now, or the program would inherit it.
	signal.Ignore(unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU)
	if err != nil {
		_ = reports.Encode(report{Error: err.Error()})
		return
	}
	_ = reports.Encode(report{Started: started})
	for i, fd := range program.Stdio {
		if i > 0 || !started.Borrowed {
			_ = unix.Close(fd)
		}
	}
	for ended, err := reap(0); err == nil; ended, err = reap(0) {
		if ended.PID == started.PID && started.Borrowed {
			// As takeForeground, which might need a thread.
			_ = unix.IoctlSetPointerInt(program.Stdio[0], unix.TIOCSPGRP, os.Getpid())
		}
		_ = reports.Encode(report{Exit: ended})
	}
	_ = reports.Encode(report{Empty: true})
}

// keeper is the supervisor's hold on a keeper process.
type keeper struct {
	pid     int
	socket  *fdio.File
	reports *json.Decoder
}

func startKeeper(program Program) (*keeper, leader, error) {
	var k *keeper
	var err error
	slack.Without(func() { k, err = forkKeeper(program.Stdio) })
	if err != nil {
		return nil, leader{}, fmt.Errorf("start %s: %w", program.Path, err)
	}
	patience := time.AfterFunc(keeperPatience, k.dismiss)
	defer patience.Stop()
	var first report
	if errors.Join(json.NewEncoder(k.socket).Encode(program), k.reports.Decode(&first)) != nil {
		_ = k.socket.Close()
		k.dismiss()
		_, _ = unix.Wait4(k.pid, nil, 0, nil) // after which its children are PID 1's
		return nil, leader{}, fmt.Errorf("start %s: %w", program.Path, errKeeperLost)
	}
	if first.Error != "" {
		_ = k.socket.Close()
		return nil, leader{}, errors.New(first.Error)
	}
	return k, first.Started, nil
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

// dismiss leaves the keeper's children to PID 1.
func (k *keeper) dismiss() { k.signal(unix.SIGKILL) }
