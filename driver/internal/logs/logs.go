// Package logs carries a container's output to the FIFOs of Nomad's log collector.
//
// The collector stops for good when a FIFO's last writer closes it, and nothing restarts it when only the driver has
// died. So the writer is a small process per task, the copier, which outlives the driver and ends with the container.
// It reads from the engine's own store, so a slow or absent collector never blocks the task.
package logs

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"nereus/driver/internal/spec"
)

// Command is the first argument with which the driver's file runs as a copier; see Copy.
const Command = "copy-logs"

// drainPatience is how long Drain waits for a copier that has stopped moving.
const drainPatience = 5 * time.Second

// statePath returns the file that holds the copier's cursors. The copier keeps it locked for as long as it lives.
func statePath(task spec.Task) string {
	return filepath.Join(task.Dir(), ".nereus-logs-"+filepath.Base(task.ID))
}

// Follow makes sure that the output of a started container reaches Nomad. Call it after a start and after a recovery:
// it does nothing if a copier runs or has finished, and otherwise resumes where the last one stopped.
func Follow(endpoint, container string, task spec.Task) error {
	if !task.WantsLogs() {
		return nil
	}
	state, err := task.AllocDir.OpenFile(statePath(task), os.O_RDWR|os.O_CREATE)
	if err != nil {
		return fmt.Errorf("follow the task's output: %w", err)
	}
	defer state.Close()
	if !tryLock(state) || readCursor(state, false).Done && readCursor(state, true).Done {
		return nil
	}
	files := []*os.File{state} // with its lock
	for _, path := range []string{task.StdoutPath, task.StderrPath} {
		// Being a reader too, the copier neither waits for the collector nor loses output while that restarts.
		fifo, err := task.AllocDir.OpenFIFO(path, os.O_RDWR)
		if err != nil {
			return fmt.Errorf("follow the task's output: %w", err)
		}
		defer fifo.Close()
		files = append(files, fifo)
	}
	copier := &exec.Cmd{
		Path:        "/proc/self/exe", // still there when an upgrade has replaced the file
		Args:        []string{"nereus-logs", Command, endpoint, container, statePath(task)},
		Env:         []string{"GOMAXPROCS=1", "GOGC=25"},
		Dir:         "/",
		ExtraFiles:  files,
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if err := copier.Start(); err != nil {
		return fmt.Errorf("follow the task's output: %w", err)
	}
	go func() { _ = copier.Wait() }() // only reaps it; the state file tells how far it came
	return nil
}

// Drain waits until all the output of an ended container is with Nomad, or has stopped moving. Call it before
// reporting the exit, and before removing the container.
func Drain(ctx context.Context, task spec.Task) error {
	if !task.WantsLogs() {
		return nil
	}
	state, err := task.AllocDir.OpenFile(statePath(task), os.O_RDONLY)
	if err != nil {
		Skip(task)
		return nil //nolint:nilerr // no copier was ever started
	}
	defer state.Close()
	var seen [2]cursor
	for moved := time.Now(); !tryLock(state); {
		if now := [2]cursor{readCursor(state, false), readCursor(state, true)}; now != seen {
			seen, moved = now, time.Now()
		} else if time.Since(moved) > drainPatience {
			return errors.New("the rest of the task's output did not reach Nomad's log collector")
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(10 * time.Millisecond):
		}
	}
	return nil
}

// Skip tells the collector that a task has no output, as after a failed start. Otherwise the collector waits for a
// writer, and Nomad reports the ending late.
func Skip(task spec.Task) {
	for _, path := range []string{task.StdoutPath, task.StderrPath} {
		if fifo, err := task.AllocDir.OpenFIFO(path, os.O_WRONLY|unix.O_NONBLOCK); err == nil {
			_ = fifo.Close()
		}
	}
}

func tryLock(file *os.File) bool { return unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil }
