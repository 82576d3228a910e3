package cluster

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"nereus/e2e/internal/sandbox"
)

// proxy leads the connections to one loopback port through gates.
type proxy struct {
	listener net.Listener
	gates    map[*Gate]struct{} // belongs to the accepting goroutine until that has ended
	accepts  sync.WaitGroup
	relays   sync.WaitGroup
}

// through returns an address that leads to the first of the targets that answers, through the gates if the cluster has any.
func (c *Cluster) through(gates route, targets ...string) (string, error) {
	if !c.options.Cuttable {
		if len(targets) == 1 {
			return targets[0], nil
		}
		gates = route{newGate()}
	}
	return c.newProxy(func(net.Conn) route { return gates }, targets...)
}

func (c *Cluster) newProxy(routeOf func(net.Conn) route, targets ...string) (string, error) {
	listener, err := net.Listen("tcp", loopback(c.freePort(7300)))
	if err != nil {
		return "", err
	}
	c.serve(listener, routeOf, targets)
	return listener.Addr().String(), nil
}

// Publish makes a loopback address of the cluster reachable from outside its sandbox, on the same port if that is free.
func (c *Cluster) Publish(address string) (string, error) {
	if c.Engine == nil {
		return address, nil
	}
	var listener net.Listener
	err := sandbox.Outside(func() (err error) {
		if listener, err = net.Listen("tcp", address); err != nil {
			listener, err = net.Listen("tcp", loopback(0))
		}
		return err
	})
	if err != nil {
		return "", err
	}
	gates := route{newGate()}
	c.serve(listener, func(net.Conn) route { return gates }, []string{address})
	return listener.Addr().String(), nil
}

func (c *Cluster) serve(listener net.Listener, routeOf func(net.Conn) route, targets []string) {
	p := &proxy{listener: listener, gates: map[*Gate]struct{}{}}
	p.accepts.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			gates := routeOf(conn)
			for _, gate := range gates {
				p.gates[gate] = struct{}{}
			}
			p.relays.Go(func() { gates.carry(conn, targets) })
		}
	})
	c.proxies = append(c.proxies, p)
}

func (p *proxy) close() {
	p.listener.Close()
	p.accepts.Wait()
	for gate := range p.gates {
		gate.Cut()
	}
	p.relays.Wait()
}

// rpcRoute leads through the gate of the node whose agent dialled conn.
func (c *Cluster) rpcRoute(conn net.Conn) route {
	socket := dialledFrom(conn)
	for _, n := range c.Nodes {
		if n.Agent.Running() && holds(n.Agent.PID(), socket) {
			return route{n.RPC}
		}
	}
	return route{newGate()}
}

// dialledFrom names the socket at the other end of a loopback connection, as /proc/PID/fd does.
func dialledFrom(conn net.Conn) string {
	const localField, remoteField, inodeField = 1, 2, 9
	entry := func(address net.Addr) string { return fmt.Sprintf("0100007F:%04X", address.(*net.TCPAddr).Port) }
	table, _ := os.ReadFile("/proc/net/tcp") // without it no node matches
	for line := range strings.Lines(string(table)) {
		fields := strings.Fields(line)
		if len(fields) > inodeField && fields[localField] == entry(conn.RemoteAddr()) && fields[remoteField] == entry(conn.LocalAddr()) {
			return "socket:[" + fields[inodeField] + "]"
		}
	}
	return ""
}

func holds(pid int, socket string) bool {
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid)) // the pattern is valid
	for _, descriptor := range descriptors {
		if target, err := os.Readlink(descriptor); err == nil && target == socket {
			return true
		}
	}
	return false
}
