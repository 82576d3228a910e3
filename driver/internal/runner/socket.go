package runner

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"sync"
	"time"

	"nereus/driver/internal/payload"
	"nereus/shared/wire"
)

const (
	// dialWait is how long an operation waits for the supervisor's spare connection. It covers a redial after the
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
	return listener, nil
}

// accept takes one connection at a time, and the next only when an operation has used it. So a supervisor cannot make
// the driver hold more than one.
func (r *Runner) accept(listener net.Listener) {
	greet := sync.OnceFunc(func() { close(r.greeted) })
	for r.ctx.Err() == nil {
		conn, err := r.acceptOne(listener)
		if errors.Is(err, wire.ErrProtocol) {
			r.condemn(err)
		}
		if err != nil {
			r.pause(retryPause)
			continue
		}
		greet()
		select {
		case r.spare <- conn:
		case <-r.ctx.Done():
			_ = conn.Close()
		}
	}
}

func (r *Runner) acceptOne(listener net.Listener) (*wire.Conn, error) {
	socket, err := listener.Accept()
	if err != nil {
		return nil, err
	}
	conn := wire.NewConn(socket)
	defer context.AfterFunc(r.ctx, func() { _ = conn.Close() })()
	hello, err := wire.Expect[wire.Hello](conn)
	if wire.CodeOf(err) != "" || err == nil && hello.Version < 1 {
		err = fmt.Errorf("%w: its greeting names no version", wire.ErrProtocol)
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

// dial returns a connection to the supervisor.
func (r *Runner) dial() (*wire.Conn, error) {
	select {
	case conn := <-r.spare:
		return conn, nil
	case <-r.ctx.Done():
		return nil, r.unserved()
	case <-time.After(dialWait):
		return nil, errUnreachable
	}
}
