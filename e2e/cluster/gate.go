package cluster

import (
	"io"
	"net"
	"slices"
	"sync"
)

// Gate decides the fate of the connections that pass through it.
type Gate struct {
	mu      sync.Mutex // guards the fields below
	changed *sync.Cond
	state   gateState
	conns   map[net.Conn]struct{}
}

type gateState int

const (
	gateOpen gateState = iota
	gateStalled
	gateCut
)

func newGate() *Gate {
	g := &Gate{conns: map[net.Conn]struct{}{}}
	g.changed = sync.NewCond(&g.mu)
	return g
}

// Cut closes every connection, and new ones at once, until [Gate.Heal].
func (g *Gate) Cut() { g.set(gateCut) }

// Stall holds all traffic without telling either side, as a pulled cable does, until [Gate.Heal].
func (g *Gate) Stall() { g.set(gateStalled) }

// Heal lets traffic pass again.
func (g *Gate) Heal() { g.set(gateOpen) }

func (g *Gate) set(state gateState) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.state = state
	if state == gateCut {
		for conn := range g.conns {
			conn.Close()
		}
	}
	g.changed.Broadcast()
}

// pass waits out a stall and reports whether traffic may go on.
func (g *Gate) pass() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	for g.state == gateStalled {
		g.changed.Wait()
	}
	return g.state == gateOpen
}

// watch has a cut close conn, until forget is called.
func (g *Gate) watch(conn net.Conn) (forget func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.conns[conn] = struct{}{}
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.conns, conn)
	}
}

// route is the gates that a connection passes, each of which can hold it up.
type route []*Gate

func (r route) pass() bool {
	return !slices.ContainsFunc(r, func(g *Gate) bool { return !g.pass() })
}

// carry relays between conn and the first target that answers, until either side ends.
func (r route) carry(conn net.Conn, targets []string) {
	defer conn.Close()
	for _, g := range r {
		defer g.watch(conn)()
	}
	if !r.pass() {
		return
	}
	for _, target := range targets {
		if upstream, err := net.Dial("tcp", target); err == nil {
			var back sync.WaitGroup
			back.Go(func() { r.relay(conn, upstream) })
			r.relay(upstream, conn)
			back.Wait()
			return
		}
	}
}

func (r route) relay(to io.WriteCloser, from io.Reader) {
	defer to.Close()
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		if !r.pass() || err != nil {
			return
		}
		if _, err := to.Write(buffer[:n]); err != nil {
			return
		}
	}
}
