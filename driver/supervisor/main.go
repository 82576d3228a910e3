//go:debug updatemaxprocs=0
//go:debug containermaxprocs=0

// The supervisor is PID 1 of a runner. It runs programs and handles files for the driver, which it reaches through a
// socket in a mounted folder.
package main

import (
	"errors"
	"fmt"
	"math"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"nereus/driver/supervisor/internal/account"
	"nereus/driver/supervisor/internal/execution"
	"nereus/driver/supervisor/internal/files"
	"nereus/driver/supervisor/internal/process"
	"nereus/driver/supervisor/internal/server"
	"nereus/driver/supervisor/internal/threads"
	"nereus/shared/slack"
)

const (
	// reservedThreads are started in advance, since a fork bomb may leave room for none later. They cover the calls
	// that can block at once (file operations, launcher, account database, signal loop) and the running goroutine.
	reservedThreads = files.MaxConcurrent + 7
	// gcPercent keeps the heap near 1 MB, since it counts against the runner's memory limit.
	gcPercent = 25
)

func main() {
	switch args := os.Args[1:]; strings.Join(args, " ") {
	case process.KeeperCommand:
		process.Keep()
	case "pause":
		pause()
	default:
		fmt.Fprintln(os.Stderr, "nereus supervisor:", serve(args))
		os.Exit(1)
	}
}

// pause holds a container's namespaces until it is told to stop.
//
// The driver reads from this process which resource limits the engine gives a container. Go has raised the one on open
// files, and puts it back only for an exec, even one that fails. The new name tells the driver that this is done.
func pause() {
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, unix.SIGTERM, unix.SIGINT)
	_ = syscall.Exec("", nil, nil)
	_ = os.WriteFile("/proc/self/comm", []byte("nereus-pause"), 0)
	<-stop
}

// serve returns only if the supervisor cannot start, or is a step's and has lost its driver.
func serve(args []string) error {
	if len(args) < 3 || len(args) > 4 || args[0] != "serve" && args[0] != "step" {
		return errors.New("usage: supervisor serve SOCKET MEMORY_LIMIT_BYTES [USER] | step SOCKET WORK_DIR [USER] | pause")
	}
	if os.Getpid() != 1 {
		return errors.New("not PID 1: the supervisor kills by process tree, and must have a PID namespace of its own")
	}
	_ = unix.CloseRange(3, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC) // programs inherit no descriptor that the runtime leaked
	// Go would open /etc/localtime at its first use without O_CLOEXEC, and a program that starts meanwhile would inherit it.
	time.Local = time.UTC
	runtime.GOMAXPROCS(1)
	userName, named := account.DefaultName, len(args) == 4
	if named {
		userName = args[3]
	}
	accounts := account.NewDatabase("/etc", userName)
	if args[0] == "step" {
		return serveStep(args[1], args[2], accounts)
	}

	memoryLimit, err := strconv.ParseInt(args[2], 10, 64)
	if err != nil {
		return fmt.Errorf("memory limit: %w", err)
	}
	workDir, err := unix.Getwd()
	if err != nil {
		return fmt.Errorf("find the working directory: %w", err)
	}
	debug.SetGCPercent(gcPercent)
	slack.Allow() // while there are few threads; later ones inherit it
	handleSignals()
	unignoreSignals()
	launcher := process.NewLauncher()
	threads.Reserve(reservedThreads)

	system := files.New(workDir, accounts)
	server.Server{
		Executions: execution.NewRegistry(launcher, accounts, system, os.Environ(), memoryLimit),
		Files:      system,
		LacksUser:  named && accounts.Current().User.Name != userName,
	}.Serve(args[1])
	return nil
}
