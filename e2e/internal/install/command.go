// Package install gets the programs that a cluster needs.
package install

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

// Say tells the user what is going on.
func Say(format string, args ...any) { fmt.Fprintf(os.Stderr, "==> "+format+"\n", args...) }

// Output runs cmd and returns its trimmed standard output. An error carries all that it printed.
func Output(cmd *exec.Cmd) (string, error) {
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s%s", strings.Join(cmd.Args, " "), err, stdout, &stderr)
	}
	return strings.TrimSpace(string(stdout)), err
}

// Run runs a program and shows its output only in an error.
func Run(name string, args ...string) error {
	_, err := Output(exec.Command(name, args...))
	return err
}

// Locked runs work while no other process holds the lock at path.
func Locked(path string, work func() error) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	lock, err := os.OpenFile(path, os.O_CREATE|os.O_RDONLY, 0o644)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return fmt.Errorf("lock %s: %w", path, err)
	}
	return work()
}

// Once has fill make the folder dir, unless that has been done. What an interrupted attempt left is removed first.
func Once(dir string, fill func() error) error {
	return Locked(dir+".lock", func() error {
		done := filepath.Join(dir, ".complete")
		if _, err := os.Stat(done); err == nil {
			return nil
		}
		if err := os.RemoveAll(dir); err != nil {
			return err
		}
		if err := fill(); err != nil {
			return err
		}
		return os.WriteFile(done, nil, 0o644)
	})
}
