package cluster

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"
)

// patience bounds every wait. It is generous because a loaded machine is slow, and only a failure uses it up.
const patience = 3 * time.Minute

// Process is a daemon that can be stopped and started again.
type Process struct {
	Name    string
	Args    []string // program and arguments of the next start
	Env     []string // of the next start; a later entry wins
	LogPath string   // every start appends to it

	ready func() error

	mu      sync.Mutex // guards the fields below
	current *os.Process
	exited  chan struct{}
}

func (c *Cluster) newProcess(name string, ready func() error, args ...string) *Process {
	p := &Process{Name: name, Args: args, Env: cleanEnv(), LogPath: filepath.Join(c.Dir, name+".log"), ready: ready}
	p.exited = make(chan struct{})
	close(p.exited)
	c.processes = append(c.processes, p)
	return p
}

// cleanEnv leaves out whatever could point a program at another cluster.
func cleanEnv() []string {
	return []string{"PATH=" + os.Getenv("PATH"), "HOME=" + os.Getenv("HOME")}
}

// Start starts the process and waits until it serves.
func (p *Process) Start() error {
	if err := p.Launch(); err != nil {
		return err
	}
	return p.WaitReady()
}

// Launch starts the process without waiting for it.
func (p *Process) Launch() error {
	if p.Running() {
		return fmt.Errorf("%s is already running", p.Name)
	}
	log, err := os.OpenFile(p.LogPath, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o644)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(p.Args[0], p.Args[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = p.Env, log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("start %s: %w", p.Name, err)
	}
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		_ = cmd.Wait() // being killed is its usual end
	}()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.current, p.exited = cmd.Process, exited
	return nil
}

// WaitReady waits until the process serves, and gives up at once if it ends.
func (p *Process) WaitReady() error {
	deadline := time.After(patience)
	for {
		err := p.ready()
		if err == nil {
			return nil
		}
		select {
		case <-p.Exited():
			return fmt.Errorf("%s ended while starting:\n%s", p.Name, tail(p.Log(), 20))
		case <-deadline:
			return fmt.Errorf("%s is not ready after %s: %w\n%s", p.Name, patience, err, tail(p.Log(), 20))
		case <-time.After(100 * time.Millisecond):
		}
	}
}

// Exited is closed when the latest start has ended.
func (p *Process) Exited() <-chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.exited
}

// Running reports whether the process is alive.
func (p *Process) Running() bool {
	select {
	case <-p.Exited():
		return false
	default:
		return true
	}
}

// PID is the process id of the latest start.
func (p *Process) PID() int { return p.process().Pid }

func (p *Process) process() *os.Process {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.current
}

// Signal signals the process alone, not its children.
func (p *Process) Signal(signal syscall.Signal) error { return p.process().Signal(signal) }

// Pause freezes the process together with the successors that reloads have given it.
func (p *Process) Pause() error { return syscall.Kill(-p.PID(), syscall.SIGSTOP) }

// Resume undoes Pause.
func (p *Process) Resume() error { return syscall.Kill(-p.PID(), syscall.SIGCONT) }

// Stop sends the signal and waits for the process to end. Stopping a stopped process does nothing.
func (p *Process) Stop(signal syscall.Signal) error {
	if !p.Running() {
		return nil
	}
	if err := p.Signal(signal); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return fmt.Errorf("signal %s: %w", p.Name, err)
	}
	select {
	case <-p.Exited():
		return nil
	case <-time.After(patience):
		return fmt.Errorf("%s still runs %s after the signal %q", p.Name, patience, signal)
	}
}

// Restart stops the process with the signal and starts it again.
func (p *Process) Restart(signal syscall.Signal) error {
	if err := p.Stop(signal); err != nil {
		return err
	}
	return p.Start()
}

// Log returns all that the process has printed. An agent's log includes its driver's.
func (p *Process) Log() string {
	content, err := os.ReadFile(p.LogPath)
	if err != nil {
		return err.Error()
	}
	return string(content)
}

func tail(text string, lines int) string {
	all := strings.Split(strings.TrimSpace(text), "\n")
	return strings.Join(all[max(0, len(all)-lines):], "\n")
}
