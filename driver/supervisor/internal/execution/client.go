package execution

import (
	"time"

	"nereus/driver/supervisor/internal/fdio"
	"nereus/shared/wire"
)

// closeTimeout is how long a client has to read the Failure that ends its connection.
const closeTimeout = 5 * time.Second

// client is the connection that is attached to an execution. It is guarded by the registry's mu.
type client struct {
	conn       *wire.Conn
	socket     *fdio.File
	sent       [2]int64 // the offsets of stdout and stderr
	ackedInput int64
	gathering  *time.Timer // nil unless output is waiting for more
	lost       bool        // the connection has ended
	failure    error       // to end the connection with
}

func (c *client) active() bool { return !c.lost && c.failure == nil }

// Attach serves a client until it has had the ended status, has gone, or was replaced. An error is for the client.
func (r *Registry) Attach(conn *wire.Conn, socket *fdio.File, request wire.Attach) error {
	if request.Peek {
		return r.peek(conn, request)
	}
	c := &client{conn: conn, socket: socket, sent: [2]int64{request.From.Stdout, request.From.Stderr}}
	e, err := r.attach(c, request)
	if err != nil {
		return err
	}
	defer e.detach(c)
	sending := make(chan struct{})
	go func() {
		defer close(sending)
		e.send(c)
		socket.CloseWrite()
	}()
	e.receive(c)
	<-sending
	return nil
}

// attach makes c the execution's client in place of any other, and starts a prepared program.
func (r *Registry) attach(c *client, request wire.Attach) (*execution, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	e, err := r.findForAttach(request)
	if err == nil {
		err = e.admitClient(request)
	}
	if err != nil {
		return nil, err
	}
	if old := e.client; old != nil {
		old.failure = wire.Failf(wire.Conflict, "another connection has attached to execution %s", request.ID)
		old.socket.ExpireIn(closeTimeout)
	}
	e.client, e.status.Session, e.awaitsClient = c, request.Session, false
	for i := range e.outputs {
		o := &e.outputs[i]
		o.acked = o.ring.Start()
		e.acknowledge(o, c.sent[i])
	}
	if e.status.Phase == wire.Prepared {
		e.start(request.OOMKills)
	}
	e.changed.Broadcast()
	return e, c.conn.Queue(e.attached())
}

// findForAttach returns the execution that a request names or prepares, and checks the request's offsets.
func (r *Registry) findForAttach(request wire.Attach) (*execution, error) {
	if request.Prepare != nil {
		if _, err := r.prepare(*request.Prepare); err != nil {
			return nil, err
		}
	}
	e, err := r.find(request.ID)
	if err != nil {
		return nil, err
	}
	from, written := request.From, e.currentStatus().Written
	if from.Stdout < 0 || from.Stdout > written.Stdout || from.Stderr < 0 || from.Stderr > written.Stderr {
		return nil, wire.Failf(wire.Invalid, "offsets: %d and %d are outside the %d bytes of stdout and %d of stderr written so far",
			from.Stdout, from.Stderr, written.Stdout, written.Stderr)
	}
	return e, nil
}

func (e *execution) admitClient(request wire.Attach) error {
	switch {
	case e.status.Phase == wire.Prepared:
		return e.registry.admitRunning()
	case request.Again && request.Session != e.status.Session:
		return wire.Failf(wire.Conflict, "another client has attached to execution %s", request.ID)
	case e.status.Detached:
		return nil
	case request.Session != e.status.Session:
		return wire.Failf(wire.NotFound, "execution %s has been used", request.ID)
	case request.From.Stdout < e.outputs[0].ring.Start() || request.From.Stderr < e.outputs[1].ring.Start():
		return wire.Failf(wire.NotFound, "the output of execution %s is no longer held at that offset", request.ID)
	}
	return nil
}

func (e *execution) attached() wire.Attached {
	return wire.Attached{Received: e.input.ring.End(), Pipes: e.pipes, Detached: e.status.Detached}
}

func (e *execution) detach(c *client) {
	e.registry.mu.Lock()
	defer e.registry.mu.Unlock()
	if e.client != c {
		return
	}
	e.client = nil
	if e.ended() {
		for i := range e.outputs {
			if held := &e.outputs[i].ring; held.Len() == 0 {
				held.Free()
			}
		}
		e.registry.makeRoom(0, e)
	}
	e.changed.Broadcast()
}

// receive handles the client's frames until it closes the connection. It goes on after the last frame was sent, because
// closing first would fail the client's writes while it still has output to read.
func (e *execution) receive(c *client) {
	for lost := false; !lost; {
		frame, err := c.conn.Receive()
		e.registry.mu.Lock()
		if lost = err != nil; lost {
			c.lost = true
			c.socket.ExpireWrites()
		} else if c.active() {
			if err := e.handle(c, frame); err != nil {
				c.failure = err
				c.socket.ExpireIn(closeTimeout)
			}
		}
		e.changed.Broadcast()
		e.registry.mu.Unlock()
	}
}

func (e *execution) handle(c *client, frame wire.Frame) (err error) {
	switch frame.Kind { //nolint:exhaustive // later versions may send more
	case wire.KindChunk:
		var chunk wire.Chunk
		if chunk, err = wire.DecodeChunk(frame); err == nil {
			return e.receiveInput(c, chunk)
		}
	case wire.KindAck:
		var ack wire.Ack
		if ack, err = wire.Decode[wire.Ack](frame); err == nil {
			e.acknowledge(&e.outputs[0], min(ack.Stdout, c.sent[0]))
			e.acknowledge(&e.outputs[1], min(ack.Stderr, c.sent[1]))
		}
	case wire.KindInputEnd:
		var end wire.InputEnd
		if end, err = wire.Decode[wire.InputEnd](frame); err == nil {
			e.receiveInputEnd(end)
		}
	}
	if err != nil {
		return wire.Failf(wire.Invalid, "%v", err)
	}
	return nil
}
