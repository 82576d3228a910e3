package serve

import (
	"errors"
	"net"
	"os"
	"sync"
	"time"

	"nereus/coordinator/internal/handover"
)

// gate is a listener that can stop accepting. Connections then wait in the kernel, for this process or for another that
// has the socket. A new gate is shut.
type gate struct {
	handover.Socket

	mu           sync.Mutex
	changed      *sync.Cond
	open, closed bool // guarded by mu
}

func newGate(socket handover.Socket) *gate {
	g := &gate{Socket: socket}
	g.changed = sync.NewCond(&g.mu)
	return g
}

func (g *gate) setOpen(open bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	var deadline time.Time
	if g.open = open; !open {
		deadline = time.Now() // interrupts an Accept
	}
	_ = g.Listener.(interface{ SetDeadline(time.Time) error }).SetDeadline(deadline)
	g.changed.Broadcast()
}

// release gives up the socket. Accept goes on waiting until Close, since a server ends its connections when that fails.
func (g *gate) release() {
	g.setOpen(false)
	_ = g.Listener.Close()
}

func (g *gate) Accept() (net.Conn, error) {
	for g.awaitOpen() {
		conn, err := g.Listener.Accept()
		if !errors.Is(err, os.ErrDeadlineExceeded) && !errors.Is(err, net.ErrClosed) {
			return conn, err
		}
	}
	return nil, net.ErrClosed
}

// awaitOpen returns false after Close.
func (g *gate) awaitOpen() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	for !g.open && !g.closed {
		g.changed.Wait()
	}
	return !g.closed
}

func (g *gate) Close() error {
	g.mu.Lock()
	g.closed = true
	g.mu.Unlock()
	g.release()
	return nil
}
