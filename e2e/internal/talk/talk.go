// Package talk keeps numbered lines flowing into and out of a program, so that a lost or repeated byte shows.
package talk

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
)

// program echoes its input, and meanwhile counts on stderr. After the end of its input it says how far it came.
const program = `exec python3 -SI -c '
import os, select
n = 0
while True:
    os.write(2, b"%d\n" % n)
    n += 1
    if select.select([0], [], [], 0.05)[0]:
        if not (data := os.read(0, 4096)):
            break
        os.write(1, data)
os.write(2, b"end %d\n" % n)'`

const pace = 25 * time.Millisecond

// Talk is one execution under way.
type Talk struct {
	ExecutionID string

	sent, echoed, counted transcript
	hangUp, done          chan struct{}
	last                  client.Message
	err                   error
}

type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (t *transcript) Write(data []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(data)
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}

// Start starts the program in a runner that has Python. The talk ends with the context at the latest.
func Start(ctx context.Context, api *client.Client, runnerID string) (*Talk, error) {
	prepared, err := api.Execute(ctx, runnerID, client.ExecuteRequest{Program: client.Program{Command: program}, Pipes: true})
	if err != nil {
		return nil, err
	}
	stream, err := api.Attach(ctx, runnerID, prepared.ExecutionID, client.AttachOptions{Verdict: true, Binary: true, Control: true})
	if err != nil {
		return nil, err
	}
	t := &Talk{ExecutionID: prepared.ExecutionID, hangUp: make(chan struct{}), done: make(chan struct{})}
	go func() {
		defer close(t.done)
		speaking, stop := context.WithCancel(ctx)
		var speaker sync.WaitGroup
		speaker.Go(func() { t.speak(speaking, stream) })
		t.last, t.err = stream.Copy(ctx, &t.echoed, &t.counted)
		stop()
		speaker.Wait()
		stream.Close()
	}()
	return t, nil
}

// speak leaves its errors to the reader, which sees the same broken connection.
func (t *Talk) speak(ctx context.Context, stream *client.Stream) {
	for n := 0; ; n++ {
		select {
		case <-ctx.Done():
			return
		case <-t.hangUp:
			_ = stream.CloseInput(ctx)
			return
		case <-time.After(pace):
		}
		line := fmt.Appendf(nil, "line %d\n", n)
		_, _ = t.sent.Write(line)
		if stream.Send(ctx, line) != nil {
			return
		}
	}
}

// Flowing waits until a line that is sent from now on has come back.
func (t *Talk) Flowing() error {
	for mark := len(t.sent.String()); len(t.echoed.String()) <= mark; {
		select {
		case <-t.done:
			return errors.Join(fmt.Errorf("the program has ended: %v", t.last.Verdict), t.err)
		case <-time.After(pace):
		}
	}
	return nil
}

// Outcome is how a talk ended.
type Outcome struct {
	Last client.Message
	// Err is set if the stream broke before its last message.
	Err error
	// Lost counts the bytes from the first wrong one on. A program that did not finish owes only a correct beginning.
	Lost int
}

// Finish ends the program's input and waits for its end.
func (t *Talk) Finish() Outcome {
	close(t.hangUp)
	return t.Wait()
}

// RequireIntact finishes the talk, and checks that it has gone on over one connection, with nothing lost or repeated either way.
func (t *Talk) RequireIntact(test testing.TB) {
	test.Helper()
	require.NoError(test, t.Flowing())
	outcome := t.Finish()
	require.NoError(test, outcome.Err)
	require.Equal(test, "exited 0", outcome.Last.Verdict.String())
	require.Zero(test, outcome.Lost, "bytes lost or repeated")
}

// Wait waits for something else to end the program.
func (t *Talk) Wait() Outcome {
	<-t.done
	finished := t.last.Type == client.Exit && t.last.ExitCode == 0
	counted := t.counted.String()
	lost := Lost(t.sent.String(), t.echoed.String(), finished) + Lost(fullCount(counted, finished), counted, finished)
	return Outcome{Last: t.last, Err: t.err, Lost: lost}
}

// fullCount returns what the program has counted, judging by the number of lines that arrived.
func fullCount(counted string, finished bool) string {
	n := strings.Count(counted, "\n")
	var want strings.Builder
	for i := range max(n-1, 0) {
		fmt.Fprintln(&want, i)
	}
	if finished || strings.Contains(counted, "end") {
		fmt.Fprintln(&want, "end", n-1)
	} else {
		fmt.Fprintf(&want, "%d\n%d\n", max(n-1, 0), n)
	}
	return want.String()
}

// Lost counts the bytes from the first difference on. Unless got should be whole, a correct beginning has none.
func Lost(want, got string, whole bool) int {
	same := 0
	for same < min(len(want), len(got)) && want[same] == got[same] {
		same++
	}
	if whole {
		return max(len(want), len(got)) - same
	}
	return len(got) - same
}
