// Package server dials the driver and serves the operations that its connections bring.
package server

import (
	"encoding/json"
	"io"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"nereus/driver/supervisor/internal/execution"
	"nereus/driver/supervisor/internal/fdio"
	"nereus/driver/supervisor/internal/files"
	"nereus/shared/wire"
)

const (
	// The pause between dials grows between these bounds. It costs wake-ups only while no driver listens.
	firstPause, longestPause = 2 * time.Millisecond, 200 * time.Millisecond
	// drainTimeout is how long a peer may go on sending after its operation has failed.
	drainTimeout = 5 * time.Second
)

// Server is what operations act on.
type Server struct {
	Executions *execution.Registry
	// Step takes the place of Executions in the sandbox of an isolated step.
	Step      *execution.Step
	Files     *files.System
	LacksUser bool // as in wire.Hello
}

// Serve keeps one unused connection to the socket, for ever.
func (s Server) Serve(path string) {
	warmUpJSON()
	for pause := firstPause; ; {
		if s.awaitOperation(path) {
			pause = firstPause
			continue
		}
		time.Sleep(pause)
		pause = min(2*pause, longestPause)
	}
}

// ServeStep is Serve until the driver is out of reach.
func (s Server) ServeStep(path string) {
	for s.awaitOperation(path) {
	}
}

// warmUpJSON fills encoding/json's cache of types while the runner is idle. Most runners serve only a few operations,
// so the first use of each message would be much of their time.
func warmUpJSON() {
	for _, message := range []wire.Message{
		wire.Attach{}, wire.Attached{}, wire.Status{}, wire.InputEnd{}, wire.Done{}, wire.Delete{}, wire.Copy{}, wire.Updated{},
	} {
		_, _ = json.Marshal(message)
	}
}

// awaitOperation dials, waits for a request, and serves it in the background. It reports whether one arrived.
func (s Server) awaitOperation(path string) bool {
	socket, err := dial(path)
	if err != nil {
		return false
	}
	conn := wire.NewConn(socket)
	var first wire.Frame
	if err = conn.Send(wire.Hello{Version: wire.Version, Reuses: true, StdinFiles: true, Reenters: true, LacksUser: s.LacksUser}); err == nil {
		first, err = conn.ReceiveRequest()
	}
	if err != nil {
		_ = conn.Close()
		return false
	}
	go s.serve(conn, socket, first)
	runtime.Gosched() // the operation is more urgent than the next connection
	return true
}

// serve carries out a connection's operations. Most use it up, but a short exchange leaves it fit for another.
func (s Server) serve(conn *wire.Conn, socket *fdio.File, request wire.Frame) {
	defer conn.Close()
	for {
		err := s.operate(conn, socket, request)
		if err != nil {
			refuse(conn, socket, err)
			return
		}
		if s.Step != nil || request.Kind != wire.KindPrepare && request.Kind != wire.KindControl && request.Kind != wire.KindReenter {
			return
		}
		if request, err = conn.ReceiveRequest(); err != nil {
			return
		}
	}
}

func dial(path string) (*fdio.File, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	if err := unix.Connect(fd, &unix.SockaddrUnix{Name: path}); err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	return fdio.New(fd), nil
}

// refuse sends a Failure. It then discards the peer's input for a while, so that a peer that is still sending gets to
// read it.
func refuse(conn *wire.Conn, socket *fdio.File, err error) {
	if conn.Send(wire.AsFailure(err)) == nil {
		socket.CloseWrite()
		socket.ExpireIn(drainTimeout)
		_, _ = io.Copy(io.Discard, socket)
	}
}

func (s Server) operate(conn *wire.Conn, socket *fdio.File, first wire.Frame) error {
	switch first.Kind { //nolint:exhaustive // only these start an operation
	case wire.KindWatch:
		return s.Executions.Watch(conn)
	case wire.KindPrepare:
		if s.Step != nil {
			return wire.Handle(first, func(request wire.Prepare) error { return s.Step.Run(conn, request) })
		}
		return answer(conn, first, s.Executions.Prepare)
	case wire.KindControl:
		return answer(conn, first, s.Executions.Control)
	case wire.KindAttach:
		return wire.Handle(first, func(request wire.Attach) error { return s.Executions.Attach(conn, socket, request) })
	case wire.KindUpdate, wire.KindExtendedUpdate:
		return s.Files.Update(conn)
	case wire.KindList:
		return wire.Handle(first, func(request wire.List) error { return s.Files.List(conn, request, false) })
	case wire.KindListHidden:
		return wire.Handle(first, func(request wire.ListHidden) error { return s.Files.List(conn, wire.List(request), true) })
	case wire.KindUnpack:
		return wire.Handle(first, func(request wire.Unpack) error { return s.Files.Unpack(conn, request) })
	case wire.KindPack:
		return wire.Handle(first, func(request wire.Pack) error { return s.Files.Pack(conn, request) })
	case wire.KindReenter:
		return s.Files.Reenter(conn)
	case wire.KindDownload:
		return wire.Handle(first, func(request wire.Download) error { return s.Files.Download(conn, request) })
	}
	return wire.Failf(wire.Unsupported, "this runner's supervisor knows no operation of kind %d", first.Kind)
}

func answer[M wire.Message](conn *wire.Conn, frame wire.Frame, handle func(M) (wire.Status, error)) error {
	return wire.Handle(frame, func(request M) error {
		status, err := handle(request)
		if err != nil {
			return err
		}
		return conn.Send(status)
	})
}
