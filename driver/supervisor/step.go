package main

import (
	"errors"
	"os"
	"os/signal"

	"golang.org/x/sys/unix"

	"nereus/driver/supervisor/internal/account"
	"nereus/driver/supervisor/internal/execution"
	"nereus/driver/supervisor/internal/files"
	"nereus/driver/supervisor/internal/server"
)

// serveStep is serve for the sandbox of an isolated step. It returns once the driver is gone, which ends the step.
func serveStep(socket, workDir string, accounts *account.Database) error {
	// A privileged program could otherwise trace this process, and have its work done outside its own cgroup.
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return err
	}
	signal.Notify(make(chan os.Signal, 1), unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGABRT, unix.SIGTERM)
	unignoreSignals()
	_ = os.Chdir(workDir) // if the runner's programs have removed it, operations on its files say so
	system := files.New(workDir, accounts)
	server.Server{Step: &execution.Step{Accounts: accounts, Files: system, ImageEnv: os.Environ()}, Files: system}.ServeStep(socket)
	return errors.New("the driver is gone")
}
