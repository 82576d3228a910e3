package execution

import (
	"context"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"nereus/driver/supervisor/internal/account"
	"nereus/driver/supervisor/internal/files"
	"nereus/driver/supervisor/internal/process"
	"nereus/shared/wire"
)

// Step takes the place of a Registry in the sandbox of an isolated step. It runs one program, on the supervisor's own standard
// streams, whose other ends the driver holds.
type Step struct {
	Accounts *account.Database
	Files    *files.System
	ImageEnv []string
}

// Run answers a Prepare with the Status Prepared once the program's process exists, and lets that run when the driver sends
// Done. Any further frame kills it. The ended Status follows when no process is left, or at once if the start fails.
func (s Step) Run(conn *wire.Conn, request wire.Prepare) error {
	if err := validate(request); err != nil {
		return err
	}
	status := wire.Status{ID: request.ID, Digest: request.Digest, Summary: summarize(request.Spec), Phase: wire.Prepared}
	ctx, kill := context.WithCancel(context.Background())
	defer kill()
	result, err := s.run(ctx, request.Spec, func() error {
		if err := errors.Join(giveUpStreams(), conn.Send(status)); err != nil {
			return err
		}
		_, err := wire.Expect[wire.Done](conn)
		go func() { _, _ = conn.Receive(); kill() }()
		status.Started = time.Now()
		return err
	})
	status.Phase, status.Ended = wire.Ended, time.Now()
	if err != nil {
		status.StartError = err.Error()
		_ = giveUpStreams() // so that a peer is not left waiting
	} else {
		status.Ended = status.Started.Add(result.Usage.Wall)
	}
	status.ExitCode, status.Signal, status.Kill, status.Usage = result.ExitCode, result.Signal, result.Kill, result.Usage
	return conn.Send(status)
}

func (s Step) run(ctx context.Context, spec wire.Spec, held func() error) (process.Result, error) {
	program, err := programOf(spec, s.ImageEnv, s.Accounts.Current().For(spec.Privileged))
	if err != nil {
		return process.Result{}, err
	}
	program.Stdio = [3]int{0, 1, 2}
	for _, fd := range program.Stdio {
		_ = unix.Fchown(fd, int(program.Account.UID), int(program.Account.GID)) // only /dev/stdout and the like need it
	}
	if spec.StdinFile != "" {
		if program.Stdio[0], err = s.Files.OpenStdin(spec.StdinFile, spec.Privileged); err != nil {
			return process.Result{}, err
		}
		defer unix.Close(program.Stdio[0])
	}
	return process.RunAlone(ctx, program, spec.TimeLimit, held)
}

// giveUpStreams leaves the standard streams to the program, so that they end when that closes them.
func giveUpStreams() error {
	null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	return errors.Join(unix.Dup3(null, 0, 0), unix.Dup3(null, 1, 0), unix.Dup3(null, 2, 0), unix.Close(null))
}
