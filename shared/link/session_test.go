package link

import (
	"net"
	"testing"
	"time"

	"github.com/hashicorp/yamux"
	"github.com/stretchr/testify/require"

	"nereus/shared/wire"
)

type admitted struct {
	session *Session
	peer    Peer
	err     error
}

var welcome = Welcome{Coordinator: "one", Grace: time.Minute}

func welcomeAll(Peer) Welcome { return welcome }

func admit(t *testing.T) (net.Conn, <-chan admitted) {
	driver, coordinator := net.Pipe()
	t.Cleanup(func() { _ = driver.Close() })
	result := make(chan admitted, 1)
	go func() {
		session, peer, err := AdmitDriver(coordinator, "secret", welcomeAll)
		result <- admitted{session, peer, err}
	}()
	return driver, result
}

func TestALinkCarriesOperations(t *testing.T) {
	conn, result := admit(t)
	driver, got, err := Connect(conn, "secret", Identity{Token: "token", Release: "1.2.3"})
	require.NoError(t, err)
	require.Equal(t, welcome, got)
	coordinator := <-result
	require.NoError(t, coordinator.err)
	require.Equal(t, Peer{DriverID("token"), "1.2.3", Version}, coordinator.peer)

	out, err := coordinator.session.Open()
	require.NoError(t, err)
	require.NoError(t, out.Send(Route{RunnerID: "runner"}))
	in, err := driver.Accept()
	require.NoError(t, err)
	route, err := wire.Expect[Route](in)
	require.NoError(t, err)
	require.Equal(t, Route{RunnerID: "runner"}, route)

	require.NoError(t, out.Close())
	_, err = out.Receive()
	require.Error(t, err, "closing ends reading, although the peer keeps its side open")
}

func TestEachSideKeepsAnOlderPeersVersion(t *testing.T) {
	conn, result := admit(t)
	mux, err := yamux.Client(conn, muxConfig())
	require.NoError(t, err)
	stream, err := framed(mux.OpenStream())
	require.NoError(t, err)
	require.NoError(t, stream.Send(hello{1, "nonce"}))
	theirs, err := wire.Expect[challenge](stream)
	require.NoError(t, err)
	require.NoError(t, stream.Send(proof{MAC: sign("secret", "driver", "nonce", theirs.Nonce)}))
	driver := <-result
	require.NoError(t, driver.err)
	require.Equal(t, 1, driver.peer.Version)
	require.False(t, driver.peer.Resumes())

	near, far := net.Pipe()
	mux, err = yamux.Server(far, muxConfig())
	require.NoError(t, err)
	go func() {
		stream, _ := framed(mux.AcceptStream())
		theirs, _ := wire.Expect[hello](stream)
		_ = stream.Send(challenge{1, "nonce", sign("secret", "coordinator", theirs.Nonce, "nonce")}, welcome)
	}()
	session, _, err := Connect(near, "secret", Identity{})
	require.NoError(t, err)
	defer session.Close()
	require.Equal(t, 1, session.Version)
}

func TestADriverTrustsNoCoordinatorWithoutTheSecret(t *testing.T) {
	conn, result := admit(t)
	_, _, err := Connect(conn, "other", Identity{Token: "token"})
	require.ErrorIs(t, err, ErrSecret)
	require.Error(t, (<-result).err)
}

func TestTheCoordinatorsOwnProofAdmitsNobody(t *testing.T) {
	conn, result := admit(t)
	mux, err := yamux.Client(conn, muxConfig())
	require.NoError(t, err)
	stream, err := framed(mux.OpenStream())
	require.NoError(t, err)
	require.NoError(t, stream.Send(hello{Version, "nonce"}))
	theirs, err := wire.Expect[challenge](stream)
	require.NoError(t, err)
	_ = stream.Send(proof{MAC: theirs.MAC}) // the refusal may overtake the write's result
	require.ErrorIs(t, (<-result).err, ErrSecret)
}
