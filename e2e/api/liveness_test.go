package api_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/shared/verdict"
)

func TestPingBehindMuchOutput(t *testing.T) {
	r := connect(t).runner()
	const size = 30_000_000
	prepared := r.prepare(piped(fmt.Sprintf("yes | head -c %d", size)))
	paused := r.dial(prepared.WebSocketURL, "PoseidonMessage")
	r.awaitStall(prepared.ExecutionID)
	pong := make(chan error, 1)
	go func() { pong <- paused.socket.Ping(r.ctx) }()
	r.shell("sleep 8") // longer than the WebSocket library waits for a pong to be written
	require.Equal(t, "exit 0", paused.finish().ending())
	require.Equal(t, size, paused.stdout.Len())
	require.NoError(t, <-pong)
}

// awaitStall waits until the program's `head` is held back, because every buffer on the way to its client is full.
func (r runner) awaitStall(executionID string) {
	r.t.Helper()
	r.shell(`written() { grep wchar /proc/$(pgrep -x head)/io; }
		until now=$(written) && [ "$now" = "$before" ]; do before=$now; sleep 0.5; done`)
	record, err := r.Execution(r.ctx, r.id, executionID)
	require.NoError(r.t, err)
	require.Equal(r.t, client.PhaseRunning, record.Phase)
}

// readSlowly calls read, which returns a count of bytes, at a steady rate for the given time.
func readSlowly(length time.Duration, read func() int) {
	const bytesPerTick, tick = 20_000, 100 * time.Millisecond
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for ticks, allowed := length/tick, 0; ticks > 0; ticks-- {
		<-ticker.C
		for allowed += bytesPerTick; allowed > 0; {
			allowed -= read()
		}
	}
}

func TestLivingAndDeadClients(t *testing.T) {
	t.Parallel()
	const timeout, size = 4 * time.Second, 20_000_000
	settings := []string{fmt.Sprint("NEREUS_CLIENT_TIMEOUT=", timeout), "NEREUS_CLAIM_WAIT=2m", "NEREUS_SHUTDOWN_TIMEOUT=3s"}
	cluster.Run(t, cluster.Options{CoordinatorEnv: settings}, func(c *cluster.Cluster) {
		u := connectTo(t, c)
		r := u.claim(client.ClaimRequest{EnvironmentID: u.environment(spec(cluster.ImageDebian, 0))})
		r.shell(fmt.Sprintf("truncate -s %d large", size))

		var together sync.WaitGroup
		test := func(name string, test func(*testing.T, runner)) { together.Go(func() { r.test(name, test) }) }
		test("a slow reader gets all output", func(t *testing.T, r runner) {
			slow := r.start(piped(fmt.Sprintf("yes abcdefg | head -c %d", size)))
			readSlowly(3*timeout, func() int { return len(slow.next().Data) })
			require.Equal(t, "exit 0", slow.finish().ending())
			require.Equal(t, size, slow.stdout.Len())
		})
		test("a slow reader gets a whole download", func(t *testing.T, r runner) {
			content, err := r.Download(r.ctx, r.id, "large", false)
			require.NoError(t, err)
			defer content.Close()
			total := int64(0)
			readSlowly(3*timeout, func() int {
				n, err := io.CopyN(io.Discard, content, 10_000)
				require.NoError(t, err)
				total += n
				return int(n)
			})
			rest, err := io.Copy(io.Discard, content)
			require.NoError(t, err)
			require.EqualValues(t, size, total+rest)
		})
		test("a download that is not read is given up", func(t *testing.T, r runner) {
			content, err := r.Download(r.ctx, r.id, "large", false)
			require.NoError(t, err)
			defer content.Close()
			r.shell(fmt.Sprint("sleep ", 3*timeout.Seconds()))
			_, err = io.Copy(io.Discard, content)
			require.ErrorIs(t, err, io.ErrUnexpectedEOF)
		})
		test("a client that reads no output is dropped", func(t *testing.T, r runner) {
			prepared := r.prepare(piped("yes"))
			r.dial(prepared.WebSocketURL, "PoseidonMessage")
			require.Equal(t, verdict.Cancelled, r.awaitVerdict(prepared.ExecutionID).Reason)
		})
		test("a client with unread input that reads nothing is dropped", func(t *testing.T, r runner) {
			prepared := r.prepare(piped("sleep 60"))
			r.dial(prepared.WebSocketURL, "PoseidonMessage").send(strings.Repeat("x", 400_000))
			require.Equal(t, verdict.Cancelled, r.awaitVerdict(prepared.ExecutionID).Reason)
		})
		test("a client with unread input that reads is kept", func(t *testing.T, r runner) {
			stream, err := r.Open(r.ctx, r.id, piped(fmt.Sprintf("sleep %v; wc -c", 3*timeout.Seconds())), everything)
			require.NoError(t, err)
			require.Equal(t, fmt.Sprintln(size), r.feed(stream, make([]byte, size)).Stdout)
		})
		test("a quiet feed of events is kept", func(t *testing.T, r runner) {
			command := fmt.Sprint("sleep ", 2*timeout.Seconds())
			r.prepare(detached(command))
			for event, err := range r.Events(r.ctx, "") {
				require.NoError(t, err)
				if event.Command == command {
					return
				}
			}
		})
		test("a body that never comes is given up, also where it is not needed", func(t *testing.T, r runner) {
			ctx, cancel := context.WithTimeout(r.ctx, 10*timeout)
			defer cancel()
			body, never := io.Pipe()
			context.AfterFunc(ctx, func() { _ = never.Close() })
			request, err := http.NewRequestWithContext(ctx, http.MethodDelete, r.Address()+"/no-such-route", body)
			require.NoError(t, err)
			request.ContentLength = 100
			response, err := new(http.Transport).RoundTrip(request)
			require.NoError(t, err)
			require.NoError(t, response.Body.Close())
			require.True(t, response.Close)
		})
		together.Wait()

		r.test("a shutdown fails the health check, and ends streams with their verdict", func(t *testing.T, r runner) {
			prepared := r.prepare(client.Command("while echo ready; do sleep 0.1; done"))
			attached := r.dial(prepared.WebSocketURL+"&verdict=true", "Message").await("ready")
			require.NoError(t, c.Coordinator.Signal(syscall.SIGTERM))
			cluster.Eventually(t, func(t *assert.CollectT) {
				requireRefusal(t, r.Ready(r.ctx), http.StatusServiceUnavailable, "shutting down")
			})
			assert.Equal(t, http.StatusServiceUnavailable, client.StatusOf(r.Health(r.ctx)))
			require.Equal(t, "error "+client.FailureGeneral, attached.finish().ending())
			require.NotNil(t, attached.last.Verdict)
			require.Equal(t, "cancelled: the coordinator shut down", attached.last.Verdict.String())
			require.Positive(t, attached.last.Usage.WallMs)
		})
	})
}
