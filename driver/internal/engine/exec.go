package engine

import (
	"context"
	"io"
	"time"

	"github.com/docker/docker/api/types"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/pkg/stdcopy"
)

// Exec is a further process in a running container.
type Exec struct {
	client   *Client
	id       string
	terminal bool
	conn     types.HijackedResponse
}

// Exec starts a command. Close the result.
func (c *Client) Exec(ctx context.Context, id string, command []string, terminal bool) (*Exec, error) {
	exec := &Exec{client: c, terminal: terminal}
	err := c.call(ctx, "start the command", func(ctx context.Context) error {
		created, err := c.docker().ContainerExecCreate(ctx, id, container.ExecOptions{
			Cmd: command, Tty: terminal, AttachStdin: true, AttachStdout: true, AttachStderr: true,
		})
		if err == nil {
			exec.id = created.ID
			exec.conn, err = c.docker().ContainerExecAttach(ctx, exec.id, container.ExecAttachOptions{Tty: terminal})
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return exec, nil
}

// Write sends input.
func (e *Exec) Write(input []byte) (int, error) { return e.conn.Conn.Write(input) }

// CloseInput ends the input. On a terminal that is a keystroke, since the engine would otherwise end the output too.
func (e *Exec) CloseInput() error {
	if e.terminal {
		_, err := e.Write([]byte{4})
		return err
	}
	return e.conn.CloseWrite()
}

// Resize sets the terminal's size.
func (e *Exec) Resize(ctx context.Context, rows, columns uint) error {
	return e.client.call(ctx, "resize the terminal", func(ctx context.Context) error {
		return e.client.docker().ContainerExecResize(ctx, e.id, container.ResizeOptions{Height: rows, Width: columns})
	})
}

// Wait copies all output and returns the exit code. It has no deadline.
func (e *Exec) Wait(ctx context.Context, stdout, stderr io.Writer) (code int, err error) {
	defer context.AfterFunc(ctx, e.Close)()
	if e.terminal {
		_, err = io.Copy(stdout, e.conn.Reader)
	} else {
		_, err = stdcopy.StdCopy(stdout, stderr, e.conn.Reader)
	}
	if err != nil {
		return 0, classify("read the command's output", err)
	}
	for pause := time.Millisecond; ; pause = min(2*pause, time.Second) { // a process may outlive its output
		state, err := fetch(ctx, e.client, "inspect the command", func(ctx context.Context) (container.ExecInspect, error) {
			return e.client.docker().ContainerExecInspect(ctx, e.id)
		})
		if err != nil || !state.Running {
			return state.ExitCode, err
		}
		time.Sleep(pause)
	}
}

// Close hangs up. The engine has no way to end the process itself.
func (e *Exec) Close() { e.conn.Close() }
