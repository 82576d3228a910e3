package execution

import (
	"time"

	"nereus/driver/supervisor/internal/fdio"
	"nereus/shared/wire"
)

const (
	// farewell is how long a client that was replaced has to take notice.
	farewell = 5 * time.Second
	// After a frame of bulkSize, more is likely to follow, and output waits up to gatherTime for a full frame. A terminal
	// yields small pieces, and each frame wakes three more processes. An echo on its own does not wait.
	bulkSize   = 1 << 10
	gatherTime = 2 * time.Millisecond
)

// client is one connection's hold on an execution. It is guarded by the registry's mu.
type client struct {
	conn       *wire.Conn
	socket     *fdio.File
	sent       [2]int64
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
	e.listen(c)
	<-sending
	return nil
}

func (r *Registry) attach(c *client, request wire.Attach) (*execution, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	e, err := r.target(request)
	if err == nil {
		err = e.admitClient(request)
	}
	if err != nil {
		return nil, err
	}
	if old := e.client; old != nil {
		old.failure = wire.Failf(wire.Conflict, "another connection has attached to execution %s", request.ID)
		old.socket.ExpireIn(farewell)
	}
	e.client, e.status.Session = c, request.Session
	for i := range e.outputs {
		o := &e.outputs[i]
		o.acked = o.ring.Start()
		e.acknowledge(o, c.sent[i])
	}
	if e.status.Phase == wire.Prepared {
		e.start(request.OOMKills)
	}
	e.changed.Broadcast()
	return e, c.conn.Queue(e.greeting())
}

func (r *Registry) target(request wire.Attach) (*execution, error) {
	if request.Prepare != nil {
		if _, err := r.prepare(*request.Prepare); err != nil {
			return nil, err
		}
	}
	e, err := r.find(request.ID)
	if err != nil {
		return nil, err
	}
	from, written := request.From, e.snapshot().Written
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
	case e.status.Detached:
		return nil
	case request.Session != e.status.Session:
		return wire.Failf(wire.NotFound, "execution %s has been used", request.ID)
	case request.From.Stdout < e.outputs[0].ring.Start() || request.From.Stderr < e.outputs[1].ring.Start():
		return wire.Failf(wire.NotFound, "the output of execution %s is no longer held at that offset", request.ID)
	}
	return nil
}

func (e *execution) greeting() wire.Attached {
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

// listen reads until the peer closes, also after the last frame was sent: closing first would fail the peer's writes
// while it has output left to read.
func (e *execution) listen(c *client) {
	for lost := false; !lost; {
		frame, err := c.conn.Receive()
		e.registry.mu.Lock()
		if lost = err != nil; lost {
			c.lost = true
			c.socket.ExpireWrites()
		} else if c.active() {
			if err := e.handle(c, frame); err != nil {
				c.failure = err
				c.socket.ExpireIn(farewell)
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

// send is the only writer to the connection, so queueing never waits for a flush.
func (e *execution) send(c *client) {
	mu := &e.registry.mu
	for last := false; ; {
		err := c.conn.Flush()
		mu.Lock()
		if err != nil {
			c.lost = true
			e.changed.Broadcast()
		}
		for !last && !e.due(c) {
			e.changed.Wait()
		}
		stop := last || c.lost
		if !stop {
			last = e.queueNext(c)
		}
		mu.Unlock()
		if stop {
			return
		}
	}
}

func (e *execution) due(c *client) bool {
	unsent := e.unsent(c)
	return !c.active() || e.ended() || unsent >= wire.MaxData || unsent > 0 && c.gathering == nil ||
		e.input.ring.Start()-c.ackedInput >= ackAfter
}

func (e *execution) unsent(c *client) int64 {
	return e.outputs[0].ring.End() - c.sent[0] + e.outputs[1].ring.End() - c.sent[1]
}

func (e *execution) gather(c *client) {
	if c.gathering != nil {
		c.gathering.Reset(gatherTime)
		return
	}
	c.gathering = time.AfterFunc(gatherTime, func() {
		e.registry.mu.Lock()
		defer e.registry.mu.Unlock()
		c.gathering = nil
		e.changed.Broadcast()
	})
}

// queueNext reports whether it queued the connection's last frame. The messages here always fit a frame.
func (e *execution) queueNext(c *client) (last bool) {
	if c.failure != nil {
		_ = c.conn.Queue(wire.AsFailure(c.failure))
		return true
	}
	if e.unsent(c) >= bulkSize && !e.ended() {
		e.gather(c)
	}
	for i := range e.outputs {
		o := &e.outputs[i]
		c.sent[i] = o.queue(c.conn, c.sent[i], o.ring.End())
	}
	if consumed := e.input.ring.Start(); consumed > c.ackedInput && !e.ended() {
		c.ackedInput = consumed
		_ = c.conn.Queue(wire.Ack{Stdin: consumed})
	}
	if !e.ended() || e.unsent(c) > 0 {
		return false
	}
	e.delivered = !e.status.Detached
	_ = c.conn.Queue(e.snapshot())
	return true
}
