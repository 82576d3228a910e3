package link

import (
	"net"
	"testing"

	"github.com/hashicorp/yamux"
	"github.com/stretchr/testify/require"

	"nereus/shared/wire"
)

// flood fills stream after stream, and returns how many bytes the other side has taken.
func flood(mux *yamux.Session) (taken int) {
	for range 64 {
		stream, err := mux.OpenStream()
		if err != nil {
			break
		}
		// The first byte makes a frame's header look plausible, and leaves the greeting waiting for the rest.
		n, _ := stream.Write([]byte{byte(KindHello)})
		taken += n
	}
	for range 64 {
		stream, err := mux.OpenStream()
		if err != nil {
			break
		}
		n, _ := stream.Write(make([]byte, 64<<10))
		taken += n
	}
	return taken
}

func TestAnUnprovedPeerCanSendLittle(t *testing.T) {
	for name, side := range map[string]struct {
		stranger multiplexer
		greet    func(net.Conn) error
	}{
		"to the coordinator": {yamux.Client, func(conn net.Conn) error {
			_, _, err := AdmitDriver(conn, "secret", welcomeAll)
			return err
		}},
		"to a driver": {yamux.Server, func(conn net.Conn) error {
			_, _, err := Connect(conn, "secret", Identity{})
			return err
		}},
	} {
		t.Run(name, func(t *testing.T) {
			near, far := net.Pipe()
			result := make(chan error, 1)
			go func() { result <- side.greet(far) }()
			mux, err := side.stranger(near, muxConfig())
			require.NoError(t, err)
			defer mux.Close()
			require.Less(t, flood(mux), unprovedBytes)
			require.ErrorIs(t, <-result, errUnprovedFlood)
		})
	}
}

func TestAnUnprovedPeerCannotAnnounceALargeFrame(t *testing.T) {
	conn, result := admit(t)
	mux, err := yamux.Client(conn, muxConfig())
	require.NoError(t, err)
	stream, err := mux.OpenStream()
	require.NoError(t, err)
	_, _ = stream.Write([]byte{byte(KindHello), 0, 0x10, 0, 0}) // 1 MiB; the refusal may overtake the write's result
	require.ErrorIs(t, (<-result).err, wire.ErrProtocol)
}

func TestAProvedPeerIsNotRationed(t *testing.T) {
	conn, result := admit(t)
	driver, _, err := Connect(conn, "secret", Identity{Token: "token"})
	require.NoError(t, err)
	coordinator := (<-result).session
	large := Report{Node: &Node{Problem: string(make([]byte, 16*unprovedBytes))}}
	for _, ends := range [][2]*Session{{driver, coordinator}, {coordinator, driver}} {
		go func() { _ = ends[0].Reports.Send(large) }()
		got, err := wire.Expect[Report](ends[1].Reports)
		require.NoError(t, err)
		require.Equal(t, large, got)
	}
}
