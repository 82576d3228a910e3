// Package sandbox runs the current program again in namespaces of its own, and removes what it leaves behind.
//
// The caller starts two copies of itself. The first is PID 1 of the new namespaces and starts the real work, so the
// kernel ends every daemon and container when it goes. The second, the janitor, stays outside and waits on a pipe, so it
// removes the sandbox's folder and cgroups even if the caller was killed.
package sandbox

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
)

const (
	roleVariable = "NEREUS_SANDBOX_ROLE"
	dirVariable  = "NEREUS_SANDBOX_DIR"

	roleInit    = "init"
	roleJanitor = "janitor"
	roleWork    = "work"

	self = "/proc/self/exe"

	outsideDescriptor = 3 // the owner's network namespace
	aliveDescriptor   = 4 // the janitor's pipe, which only the init holds beside the owner
)

// Spec says what to run in a sandbox.
type Spec struct {
	Args           []string
	Env            []string // added to the caller's
	Stdout, Stderr io.Writer
	// Open shares the machine's network, processes and cgroups, as a driver must with an engine that runs outside.
	// The work must then end its own children.
	Open bool
}

// Inside reports whether this process is the work of a sandbox. It must be called first in main: in the sandbox's two
// helper processes it does their job and never returns.
func Inside() bool {
	switch os.Getenv(roleVariable) {
	case roleInit:
		exit(runInit())
	case roleJanitor:
		exit(0, runJanitor())
	case roleWork:
		syscall.CloseOnExec(outsideDescriptor)
		return true
	}
	return false
}

func exit(code int, err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "sandbox:", err)
		code = 1
	}
	os.Exit(code)
}

// Dir is the sandbox's own folder. Its path is short, because a socket's path holds only 107 bytes.
func Dir() string { return os.Getenv(dirVariable) }

// Run runs this program in a new sandbox and returns its exit code once all is cleaned up.
func Run(spec Spec) (code int, err error) {
	dir, err := os.MkdirTemp("/var/tmp", "nereus")
	if err != nil {
		return 0, err
	}
	janitor := helper(roleJanitor, dir, Spec{Stderr: os.Stderr})
	waiting, alive, err := os.Pipe()
	if err != nil {
		return 0, err
	}
	defer waiting.Close()
	janitor.Stdin = waiting
	if err := janitor.Start(); err != nil {
		return 0, fmt.Errorf("start the janitor: %w", err)
	}
	defer func() { err = errors.Join(err, alive.Close(), janitor.Wait()) }()

	network, err := os.Open("/proc/self/ns/net")
	if err != nil {
		return 0, err
	}
	defer network.Close()
	first := helper(roleInit, dir, spec)
	first.ExtraFiles = []*os.File{network, alive}
	first.SysProcAttr.Cloneflags, first.SysProcAttr.Pdeathsig = syscall.CLONE_NEWNS|syscall.CLONE_NEWPID|syscall.CLONE_NEWNET, syscall.SIGKILL
	if spec.Open {
		first.SysProcAttr.Cloneflags, first.SysProcAttr.Pdeathsig = syscall.CLONE_NEWNS, syscall.SIGTERM
	}
	return Supervise(first)
}

// helper gets a session of its own, so that Ctrl-C reaches the sandbox once, through Supervise.
func helper(role, dir string, spec Spec) *exec.Cmd {
	cmd := exec.Command(self, spec.Args...)
	cmd.Args[0] = os.Args[0]
	cmd.Env = append(append(os.Environ(), spec.Env...), roleVariable+"="+role, dirVariable+"="+dir)
	cmd.Stdout, cmd.Stderr = spec.Stdout, spec.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return cmd
}

// Supervise runs cmd, passes requests to stop on to it, and returns its exit code.
func Supervise(cmd *exec.Cmd) (int, error) {
	// The parent-death signal follows the starting thread, not the process.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	defer forwardSignals(cmd.Process)()
	var exited *exec.ExitError
	if err := cmd.Wait(); !errors.As(err, &exited) {
		return 0, err
	}
	return exitCode(exited.Sys().(syscall.WaitStatus)), nil
}

func forwardSignals(to *os.Process) (stop func()) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT)
	go func() {
		for s := range signals {
			_ = to.Signal(s) // it may have just ended
		}
	}()
	return func() {
		signal.Stop(signals)
		close(signals)
	}
}

func exitCode(status syscall.WaitStatus) int {
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}
