package link

import (
	"fmt"
	"io"
	"net"
	"time"

	"github.com/hashicorp/yamux"

	"nereus/shared/wire"
)

const (
	handshakeTimeout = 10 * time.Second
	// A silent link is given up after pingInterval plus pingTimeout. Less would drop the links of nodes that are only busy.
	pingInterval = 3 * time.Second
	pingTimeout  = 7 * time.Second
	// streamWindow trades the memory that a stalled stream holds against the rate of downloads.
	streamWindow = 512 << 10
)

// Session is an authenticated link.
type Session struct {
	// Reports is the first stream, on which the driver sends.
	Reports *wire.Conn
	// Version is the lower of the two sides' versions.
	Version int
	conn    *rationedConn
	mux     *yamux.Session
}

// Connect is the driver's side of the handshake. It owns conn, also when it fails.
func Connect(conn net.Conn, secret string, self Identity) (*Session, Welcome, error) {
	s := &Session{conn: &rationedConn{Conn: conn}}
	var welcome Welcome
	err := s.handshake(yamux.Client, s.Open, func() (err error) {
		welcome, err = s.greetCoordinator(secret, self)
		return err
	})
	return s, welcome, err
}

// AdmitDriver is the coordinator's side of the handshake. It calls welcome once the driver has proved the secret. It
// owns conn, also when it fails.
func AdmitDriver(conn net.Conn, secret string, welcome func(Peer) Welcome) (*Session, Peer, error) {
	s := &Session{conn: &rationedConn{Conn: conn}}
	var peer Peer
	err := s.handshake(yamux.Server, s.Accept, func() (err error) {
		peer, err = s.greetDriver(secret, welcome)
		return err
	})
	return s, peer, err
}

// multiplexer is yamux.Client or yamux.Server.
type multiplexer func(io.ReadWriteCloser, *yamux.Config) (*yamux.Session, error)

func (s *Session) handshake(start multiplexer, firstStream func() (*wire.Conn, error), greet func() error) (err error) {
	if s.mux, err = start(s.conn, muxConfig()); err != nil {
		_ = s.conn.Close()
		return err
	}
	timer := time.AfterFunc(handshakeTimeout, s.Close)
	defer timer.Stop()
	if s.Reports, err = firstStream(); err == nil {
		s.Reports.LimitPayload(unprovedBytes)
		err = greet()
	}
	if err == nil {
		return nil
	}
	s.Close()
	if s.conn.exceeded() {
		err = errUnprovedFlood // yamux tells its streams only that the session has ended
	}
	return fmt.Errorf("link handshake: %w", err)
}

// trustPeer lifts the limits on a peer that has proved the secret, and keeps the version that it has named.
func (s *Session) trustPeer(version int) {
	s.Version = min(Version, version)
	s.conn.proved.Store(true)
	s.Reports.LimitPayload(wire.MaxPayload)
}

func muxConfig() *yamux.Config {
	config := yamux.DefaultConfig()
	config.AcceptBacklog = 1024 // also bounds how many opened streams may await their peer
	config.KeepAliveInterval = pingInterval
	config.ConnectionWriteTimeout = pingTimeout
	config.MaxStreamWindowSize = streamWindow
	config.StreamCloseTimeout = time.Minute
	config.LogOutput = io.Discard // every error also reaches a caller
	return config
}

// Open starts the stream of an operation.
func (s *Session) Open() (*wire.Conn, error) { return framed(s.mux.OpenStream()) }

// Accept waits for the peer's next stream.
func (s *Session) Accept() (*wire.Conn, error) { return framed(s.mux.AcceptStream()) }

// Close ends the link and all its streams.
func (s *Session) Close() { _ = s.mux.Close() }

// Done is closed when the link has ended.
func (s *Session) Done() <-chan struct{} { return s.mux.CloseChan() }

// framed takes the results of opening or accepting a stream.
func framed(stream *yamux.Stream, err error) (*wire.Conn, error) {
	if err != nil {
		return nil, err
	}
	return wire.NewConn(fullClose{stream}), nil
}

// fullClose makes Close end reading too, as on a socket; yamux closes only the writing half.
type fullClose struct{ *yamux.Stream }

func (s fullClose) Close() error {
	_ = s.SetDeadline(time.Now())
	return s.Stream.Close()
}
