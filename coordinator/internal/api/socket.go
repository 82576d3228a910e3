package api

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coder/websocket"
)

const (
	// maxBacklogForPongs is above any backlog of output. It bounds the queue of a client that pings and never reads.
	maxBacklogForPongs = 4 << 20
	// takenAtOnce is an amount of output that any client's kernel has room for.
	takenAtOnce = 32 << 10
)

// socket is a client's WebSocket, which stays open for as long as the client lives.
type socket struct {
	*websocket.Conn
	conn *queuedConn
	// alive ends when the client is dropped.
	alive context.Context
	drop  context.CancelFunc
	// confirmed is how many bytes of the connection the client has read, by its pongs.
	confirmed atomic.Int64
	// framing keeps the heartbeat's frames out of the middle of a message.
	framing sync.Mutex
	drained chan struct{}
	helpers sync.WaitGroup
}

// queueing gives the WebSocket library a queuedConn in place of the connection itself.
type queueing struct {
	http.ResponseWriter
	socket *socket
}

func (q queueing) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffers, err := http.NewResponseController(q.ResponseWriter).Hijack()
	if err != nil {
		return nil, nil, err
	}
	q.socket.conn = newQueuedConn(conn)
	buffers.Writer.Reset(q.socket.conn)
	return q.socket.conn, buffers, nil
}

// acceptSocket answers a handshake, also when it fails. The client is dropped when the context ends, or when it shows no
// life for the timeout. The caller calls release.
func acceptSocket(ctx context.Context, w http.ResponseWriter, r *http.Request, timeout time.Duration) (*socket, error) {
	s := &socket{drained: make(chan struct{})}
	var err error
	s.Conn, err = websocket.Accept(queueing{w, s}, r, &websocket.AcceptOptions{
		Subprotocols: []string{subprotocol},
		// A page of another origin knows neither the token nor the id of an execution.
		InsecureSkipVerify: true,
		OnPingReceived:     func(context.Context, []byte) bool { return s.conn.traffic().backlog() < maxBacklogForPongs },
		OnPongReceived:     func(_ context.Context, payload []byte) { s.notePong(payload) },
	})
	if err != nil {
		return nil, err
	}
	s.SetReadLimit(-1) // stdin is streamed, so a frame may have any size
	s.alive, s.drop = context.WithCancel(ctx)
	s.helpers.Go(func() {
		defer close(s.drained)
		if s.conn.drain() != nil {
			s.drop()
		}
	})
	s.helpers.Go(func() {
		s.awaitDeath(timeout)
		s.drop()
		_ = withoutTLS(s.conn.Conn).Close()
	})
	return s, nil
}

// send queues a message without waiting. It fails only on a closed socket, which the socket's reader reports.
func (s *socket) send(kind websocket.MessageType, message []byte) {
	s.framing.Lock()
	defer s.framing.Unlock()
	_ = s.Write(context.Background(), kind, message)
}

// release waits until the client has closed its side or is dropped. Nothing else may read the socket any more.
//
// A client may be far behind, and send a frame before it has read the end. On a closed connection that frame would cause
// a reset, and cost the client the unread tail. Once hurry ends, release no longer waits for a short tail.
func (s *socket) release(hurry context.Context) {
	defer s.helpers.Wait()
	defer s.drop()
	_ = s.CloseNow()
	_ = s.conn.SetReadDeadline(time.Time{})
	closed := make(chan struct{})
	s.helpers.Go(func() {
		defer close(closed)
		_, _ = io.Copy(io.Discard, s.conn)
	})
	<-s.drained
	if s.unconfirmed() > takenAtOnce {
		hurry = s.alive
	}
	select {
	case <-closed:
	case <-hurry.Done():
	}
}
