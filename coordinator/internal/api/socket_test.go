package api

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/require"
)

// hijackable hands a pipe to the WebSocket library.
type hijackable struct {
	http.ResponseWriter
	conn net.Conn
}

func (h hijackable) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return h.conn, bufio.NewReadWriter(bufio.NewReader(h.conn), bufio.NewWriter(h.conn)), nil
}

// dropAfter returns how long a socket keeps a client, up to an hour. The client answers no ping; it reads the first
// buffered bytes at once, as its kernel or a proxy would, and from then on bytesPerSecond.
func dropAfter(t *testing.T, output, buffered, bytesPerSecond int64, inputIsRead bool) (kept time.Duration) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		request := httptest.NewRequest(http.MethodGet, "/", nil)
		request.Header = http.Header{
			"Connection": {"Upgrade"}, "Upgrade": {"websocket"}, "Sec-Websocket-Version": {"13"}, "Sec-Websocket-Key": {"AAAAAAAAAAAAAAAAAAAAAA=="},
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		began := time.Now()
		s, err := acceptSocket(ctx, hijackable{httptest.NewRecorder(), near}, request, defaultClientTimeout)
		require.NoError(t, err)
		go func() {
			_, err := io.CopyN(io.Discard, far, buffered)
			for seconds := time.Tick(time.Second); err == nil && bytesPerSecond > 0; {
				select {
				case <-seconds:
					_, err = io.CopyN(io.Discard, far, bytesPerSecond)
				case <-s.alive.Done():
					return
				}
			}
		}()
		if inputIsRead {
			go func() { _, _, _ = s.Read(context.Background()) }()
		}
		message := make([]byte, writeSize)
		for ; output > 0 && s.conn.awaitRoom(s.alive) == nil; output -= writeSize {
			s.send(websocket.MessageBinary, message)
		}
		<-s.alive.Done()
		kept = time.Since(began)
		s.release(ctx)
	})
	return kept
}

func TestWhenAClientIsDropped(t *testing.T) {
	const endless, kernel = 1 << 40, 300_000
	for _, tc := range []struct {
		name                             string
		output, buffered, bytesPerSecond int64
		inputIsRead                      bool
		want                             time.Duration
	}{
		{"it reads 20 KB/s", endless, kernel, 20_000, true, time.Hour},
		{"it reads 2 KB/s", endless, kernel, 2_000, true, time.Hour},
		{"it reads nothing", endless, kernel, 0, true, 2 * time.Minute},
		{"it is frozen beside a quiet program", 0, kernel, 0, true, 2*time.Minute + maxPingInterval},
		{"a proxy holds 4 MiB for it, which take 210 s at 20 KB/s", 4 << 20, endless, 0, true, 6*time.Minute + maxPingInterval},
		{"its input is unread and it reads", 0, kernel, 20_000, false, time.Hour},
		{"its input is unread and it reads nothing", 0, kernel, 0, false, 2*time.Minute + 2*maxPingInterval},
	} {
		t.Run(tc.name, func(t *testing.T) {
			require.Equal(t, tc.want, dropAfter(t, tc.output, tc.buffered, tc.bytesPerSecond, tc.inputIsRead))
		})
	}
}
