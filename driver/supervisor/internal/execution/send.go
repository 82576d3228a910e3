package execution

import (
	"time"

	"nereus/shared/wire"
)

// A terminal yields output in small pieces, and each frame wakes the driver, the coordinator and the client. So after a
// frame of at least bulkSize, when more is likely to follow, output waits up to gatherTime for a full frame. The echo of
// a keystroke is smaller, and is sent at once.
const (
	bulkSize   = 1 << 10
	gatherTime = 2 * time.Millisecond
)

// send writes output, acknowledgements of input and at last the status to the client. Nothing else writes to the
// connection, so queueing under the lock never waits for a flush.
func (e *execution) send(c *client) {
	mu := &e.registry.mu
	for last := false; ; {
		err := c.conn.Flush()
		mu.Lock()
		if err != nil {
			c.lost = true
			e.changed.Broadcast()
		}
		for !last && !e.hasFrameDue(c) {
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

func (e *execution) hasFrameDue(c *client) bool {
	unsent := e.unsent(c)
	return !c.active() || e.ended() || unsent >= wire.MaxData || unsent > 0 && c.gathering == nil ||
		e.input.ring.Start()-c.ackedInput >= ackAfter
}

func (e *execution) unsent(c *client) int64 {
	return e.outputs[0].ring.End() - c.sent[0] + e.outputs[1].ring.End() - c.sent[1]
}

func (e *execution) waitForMoreOutput(c *client) {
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

// queueNext queues what is due, and reports whether that was the connection's last frame. Queue cannot fail here, since
// these messages always fit a frame.
func (e *execution) queueNext(c *client) (last bool) {
	if c.failure != nil {
		_ = c.conn.Queue(wire.AsFailure(c.failure))
		return true
	}
	if e.unsent(c) >= bulkSize && !e.ended() {
		e.waitForMoreOutput(c)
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
	_ = c.conn.Queue(e.currentStatus())
	return true
}
