package link

import (
	"net"
	"testing"

	"github.com/stretchr/testify/require"
)

type recorder struct {
	net.Conn
	writes []string
}

func (r *recorder) Write(p []byte) (int, error) {
	r.writes = append(r.writes, string(p))
	return len(p), nil
}

func TestOnlyWhatThePeerCannotUseYetIsHeld(t *testing.T) {
	header := func(kind, flags, length byte) string {
		return string([]byte{0, kind, 0, flags, 0, 0, 0, 1, 0, 0, 0, length})
	}
	open, accept, window, finish := header(1, 1, 0), header(1, 2, 0), header(1, 0, 9), header(1, 4, 0)
	data, ping, pong := header(0, 0, 12), header(2, 1, 7), header(2, 2, 7)
	for _, tc := range []struct {
		name         string
		writes, want []string
	}{
		{"a request is one write, even if its body looks like a header", []string{open, data, open}, []string{open + data + open}},
		{"a close goes at once", []string{accept, finish}, []string{accept + finish}},
		{"so does room to send", []string{accept, window}, []string{accept + window}},
		{"so do pings, which share the flags", []string{ping, accept, pong}, []string{ping, accept + pong}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			var out recorder
			g := gatherer{Conn: &out}
			for _, p := range tc.writes {
				n, err := g.Write([]byte(p))
				require.NoError(t, err)
				require.Len(t, p, n)
			}
			require.Equal(t, tc.want, out.writes)
		})
	}
}

// An acceptance also widens the stream's window. Held back, it must not leave the sender waiting: yamux announces room
// once half the window has been read, and a sender starts with 256 KiB.
func TestAHeldAcceptanceStallsNoSender(t *testing.T) {
	require.LessOrEqual(t, streamWindow/2, 256<<10)
}
