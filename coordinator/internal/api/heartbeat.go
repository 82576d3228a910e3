package api

import (
	"bytes"
	"encoding/binary"
	"time"
)

const (
	// maxPingInterval is under the minute after which common proxies close a quiet connection.
	maxPingInterval = 20 * time.Second

	// Output that has left the coordinator may still lie in the buffers of a proxy or of the client, with the pings behind
	// it. So the client gets one more timeout for each bufferedPerTimeout of it, up to the most that buffers usually hold.
	bufferedPerTimeout = 2 << 20
	maxBuffered        = 8 << 20

	// The first byte of a WebSocket frame. The second is the length of its payload.
	pingFrame, pongFrame = 0x89, 0x8a
	maxControlPayload    = 125
)

// filler is 256 KiB of pongs that nobody asked for. A client reads past them and answers nothing.
var filler = bytes.Repeat(append([]byte{pongFrame, maxControlPayload}, make([]byte, maxControlPayload)...), 2064)

// awaitDeath returns when the client has shown no life for the timeout, or has been dropped.
//
// A client shows life by sending anything, or by taking bytes that had to wait for it. Other bytes prove nothing, since
// the kernel of a frozen client takes them too. To provoke a sign, the client is sent pings. But while its program reads
// no input, the socket is not read either, and a pong would not get through. Then the client is sent filler, which soon
// has to wait unless the client reads.
func (s *socket) awaitDeath(timeout time.Duration) {
	ticker := time.NewTicker(min(timeout/4, maxPingInterval))
	defer ticker.Stop()
	var before byteCounts
	for lastSign, sentFiller := time.Now(), false; ; {
		select {
		case <-s.alive.Done():
			return
		case <-ticker.C:
		}
		now := s.conn.traffic()
		heard := now.received > before.received
		if heard || now.sent > before.sent && (before.backlog() > 0 || sentFiller) {
			lastSign = time.Now()
		}
		timeouts := 1.0
		if now.backlog() == 0 {
			timeouts += float64(min(s.unconfirmed(), maxBuffered)) / bufferedPerTimeout
		}
		if time.Since(lastSign).Seconds() >= timeouts*timeout.Seconds() {
			return
		}
		before, sentFiller = now, false
		switch {
		case s.conn.reading.Load():
			s.sendFrames(binary.BigEndian.AppendUint64([]byte{pingFrame, 8}, uint64(now.written)))
		case !heard && now.backlog() == 0:
			s.sendFrames(filler)
			sentFiller = true
		}
	}
}

// sendFrames goes around the library, which cannot send a pong unasked, nor a ping without waiting for its pong.
func (s *socket) sendFrames(frames []byte) {
	s.framing.Lock()
	defer s.framing.Unlock()
	_, _ = s.conn.Write(frames)
}

// notePong reads the position that the ping carried, up to which the client has now read.
func (s *socket) notePong(payload []byte) {
	if len(payload) == 8 {
		s.confirmed.Store(int64(binary.BigEndian.Uint64(payload)))
	}
}

// unconfirmed counts the bytes that have been sent, and that the client may not have read yet.
func (s *socket) unconfirmed() int64 { return max(s.conn.sent.Load()-s.confirmed.Load(), 0) }
