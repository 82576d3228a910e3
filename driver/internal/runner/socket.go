package runner

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"time"

	"nereus/driver/internal/payload"
	"nereus/shared/retry"
	"nereus/shared/wire"
)

const (
	// dialWait is how long an operation waits for the supervisor's next connection. It covers a redial after the
	// driver's restart.
	dialWait = 5 * time.Second
	// retryPause keeps a supervisor that only dials and hangs up from costing CPU.
	retryPause = 100 * time.Millisecond
)

var errUnreachable = wire.Failf(wire.Unavailable, "the runner's supervisor is out of reach")

func listen(dir string) (net.Listener, error) {
	if err := os.MkdirAll(dir, payload.SocketDirMode); err != nil {
		return nil, err
	}
	folder, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer func() { _ = folder.Close() }()
	// A socket's path holds 107 bytes. This one is short however long the data folder's is.
	path := fmt.Sprintf("/proc/self/fd/%d/%s", folder.Fd(), payload.SocketName)
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path, Net: "unix"})
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false) // the descriptor in that path will name another folder by then
	// The folder alone guards it. Under Docker's userns-remap, the supervisor is not the driver's root.
	if err := os.Chmod(path, 0o666); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

// accept takes one connection at a time, and the next only when an operation has used it. So a supervisor cannot make
// the driver hold more than one.
func (r *Runner) accept(listener net.Listener) {
	for r.ctx.Err() == nil {
		conn, hello, err := r.acceptOne(listener)
		if err != nil {
			_ = r.endOnViolation(err)
			_ = retry.Wait(r.ctx, retryPause)
			continue
		}
		if r.greeting.Version == 0 {
			r.greeting = hello
			close(r.greeted)
		}
		select {
		case r.nextConn <- conn:
		case <-r.ctx.Done():
			_ = conn.Close()
		}
	}
}

func (r *Runner) acceptOne(listener net.Listener) (*wire.Conn, wire.Hello, error) {
	socket, err := listener.Accept()
	if err != nil {
		return nil, wire.Hello{}, err
	}
	conn := wire.NewConn(socket)
	defer context.AfterFunc(r.ctx, func() { _ = conn.Close() })()
	hello, err := wire.Expect[wire.Hello](conn)
	if wire.CodeOf(err) != "" || err == nil && hello.Version < 1 {
		err = violation("its greeting names no version")
	}
	if err != nil {
		_ = conn.Close()
		return nil, hello, err
	}
	return conn, hello, nil
}

// keepConn keeps a connection for the next operation, unless one is kept already.
func (r *Runner) keepConn(conn *wire.Conn) {
	select {
	case r.keptConn <- conn:
	default:
		_ = conn.Close()
	}
	if r.ctx.Err() != nil { // cleanUp may have come first
		r.closeKeptConn()
	}
}

func (r *Runner) closeKeptConn() {
	select {
	case conn := <-r.keptConn:
		_ = conn.Close()
	default:
	}
}

// takeConn returns a connection for an operation: a kept one, or else the one that the supervisor has dialled.
func (r *Runner) takeConn() (*wire.Conn, error) {
	select {
	case conn := <-r.keptConn:
		return conn, nil
	default:
	}
	select {
	case conn := <-r.nextConn:
		return conn, nil
	case <-r.ctx.Done():
		return nil, r.whyNotServed()
	case <-time.After(dialWait):
		return nil, errUnreachable
	}
}
