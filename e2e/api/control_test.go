package api_test

import (
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/shared/verdict"
	"nereus/shared/wire"
)

var everything = client.AttachOptions{Verdict: true, Binary: true, Control: true}

func (r runner) controlled(request client.ExecuteRequest) *transcript {
	return r.dial(r.prepare(request).WebSocketURL+"&control=true&verdict=true", "Message")
}

// feed gives a program its input and its end while it reads the output.
func (r runner) feed(stream *client.Stream, input []byte) client.Result {
	var feeder sync.WaitGroup
	defer feeder.Wait()
	feeder.Go(func() {
		assert.NoError(r.t, stream.Send(r.ctx, input))
		assert.NoError(r.t, stream.CloseInput(r.ctx))
	})
	result, err := stream.Wait(r.ctx)
	require.NoError(r.t, err)
	return result
}

func TestFullControl(t *testing.T) {
	r := connect(t).runner()
	r.test("arguments pass no shell, in a chosen directory", func(t *testing.T, r runner) {
		echo := client.Program{Args: []string{"printf", "[%s]", "$HOME", "a b", "", "*"}}
		require.Equal(t, "[$HOME][a b][][*]", r.exec(client.ExecuteRequest{Program: echo}).Stdout)
		pwd := client.Program{Args: []string{"pwd"}, WorkingDirectory: "/usr"}
		require.Equal(t, "/usr\n", r.exec(client.ExecuteRequest{Program: pwd, Pipes: true}).Stdout)
	})
	r.test("what cannot start says why", func(t *testing.T, r runner) {
		for _, program := range []client.Program{{Args: []string{"nowhere"}}, {Command: "true", WorkingDirectory: "/nowhere"}} {
			got := r.exec(client.ExecuteRequest{Program: program}).Verdict
			require.Equal(t, verdict.StartFailed, got.Reason)
			require.Contains(t, got.Cause, "nowhere")
		}
	})
	r.test("pipes neither echo nor cut a long line", func(t *testing.T, r runner) {
		got := r.controlled(piped("wc -c; echo err >&2")).
			send(`{"type": "stdin", "data": "` + strings.Repeat("x", 10_000) + `\n"}`).send(`{"type": "eof"}`).finish()
		require.Equal(t, []string{"10001\n", "err\n"}, []string{got.stdout.String(), got.stderr.String()})
	})
	r.test("exact bytes flow both ways, far beyond every window", func(t *testing.T, r runner) {
		input, err := io.ReadAll(noise(8 << 20))
		require.NoError(t, err)
		stream, err := r.Open(r.ctx, r.id, piped("cat"), everything)
		require.NoError(t, err)
		requireSame(t, string(input), r.feed(stream, input).Stdout)
	})
	r.test("input that is never read does not hold back the end", func(t *testing.T, r runner) {
		running := r.start(piped("sleep 0.5")).send(strings.Repeat("x", 1<<20))
		require.Equal(t, "exit 0", running.finish().ending())
	})
	r.test("the end of input reaches a terminal", func(t *testing.T, r runner) {
		require.Equal(t, "exit 0", r.controlled(client.Command("cat")).send(`{"type": "eof"}`).finish().ending())
	})
	r.test("a terminal has a size, which can change", func(t *testing.T, r runner) {
		request := client.Command("stty size; read; stty size")
		request.TerminalSize = client.TerminalSize{Rows: 24, Columns: 80}
		r.controlled(request).await("24 80").
			send(`{"type": "resize", "rows": 50, "columns": 132}`).send(`{"type": "stdin", "data": "\n"}`).await("50 132")
	})
	r.test("a signal can be caught, and a cancel cannot", func(t *testing.T, r runner) {
		running := r.controlled(piped("trap 'echo caught' USR1; echo ready; while :; do sleep 0.05; done")).await("ready")
		running.send(`{"type": "signal", "signal": "SIGUSR1"}`).await("caught").send(`{"type": "cancel"}`).finish()
		require.Equal(t, verdict.Cancelled, running.last.Verdict.Reason)
	})
	r.test("a bad command closes the socket with its cause", func(t *testing.T, r runner) {
		closing := r.controlled(piped("sleep 600")).send(`{"type": "signal", "signal": "SIGNOPE"}`).closed()
		require.Equal(t, websocket.CloseError{Code: websocket.StatusPolicyViolation, Reason: `signal: "SIGNOPE" is no signal`}, closing)
	})
}

func TestUsageAndLimits(t *testing.T) {
	r := connect(t).runner()
	limited := func(command string, wall, cpu float64) client.Result {
		request := piped(command)
		request.TimeLimit, request.CPUTimeLimit = wall, cpu
		return r.exec(request)
	}
	sleeper := limited("sleep 600", 0.7, 0.3)
	require.Equal(t, verdict.TimedOut, sleeper.Verdict.Reason)
	require.GreaterOrEqual(t, sleeper.Usage.WallMs, 700.0)
	require.Less(t, sleeper.Usage.CPUMs, 100.0)

	spread := limited("while :; do (for i in {1..2000}; do :; done); done", 0, 0.3)
	require.Equal(t, verdict.CPUExceeded, spread.Verdict.Reason, "each short-lived child counts")
	require.GreaterOrEqual(t, spread.Usage.CPUMs, 300.0)
	require.Equal(t, client.Timeout, spread.Last.Type)

	require.InDelta(t, 64<<20, limited(`python3 -c 'held = b"x" * 60 * 2**20'`, 0, 0).Usage.PeakMemoryBytes, 10<<20)
	cached := limited("head -c 60M /dev/zero > file; cat file > /dev/null", 0, 0)
	require.Less(t, cached.Usage.PeakMemoryBytes, int64(16<<20), "the page cache does not count")
}

func TestExecutionsPerRunnerAreBounded(t *testing.T) {
	r := connect(t).runner()
	var unconnected client.Prepared
	for range wire.MaxPrepared {
		unconnected = r.prepare(client.Command("true"))
	}
	_, err := r.Execute(r.ctx, r.id, client.Command("true"))
	requireRefusal(t, err, http.StatusTooManyRequests, "limit of 64")

	for range wire.MaxRunning {
		r.prepare(detached("exec sleep 600"))
	}
	_, err = r.Execute(r.ctx, r.id, detached("true"))
	requireRefusal(t, err, http.StatusTooManyRequests, "limit of 32")
	_, err = r.Attach(r.ctx, r.id, unconnected.ExecutionID, client.AttachOptions{})
	requireRefusal(t, err, http.StatusTooManyRequests, "limit of 32")
}
