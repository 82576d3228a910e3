package direct

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"nereus/driver/internal/process"
	"nereus/driver/internal/sandbox"
)

const (
	processFile = "process.json"
	// outputGrace is how long output may pause after the command's exit. What it has left running may keep it open.
	outputGrace = 2 * time.Second
)

// command is a further process in a sandbox.
type command struct {
	process *process.Process
	// With a terminal, that is both input and stdout, and there is no stderr.
	input, stdout, stderr *os.File
}

func (c *container) Exec(ctx context.Context, args []string, terminal bool) (sandbox.Process, error) {
	c.files.RLock()
	defer c.files.RUnlock()
	if c.State() != sandbox.Running {
		return nil, sandbox.ErrNotRunning
	}
	what, err := c.prepareExec(args, terminal)
	defer os.RemoveAll(what.dir)
	if err != nil {
		return nil, fmt.Errorf("start the command: %w", err)
	}
	cmd := &command{}
	start := cmd.startWithPipes
	if terminal {
		start = cmd.startOnTerminal
	}
	if err := start(what, func(what call) (*process.Process, error) { return c.callRuntime(ctx, what) }); err != nil {
		cmd.Close()
		return failedCommand{err}, nil
	}
	return cmd, nil
}

// failedCommand tells the cause as its output, as Docker does. Nomad would show an error only in the agent's log.
type failedCommand struct{ cause error }

func (failedCommand) Write(input []byte) (int, error)          { return len(input), nil }
func (failedCommand) CloseInput() error                        { return nil }
func (failedCommand) Resize(context.Context, uint, uint) error { return nil }
func (failedCommand) Close()                                   {}

func (f failedCommand) Wait(_ context.Context, _, stderr io.Writer) (int, error) {
	const cannotExecute = 126
	_, err := fmt.Fprintf(stderr, "cannot start the command: %v\r\n", f.cause)
	return cannotExecute, err
}

// prepareExec gives the command the rights, variables and folder of the container's first process.
func (c *container) prepareExec(args []string, terminal bool) (what call, err error) {
	var config specs.Spec
	stored, err := c.bundle.record()
	if err := errors.Join(err, readJSON(c.bundle.path(configFile), &config)); err != nil {
		return what, err
	}
	wanted := config.Process
	wanted.Args, wanted.Terminal = args, terminal
	if terminal && !slices.ContainsFunc(wanted.Env, func(variable string) bool { return strings.HasPrefix(variable, "TERM=") }) {
		wanted.Env = append(wanted.Env, "TERM=xterm")
	}
	what = call{runtime: stored.Runtime, verb: "exec"}
	if what.dir, err = os.MkdirTemp(c.bundle.dir, "exec"); err != nil {
		return what, err
	}
	path := filepath.Join(what.dir, processFile)
	what.options = []string{"--process", path}
	return what, writeJSON(path, wanted)
}

type caller func(call) (*process.Process, error)

func (cmd *command) startWithPipes(what call, start caller) (err error) {
	var inErr, outErr, errErr error
	what.stdio[0], cmd.input, inErr = os.Pipe()
	cmd.stdout, what.stdio[1], outErr = os.Pipe()
	cmd.stderr, what.stdio[2], errErr = os.Pipe()
	defer closeAll(what.stdio[:]...)
	if err := errors.Join(inErr, outErr, errErr); err != nil {
		return err
	}
	cmd.process, err = start(what)
	return err
}

func (cmd *command) startOnTerminal(what call, start caller) error {
	console, err := listenForTerminal(what.dir)
	if err != nil {
		return err
	}
	defer console.Close()
	what.options = append(what.options, "--tty", "--console-socket", consoleSocket)
	if cmd.process, err = start(what); err != nil {
		return err
	}
	cmd.input, err = receiveTerminal(console)
	cmd.stdout = cmd.input
	return err
}

func (cmd *command) onTerminal() bool { return cmd.stderr == nil }

func (cmd *command) Write(input []byte) (int, error) { return cmd.input.Write(input) }

func (cmd *command) CloseInput() error {
	if cmd.onTerminal() {
		const endOfFile = 4 // Ctrl-D
		_, err := cmd.Write([]byte{endOfFile})
		return err
	}
	return cmd.input.Close()
}

func (cmd *command) Resize(_ context.Context, rows, columns uint) error {
	if !cmd.onTerminal() {
		return nil
	}
	return resize(cmd.input, rows, columns)
}

func (cmd *command) Wait(ctx context.Context, stdout, stderr io.Writer) (int, error) {
	defer context.AfterFunc(ctx, cmd.Close)()
	var writing sync.Mutex // the two writers may share a stream
	var copying errgroup.Group
	copying.Go(func() error { return cmd.relay(cmd.stdout, stdout, &writing) })
	if !cmd.onTerminal() {
		copying.Go(func() error { return cmd.relay(cmd.stderr, stderr, &writing) })
	}
	err := copying.Wait()
	if err == nil {
		select {
		case <-cmd.process.Exited():
			return cmd.process.Exit().Code, nil
		case <-ctx.Done():
		}
	}
	return 0, cmp.Or(ctx.Err(), err)
}

// relay copies output until that ends, or pauses after the command's exit.
func (cmd *command) relay(from *os.File, to io.Writer, writing *sync.Mutex) error {
	buffer := make([]byte, 32<<10)
	for {
		_ = from.SetReadDeadline(time.Now().Add(outputGrace)) // Read reports a closed file
		size, err := from.Read(buffer)
		if size > 0 {
			writing.Lock()
			_, err = to.Write(buffer[:size])
			writing.Unlock()
		}
		switch paused := errors.Is(err, os.ErrDeadlineExceeded); {
		case errors.Is(err, io.EOF), errors.Is(err, unix.EIO), paused && cmd.process.HasExited(): // the second is a terminal's end
			return nil
		case err != nil && !paused:
			cmd.Close()
			return err
		}
	}
}

// Close hangs up, and as under Docker leaves the process to notice that.
func (cmd *command) Close() {
	closeAll(cmd.input, cmd.stdout, cmd.stderr)
}

func closeAll(files ...*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}
