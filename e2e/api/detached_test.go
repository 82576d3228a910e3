package api_test

import (
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/shared/verdict"
)

func TestDetached(t *testing.T) {
	r := connect(t).runner()
	r.test("it runs without a client, and is polled from any offset", func(t *testing.T, r runner) {
		id := r.prepare(detached("echo one; echo two; echo err >&2; exit 3")).ExecutionID
		require.Equal(t, "exited 3", r.awaitVerdict(id).String())
		output, err := r.Output(r.ctx, r.id, id, client.Offsets{Stdout: 4})
		require.NoError(t, err)
		require.Equal(t, client.Excerpt{Content: []byte("two\n"), Next: 8}, output.Stdout)
		require.Equal(t, client.Excerpt{Content: []byte("err\n"), Next: 4}, output.Stderr)
		require.Equal(t, client.Offsets{Stdout: 8, Stderr: 4}, output.Execution.Written)
		_, err = r.Output(r.ctx, r.id, id, client.Offsets{Stdout: 9})
		requireRefusal(t, err, http.StatusBadRequest, "offset")
	})
	r.test("a poll of another execution says that its output is lost", func(t *testing.T, r runner) {
		id := r.prepare(client.ExecuteRequest{Program: client.Program{Command: "echo one; echo error >&2; read"}, Pipes: true}).ExecutionID
		stream, err := r.Attach(r.ctx, r.id, id, client.AttachOptions{})
		require.NoError(t, err)
		defer stream.Close()
		cluster.Eventually(t, func(t *assert.CollectT) {
			output, err := r.Output(r.ctx, r.id, id, client.Offsets{Stdout: 1})
			require.NoError(t, err)
			require.Equal(t, client.Excerpt{Content: []byte{}, Lost: 3, Next: 4}, output.Stdout)
			require.Equal(t, client.Excerpt{Content: []byte{}, Lost: 6, Next: 6}, output.Stderr)
		})
	})
	r.test("it takes signals and a cancel", func(t *testing.T, r runner) {
		signalled := r.prepare(detached("exec sleep 600")).ExecutionID
		require.NoError(t, r.Signal(r.ctx, r.id, signalled, "TERM"))
		require.Equal(t, "signaled 15", r.awaitVerdict(signalled).String())

		cancelled, err := r.Cancel(r.ctx, r.id, r.prepare(detached("sleep 600")).ExecutionID)
		require.NoError(t, err)
		require.Equal(t, verdict.Cancelled, cancelled.Verdict.Reason)
		_, err = r.Cancel(r.ctx, r.id, "unknown")
		requireRefusal(t, err, http.StatusNotFound, "unknown")
	})
	r.test("a new client takes over output and input", func(t *testing.T, r runner) {
		address := r.prepare(detached("read a; echo got $a; read b; echo got $b")).WebSocketURL
		first := r.dial(address, "Message").send("one\n").await("got one\n")
		second := r.dial(address+"&stdoutOffset=8", "Message")
		require.Equal(t, websocket.StatusCode(4409), first.closed().Code)
		require.Equal(t, "got two\n", second.send("two\n").finish().stdout.String())
	})
	r.test("a new client learns how much input has arrived", func(t *testing.T, r runner) {
		address := r.prepare(detached("cat")).WebSocketURL
		require.Equal(t, new(int64(0)), r.dial(address+"&control=true", "Message").next().StdinOffset)
		r.dial(address, "Message").send("one\n").await("one\n")
		require.Equal(t, new(int64(4)), r.dial(address+"&control=true", "Message").next().StdinOffset)
	})
	r.test("with awaitClient, nothing is lost before the first client", func(t *testing.T, r runner) {
		const size = 20_000_000
		request := detached(fmt.Sprintf("yes | head -c %d", size))
		impatient := request
		request.AwaitClient = true
		prepared := r.prepare(request)
		for range 2 { // meanwhile it would have ended
			r.awaitVerdict(r.prepare(impatient).ExecutionID)
		}
		require.Equal(t, size, r.dial(prepared.WebSocketURL, "Message").finish().stdout.Len())
	})
	r.test("output that is no longer retained is a gap", func(t *testing.T, r runner) {
		const size = 20_000_000
		prepared := r.prepare(detached(fmt.Sprintf("yes | head -c %d", size)))
		r.awaitVerdict(prepared.ExecutionID)
		output, err := r.Output(r.ctx, r.id, prepared.ExecutionID, client.Offsets{})
		require.NoError(t, err)
		lost := output.Stdout.Lost
		require.Positive(t, lost)
		require.EqualValues(t, size, lost+int64(len(output.Stdout.Content)))

		late := r.dial(prepared.WebSocketURL, "Message")
		late.next()
		require.Equal(t, client.Message{Type: client.Gap, Stream: client.Stdout, Lost: lost, Next: lost}, late.next())
		require.EqualValues(t, size, lost+int64(late.finish().stdout.Len()))
	})
}

func TestRestartOfTheCoordinator(t *testing.T) {
	t.Parallel()
	cluster.Run(t, cluster.Options{CoordinatorEnv: []string{"NEREUS_CLAIM_WAIT=2m"}}, func(c *cluster.Cluster) {
		u := connectTo(t, c)
		claim := client.ClaimRequest{EnvironmentID: u.common(), IdempotencyKey: "claim"}
		r := u.claim(claim)
		// Each line of input lets it print a twentieth of its lines, so that it still runs at every reconnect.
		request := detached("echo once >> starts; for i in {0..19}; do read; seq $((i*5000+1)) $((i*5000+5000)); done")
		request.IdempotencyKey = "execute"
		id := r.prepare(request).ExecutionID

		var printed strings.Builder
		var offsets client.Offsets
		for round := range 10 {
			stream, err := r.Attach(r.ctx, r.id, id, client.AttachOptions{From: offsets, Binary: round%2 == 0})
			require.NoError(t, err)
			require.NoError(t, stream.Send(r.ctx, []byte("\n")))
			for !strings.Contains(printed.String(), fmt.Sprintf("\n%d\n", round*5000+100)) {
				message, err := stream.Next(r.ctx)
				require.NoError(t, err)
				printed.Write(message.Data)
			}
			if round == 5 {
				require.NoError(t, c.Coordinator.Restart(syscall.SIGKILL))
				r.HTTP.CloseIdleConnections()
				if statistics, err := r.Statistics(r.ctx); client.StatusOf(err) != http.StatusServiceUnavailable {
					require.NoError(t, err)
					require.Equal(t, 1, statistics[claim.EnvironmentID].UsedRunners, "the first counts after a start are true")
				}
			}
			offsets = stream.Offsets()
			_ = stream.Close()
		}
		require.Equal(t, r.id, u.claim(claim).id)
		require.Equal(t, id, r.prepare(request).ExecutionID)

		stream, err := r.Attach(r.ctx, r.id, id, client.AttachOptions{From: offsets, Verdict: true, Control: true})
		require.NoError(t, err)
		rest := r.feed(stream, nil)
		require.Equal(t, "exited 0", rest.Verdict.String())
		requireSame(t, numbered(100_000, "\n"), printed.String()+rest.Stdout)
		require.Equal(t, "once\n", r.read("starts"))

		claim.InactivityTimeout, request.Command = 5, "true"
		_, err = u.Claim(u.ctx, claim)
		requireRefusal(t, err, http.StatusUnprocessableEntity, client.IdempotencyHeader)
		_, err = r.Execute(r.ctx, r.id, request)
		requireRefusal(t, err, http.StatusUnprocessableEntity, client.IdempotencyHeader)
	})
}
