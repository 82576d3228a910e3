package api

import (
	"context"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// queuedConn is a client's connection whose Write never blocks: it fills a queue, which drain sends on.
//
// The WebSocket library closes the connection when a ping, pong or close frame takes 5 s to write, which it does whenever
// it follows output that the client has not read yet. With the queue, only the heartbeat decides that a client is dead.
type queuedConn struct {
	net.Conn
	reading        atomic.Bool // a Read is waiting
	received, sent atomic.Int64
	filled, taken  chan struct{} // signalled when the queue grows or closes, and when drain has taken it

	mu      sync.Mutex // guards all below
	queue   []byte
	written int64
	closed  bool
}

func newQueuedConn(conn net.Conn) *queuedConn {
	return &queuedConn{Conn: conn, filled: make(chan struct{}, 1), taken: make(chan struct{}, 1)}
}

// byteCounts are a connection's, from its start.
type byteCounts struct {
	// sent is the part of written that the kernel has taken.
	received, written, sent int64
}

func (t byteCounts) backlog() int64 { return t.written - t.sent }

func (c *queuedConn) traffic() byteCounts {
	c.mu.Lock()
	defer c.mu.Unlock()
	return byteCounts{c.received.Load(), c.written, c.sent.Load()}
}

func (c *queuedConn) Read(p []byte) (int, error) {
	c.reading.Store(true)
	defer c.reading.Store(false)
	n, err := c.Conn.Read(p)
	c.received.Add(int64(n))
	return n, err
}

func (c *queuedConn) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return 0, net.ErrClosed
	}
	c.queue, c.written = append(c.queue, p...), c.written+int64(len(p))
	wake(c.filled)
	return len(p), nil
}

// Close ends a waiting Read and refuses further writes. What is queued is still sent.
func (c *queuedConn) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	wake(c.filled)
	return c.SetReadDeadline(time.Now())
}

// awaitRoom holds a writer back while the queue is long.
func (c *queuedConn) awaitRoom(ctx context.Context) error {
	for {
		c.mu.Lock()
		queued := len(c.queue)
		c.mu.Unlock()
		if queued < writeSize/2 {
			return nil
		}
		select {
		case <-c.taken:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// drain sends what is queued, until the connection is closed and all is sent.
func (c *queuedConn) drain() error {
	var batch []byte
	for closed := false; !closed; {
		<-c.filled
		c.mu.Lock()
		batch, c.queue, closed = c.queue, batch[:0], c.closed
		c.mu.Unlock()
		wake(c.taken)
		// A frame is a little longer than the output in it, and should not need a second write for that.
		for part := range slices.Chunk(batch, writeSize+writeSize/8) {
			if _, err := c.Conn.Write(part); err != nil {
				return err
			}
			c.sent.Add(int64(len(part)))
		}
	}
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite()
	}
	return nil
}

// wake signals a channel of capacity 1, unless it is signalled already.
func wake(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}
