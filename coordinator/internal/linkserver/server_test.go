package linkserver

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"net"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/shared/link"
)

const (
	secret = "the secret"
	// Two machines, both on loopback.
	nodeHost, otherHost = "127.0.0.1", "127.0.0.2"
	// patience is below the time after which a handshake is given up, so that this cannot be what frees a place.
	patience = 8 * time.Second
)

type testServer struct {
	*Server
	t       *testing.T
	address string
	stop    func()
}

func listen(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", nodeHost+":0")
	require.NoError(t, err)
	return listener
}

func startServer(t *testing.T) testServer { return startServerOn(t, listen(t)) }

func startServerOn(t *testing.T, listener net.Listener) testServer {
	server := &Server{
		Secret: secret, Log: hclog.NewNullLogger(),
		Linked: func(*Link, link.Snapshot) {}, Reported: func(*Link, link.Report) {}, Unlinked: func(*Link) {},
	}
	ctx, cancel := context.WithCancel(t.Context())
	served := make(chan error)
	go func() { served <- server.Serve(ctx, listener) }()
	stop := sync.OnceFunc(func() {
		cancel()
		require.NoError(t, <-served)
	})
	t.Cleanup(stop)
	return testServer{server, t, listener.Addr().String(), stop}
}

func (s testServer) dial(from string) net.Conn {
	conn, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(from)}}).Dial("tcp", s.address)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = conn.Close() })
	require.NoError(s.t, conn.SetDeadline(time.Now().Add(patience)))
	return conn
}

// dialSilently opens connections that never prove the secret.
func (s testServer) dialSilently(from string, count int) (conns []net.Conn) {
	for range count {
		conns = append(conns, s.dial(from))
	}
	return conns
}

func connect(conn net.Conn, secret string) error {
	_, _, err := link.Connect(conn, secret, link.Identity{Token: "token"})
	return err
}

func requireClosedByServer(t *testing.T, conn net.Conn) {
	_, err := io.Copy(io.Discard, conn)
	require.NoError(t, err)
}

func TestADriverLinksWhileSilentConnectionsFillEveryPlace(t *testing.T) {
	server := startServer(t)
	silent := server.dialSilently(nodeHost, maxHandshakes)
	require.NoError(t, connect(server.dial(nodeHost), secret))
	requireClosedByServer(t, silent[0])
}

func TestOneMachineCannotPushOutTheHandshakeOfAnother(t *testing.T) {
	server := startServer(t)
	slowDriver := server.dial(nodeHost)
	silent := server.dialSilently(otherHost, maxHandshakes)
	requireClosedByServer(t, silent[0])
	require.NoError(t, connect(slowDriver, secret))
}

func TestTheLastRefusalIsKept(t *testing.T) {
	server := startServer(t)
	_, refused := server.LastRefusal()
	require.False(t, refused)

	began := time.Now()
	refusal := server.refusalOf(func(conn net.Conn) error { return connect(conn, "another secret") })
	assert.Contains(t, refusal.Reason, link.ErrSecret.Error())
	assert.Contains(t, refusal.From, nodeHost)
	assert.WithinRange(t, refusal.At, began, time.Now())
}

func TestACertificateThatTheDriverRejectsIsARefusal(t *testing.T) {
	withCertificate := httptest.NewTLSServer(nil)
	withCertificate.Close()
	server := startServerOn(t, tls.NewListener(listen(t), withCertificate.TLS))
	refusal := server.refusalOf(func(conn net.Conn) error {
		return tls.Client(conn, &tls.Config{ServerName: nodeHost, RootCAs: x509.NewCertPool()}).Handshake()
	})
	assert.Contains(t, refusal.Reason, "bad certificate")
}

// refusalOf redials as a driver does, since a connection may close before its last words are read.
func (s testServer) refusalOf(attempt func(net.Conn) error) (refusal Refusal) {
	require.Eventually(s.t, func() (refused bool) {
		assert.Error(s.t, attempt(s.dial(nodeHost)))
		refusal, refused = s.LastRefusal()
		return refused
	}, patience, 10*time.Millisecond)
	return refusal
}

func TestHangingUpAndBeingPushedOutAreNoRefusals(t *testing.T) {
	server := startServer(t)
	require.NoError(t, server.dial(otherHost).Close())
	silent := server.dialSilently(otherHost, maxHandshakes+2)
	requireClosedByServer(t, silent[1])
	server.stop()
	refusal, refused := server.LastRefusal()
	require.False(t, refused, refusal)
}
