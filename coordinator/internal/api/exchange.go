package api

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"nereus/coordinator/internal/budget"
	"nereus/coordinator/internal/caller"
)

const (
	// writeSize is the unit of progress: a client that takes so much within its timeout counts as alive.
	writeSize = 64 << 10
	// maxUnsent is how much the kernel may hold for a client that has no room for it yet.
	maxUnsent = 128 << 10
)

// exchange is one request's connection. Reading takes the request's body and writing gives the answer's. Either fails
// when the client makes no progress for the timeout.
type exchange struct {
	http.ResponseWriter
	request    *http.Request
	connection *http.ResponseController
	timeout    time.Duration
	// memory counts what the request holds, until its handler returns.
	memory *budget.Account
	// caller has sent the request. On an open route it is the zero value, which owns nothing.
	caller caller.Caller
}

func (s *Server) newExchange(w http.ResponseWriter, r *http.Request) *exchange {
	return &exchange{ResponseWriter: w, request: r, connection: http.NewResponseController(w), timeout: s.options.ClientTimeout, memory: s.memory.Open()}
}

func (w *exchange) Read(p []byte) (int, error) {
	_ = w.connection.SetReadDeadline(time.Now().Add(w.timeout))
	n, err := w.request.Body.Read(p)
	if errors.Is(err, io.EOF) {
		// From here on net/http reads only to notice that the client has left.
		_ = w.connection.SetReadDeadline(time.Time{})
	} else if err != nil {
		err = badRequest("the body broke off: %v", err)
	}
	return n, err
}

func (w *exchange) Write(p []byte) (written int, err error) {
	for part := range slices.Chunk(p, writeSize) {
		_ = w.connection.SetWriteDeadline(time.Now().Add(w.timeout))
		n, err := w.ResponseWriter.Write(part)
		if written += n; err != nil {
			return written, err
		}
	}
	return written, nil
}

// ConnState is for the http.Server's field of that name. It makes a slow client's progress visible.
//
// Left alone, the kernel takes megabytes for a slow client, and lets the next write go on only when a third of them are
// gone. For all that time a client that reads steadily would look like one that has stopped.
func ConnState(conn net.Conn, state http.ConnState) {
	if state != http.StateNew {
		return
	}
	if tcp, ok := withoutTLS(conn).(syscall.Conn); ok {
		if raw, err := tcp.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, maxUnsent) })
		}
	}
}

func withoutTLS(conn net.Conn) net.Conn {
	if encrypted, ok := conn.(*tls.Conn); ok {
		return encrypted.NetConn()
	}
	return conn
}
