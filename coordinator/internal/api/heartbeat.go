package api

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/coder/websocket"
)

// maxPingInterval is under the minute after which common proxies close a quiet connection.
const maxPingInterval = 20 * time.Second

// heartbeat keeps a WebSocket busy, and finds a client that has vanished.
type heartbeat struct {
	timeout time.Duration
	// deaf reports that the client's frames are not being read, so that its silence means nothing.
	deaf  func() bool
	heard atomic.Bool
}

func newHeartbeat(timeout time.Duration, deaf func() bool) *heartbeat {
	return &heartbeat{timeout: timeout, deaf: deaf}
}

func (h *heartbeat) beat() { h.heard.Store(true) }

// watch returns when the client has been silent for the timeout, or a ping cannot be written.
func (h *heartbeat) watch(ctx context.Context, socket *websocket.Conn) {
	interval := min(h.timeout/4, maxPingInterval)
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for lastHeard := time.Now(); time.Since(lastHeard) < h.timeout; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		waiting, cancel := context.WithTimeout(ctx, interval)
		err := socket.Ping(waiting)
		cancel()
		if err != nil && !errors.Is(err, context.DeadlineExceeded) {
			return
		}
		if h.heard.Swap(false) || h.deaf() {
			lastHeard = time.Now()
		}
	}
}
