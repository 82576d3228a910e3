package linkserver

import (
	"net"
	"slices"
	"sync"
	"time"
)

const (
	// maxHandshakes bounds the connections that have not proved the secret. The multiplexer may reserve a stream's
	// window of 512 KiB for each.
	maxHandshakes = 256
	// minHandshakeTime is how long a connection is safe from being pushed out. Longer spares the drivers of a large
	// fleet that dial at once. Shorter empties the kernel's queue of 4,096 sooner, before a driver in it gives up.
	minHandshakeTime = 400 * time.Millisecond
)

// handshakes holds the connections that have not proved the secret yet.
//
// If new connections simply waited for a free place, a stranger could keep all places taken and no driver would ever
// link. So a new one pushes out the oldest of the host that holds the most places.
type handshakes struct {
	mu   sync.Mutex
	open []*handshake // oldest first
}

type handshake struct {
	conn  net.Conn
	host  string
	began time.Time
	ended chan struct{}
}

// begin gives a connection a place, and the caller must call end. Only one goroutine may call begin.
func (h *handshakes) begin(conn net.Conn) *handshake {
	if victim := h.nextToPushOut(); victim != nil {
		select {
		case <-victim.ended:
		case <-time.After(time.Until(victim.began.Add(minHandshakeTime))):
			_ = victim.conn.Close()
			<-victim.ended
		}
	}
	host, _, _ := net.SplitHostPort(conn.RemoteAddr().String())
	place := &handshake{conn: conn, host: host, began: time.Now(), ended: make(chan struct{})}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.open = append(h.open, place)
	return place
}

// nextToPushOut returns nil while a place is free.
func (h *handshakes) nextToPushOut() *handshake {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.open) < maxHandshakes {
		return nil
	}
	places := map[string]int{}
	for _, place := range h.open {
		places[place.host]++
	}
	return slices.MaxFunc(h.open, func(a, b *handshake) int { return places[a.host] - places[b.host] }) // the first of equals
}

func (h *handshakes) end(place *handshake) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.open = slices.DeleteFunc(h.open, func(other *handshake) bool { return other == place })
	close(place.ended)
}
