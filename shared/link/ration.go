package link

import (
	"fmt"
	"net"
	"sync/atomic"
)

// unprovedBytes is how much a peer may send before it has proved the secret. Its greeting takes about a tenth of that.
const unprovedBytes = 4 << 10

var errUnprovedFlood = fmt.Errorf("the peer sent %d bytes without proving the secret", unprovedBytes)

// rationedConn fails once a peer that has not proved the secret has sent unprovedBytes. The greeting travels inside yamux,
// which would otherwise buffer a window's worth for each of the thousand streams that a stranger may open.
type rationedConn struct {
	net.Conn
	proved   atomic.Bool
	received atomic.Int64 // until proved
}

func (c *rationedConn) Read(p []byte) (int, error) {
	if c.proved.Load() {
		return c.Conn.Read(p)
	}
	if c.exceeded() {
		return 0, errUnprovedFlood
	}
	n, err := c.Conn.Read(p[:min(len(p), unprovedBytes-int(c.received.Load()))])
	c.received.Add(int64(n))
	return n, err
}

func (c *rationedConn) exceeded() bool { return !c.proved.Load() && c.received.Load() >= unprovedBytes }
