package runner

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"nereus/shared/link"
	"nereus/shared/wire"
)

const endedForViolation = "failed: the supervisor broke the protocol"

func encoded(message wire.Message) wire.Frame {
	payload, _ := json.Marshal(message)
	return wire.Frame{Kind: message.Kind(), Payload: payload}
}

func chunk(stream wire.Stream, data string) wire.Frame {
	return wire.Frame{Kind: wire.KindChunk, Payload: append([]byte{byte(stream), 0, 0, 0, 0, 0, 0, 0, 0}, data...)}
}

// repeatLast sends the frames, and the last again until the driver hangs up.
func repeatLast(conn *wire.Conn, frames ...wire.Frame) {
	for _, frame := range frames {
		conn.QueueFrame(frame)
	}
	for conn.Flush() == nil {
		for range 64 {
			conn.QueueFrame(frames[len(frames)-1])
		}
	}
}

func TestAHostileAnswerEndsTheRunner(t *testing.T) {
	attach, attached := wire.Attach{ID: "run", Session: session}, encoded(wire.Attached{})
	data := wire.Frame{Kind: wire.KindData, Payload: []byte("data")}
	for name, tc := range map[string]struct {
		request wire.Message
		answer  []wire.Frame
	}{
		"no JSON":               {wire.Prepare{ID: "run"}, []wire.Frame{{Kind: wire.KindStatus, Payload: []byte("{")}}},
		"another's status":      {wire.Prepare{ID: "run"}, []wire.Frame{encoded(status("other", wire.Prepared))}},
		"a frame over the size": {wire.List{}, []wire.Frame{{Kind: wire.KindEntries, Payload: make([]byte, wire.MaxPayload+1)}}},
		"a verdict of its own":  {attach, []wire.Frame{attached, encoded(link.Execution{ID: "run"})}},
		"an early status":       {attach, []wire.Frame{attached, encoded(status("run", wire.Running))}},
		"output on stdin":       {attach, []wire.Frame{attached, chunk(wire.Stdin, "x")}},
		"the same output again": {attach, []wire.Frame{attached, chunk(wire.Stdout, "x")}},
		"empty output":          {attach, []wire.Frame{attached, chunk(wire.Stdout, "")}},
		"endless acks":          {attach, []wire.Frame{attached, encoded(wire.Ack{})}},
		"an endless listing":    {wire.List{}, []wire.Frame{encoded(wire.Entries{})}},
		"an endless file":       {wire.Download{}, []wire.Frame{encoded(wire.FileInfo{Size: 10}), data}},
		"a negative file":       {wire.Download{}, []wire.Frame{encoded(wire.FileInfo{Size: -1})}},
		"a status for a file":   {wire.Download{}, []wire.Frame{encoded(status("run", wire.Ended))}},
		"data for an update":    {wire.Update{}, []wire.Frame{data}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			client, supervisor := s.request(tc.request), wire.NewConn(s.dial())
			go repeatLast(supervisor, append([]wire.Frame{encoded(wire.Hello{Version: 1})}, tc.answer...)...)
			var last wire.Frame
			for frame, err := client.Receive(); err == nil; frame, err = client.Receive() {
				last = frame
			}
			require.Contains(t, s.awaitEnd(), endedForViolation)
			require.Contains(t, string(last.Payload), "broke the protocol")
		})
	}
}

func TestAHostileGreetingEndsTheRunner(t *testing.T) {
	for name, frame := range map[string]wire.Frame{
		"garbage": {Kind: 200}, "no version": encoded(wire.Hello{}), "a failure": encoded(wire.Failf(wire.Gone, "gone")),
	} {
		t.Run(name, func(t *testing.T) {
			s := newIdleScene(t)
			go repeatLast(wire.NewConn(s.dial()), frame)
			require.Contains(t, s.awaitEnd(), endedForViolation)
		})
	}
}

func TestEndlessNewsEndTheRunner(t *testing.T) {
	for name, news := range map[string]func(int) wire.Message{
		"the same":     func(int) wire.Message { return status("run", wire.Running) },
		"new and over": func(i int) wire.Message { return status(fmt.Sprint(i), wire.Ended) },
		"new and open": func(i int) wire.Message { return status(fmt.Sprint(i), wire.Prepared) },
		"only Done":    func(int) wire.Message { return wire.Done{} },
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			for i := 0; s.watch.Send(news(i)) == nil; i++ {
				require.Less(t, i, 1_000_000)
			}
			require.Contains(t, s.awaitEnd(), endedForViolation)
		})
	}
}

func TestOnlyTheDriverSaysGone(t *testing.T) {
	s := newScene(t)
	client := s.request(wire.List{})
	supervisor, _ := serveNext[wire.List](s)
	s.send(supervisor, wire.Failf(wire.Gone, "%s", strings.Repeat("x", 1<<16)))
	_, err := wire.Expect[wire.Done](client)
	require.Equal(t, wire.Internal, wire.CodeOf(err))
	require.Len(t, err.Error(), maxPathMessage)
}

func FuzzDecodeStatus(f *testing.F) {
	f.Add(encoded(status("run", wire.Ended)).Payload)
	f.Add([]byte(`{"id":"a","phase":"ended","ended":"9999-12-31T23:59:59-23:59","summary":"` + strings.Repeat("ä", 9000) + `"}`))
	f.Add([]byte(`{"id":"a","phase":"ended","exitCode":-1}`))
	f.Fuzz(func(t *testing.T, payload []byte) {
		if status, err := decodeStatus(wire.Frame{Kind: wire.KindStatus, Payload: payload}, time.Now()); err == nil {
			stored, err := json.Marshal(status)
			require.NoError(t, err)
			require.Less(t, len(stored), 16<<10)
		}
	})
}

func FuzzAnswerChecks(f *testing.F) {
	f.Add(byte(wire.KindFileInfo), []byte(`{"size":4}`), byte(wire.KindData), []byte("data"))
	f.Add(byte(wire.KindAttached), []byte(`{}`), byte(wire.KindChunk), chunk(wire.Stdout, "x").Payload)
	f.Add(byte(wire.KindEntries), []byte(`[{}]`), byte(link.KindExecution), []byte(`{}`))
	f.Fuzz(func(t *testing.T, firstKind byte, first []byte, secondKind byte, second []byte) {
		var output outputCheck
		attachment := func(frame wire.Frame) (bool, error) { return false, output.check(frame, 0) }
		for _, check := range []answerCheck{(&update{disk: &diskUse{}}).checkAnswer, checkListing(), checkDownload(), attachment} {
			for _, frame := range []wire.Frame{{Kind: wire.Kind(firstKind), Payload: first}, {Kind: wire.Kind(secondKind), Payload: second}} {
				if _, err := check(frame); err != nil {
					break
				}
				require.Less(t, frame.Kind, link.KindHello, "a frame of the link was let through")
			}
		}
	})
}
