package api_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/shared/verdict"
)

// runner is a claimed runner, which the test's end releases.
type runner struct {
	user
	id string
}

func (u user) runner() runner { return u.claim(client.ClaimRequest{EnvironmentID: u.common()}) }

func (u user) claim(request client.ClaimRequest) runner {
	u.t.Helper()
	claim, err := u.Claim(u.ctx, request)
	require.NoError(u.t, err)
	u.t.Cleanup(func() { _ = u.Release(u.ctx, claim.RunnerID) })
	return runner{u, claim.RunnerID}
}

func (r runner) test(name string, test func(t *testing.T, r runner)) {
	r.t.Run(name, func(t *testing.T) { test(t, runner{r.within(t), r.id}) })
}

func (r runner) path() string { return "/runners/" + r.id }

func file(path, content string) client.File { return client.File{Path: path, Content: []byte(content)} }

func (r runner) copy(files ...client.File) {
	r.t.Helper()
	require.NoError(r.t, r.UpdateFiles(r.ctx, r.id, client.FileUpdate{Copy: files}))
}

func (r runner) read(path string) string {
	r.t.Helper()
	content, err := r.ReadFile(r.ctx, r.id, path)
	require.NoError(r.t, err)
	return string(content)
}

func (r runner) names(list client.ListRequest) []string {
	r.t.Helper()
	entries, err := r.ListFiles(r.ctx, r.id, list)
	require.NoError(r.t, err)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name)
	}
	return names
}

func piped(command string) client.ExecuteRequest {
	return client.ExecuteRequest{Program: client.Program{Command: command}, Pipes: true}
}

func detached(command string) client.ExecuteRequest {
	request := piped(command)
	request.Detached = true
	return request
}

func (r runner) prepare(request client.ExecuteRequest) client.Prepared {
	r.t.Helper()
	prepared, err := r.Execute(r.ctx, r.id, request)
	require.NoError(r.t, err)
	return prepared
}

func (r runner) exec(request client.ExecuteRequest) client.Result {
	r.t.Helper()
	result, err := r.Exec(r.ctx, r.id, request)
	require.NoError(r.t, err)
	return result
}

// shell returns the output of a command that must succeed.
func (r runner) shell(command string) string {
	r.t.Helper()
	result := r.exec(piped(command))
	require.Equal(r.t, "exited 0", result.Verdict.String(), result.Stderr)
	return result.Stdout
}

// kill ends the runner from outside.
func (r runner) kill() {
	r.t.Helper()
	require.NoError(r.t, r.cluster.KillRunner(r.id))
}

// awaitNoSleep waits until the runner has no `sleep SECONDS`.
func (r runner) awaitNoSleep(seconds int) {
	r.t.Helper()
	cluster.Eventually(r.t, func(t *assert.CollectT) {
		result, err := r.Exec(r.ctx, r.id, piped(fmt.Sprintf("pgrep -cfx 'sleep %d'", seconds)))
		require.NoError(t, err)
		require.Equal(t, "0\n", result.Stdout)
	})
}

func (r runner) awaitEnd() (ending verdict.Verdict) {
	r.t.Helper()
	cluster.Eventually(r.t, func(t *assert.CollectT) {
		record, err := r.Runner(r.ctx, r.id)
		require.NoError(t, err)
		require.NotNil(t, record.Verdict)
		ending = *record.Verdict
	})
	return ending
}

func (r runner) awaitVerdict(executionID string) (ending verdict.Verdict) {
	r.t.Helper()
	cluster.Eventually(r.t, func(t *assert.CollectT) {
		record, err := r.Execution(r.ctx, r.id, executionID)
		require.NoError(t, err)
		require.NotNil(t, record.Verdict)
		ending = *record.Verdict
	})
	return ending
}

// transcript is a WebSocket as a plain client sees it, with each frame held to a schema.
type transcript struct {
	runner
	socket         *websocket.Conn
	schema         string
	stdout, stderr strings.Builder
	started        bool
	last           client.Message
}

// start connects as CodeOcean does.
func (r runner) start(request client.ExecuteRequest) *transcript {
	r.t.Helper()
	return r.dial(r.prepare(request).WebSocketURL, "PoseidonMessage")
}

func (r runner) run(command string) *transcript { return r.start(client.Command(command)).finish() }

func (r runner) dial(address, schema string) *transcript {
	r.t.Helper()
	//nolint:bodyclose // Dial closes the body.
	socket, _, err := websocket.Dial(r.ctx, address, &websocket.DialOptions{
		HTTPClient: r.HTTP, HTTPHeader: http.Header{"Poseidon-Token": {r.cluster.Coordinator.Token}},
	})
	require.NoError(r.t, err)
	r.t.Cleanup(func() { _ = socket.CloseNow() })
	socket.SetReadLimit(1 << 20)
	return &transcript{runner: r, socket: socket, schema: schema}
}

func (s *transcript) next() (message client.Message) {
	s.t.Helper()
	kind, frame, err := s.socket.Read(s.ctx)
	require.NoError(s.t, err, "after %.200q", s.stdout.String())
	require.True(s.t, kind == websocket.MessageText && utf8.Valid(frame), "%.200q is not text", frame)
	requireSchema(s.t, s.schema, frame)
	require.NoError(s.t, message.UnmarshalJSON(frame))
	require.NotEqual(s.t, s.started, message.Type == client.Start, "start comes first, and once")
	s.started = true
	switch {
	case message.Type == client.Stdout:
		s.stdout.Write(message.Data)
	case message.Type == client.Stderr:
		s.stderr.Write(message.Data)
	case message.Last():
		s.last = message
	}
	return message
}

func (s *transcript) await(output string) *transcript {
	s.t.Helper()
	for !strings.Contains(s.stdout.String(), output) {
		require.False(s.t, s.next().Last(), "%s before %q; stdout %q, stderr %q", s.ending(), output, s.stdout.String(), s.stderr.String())
	}
	return s
}

func (s *transcript) send(text string) *transcript {
	s.t.Helper()
	require.NoError(s.t, s.socket.Write(s.ctx, websocket.MessageText, []byte(text)))
	return s
}

// finish reads to the last message, which a normal close must follow.
func (s *transcript) finish() *transcript {
	s.t.Helper()
	for !s.last.Last() {
		s.next()
	}
	_, _, err := s.socket.Read(s.ctx)
	require.Equal(s.t, websocket.StatusNormalClosure, websocket.CloseStatus(err), "%v", err)
	return s
}

// closed reads to the close, and returns it.
func (s *transcript) closed() (closing websocket.CloseError) {
	s.t.Helper()
	for {
		if _, _, err := s.socket.Read(s.ctx); err != nil {
			require.ErrorAs(s.t, err, &closing)
			return closing
		}
	}
}

// ending returns the last message as "exit 3", "timeout" or "error TEXT".
func (s *transcript) ending() string {
	if s.last.Type == client.Exit {
		return fmt.Sprint("exit ", s.last.ExitCode)
	}
	return strings.TrimSpace(fmt.Sprintf("%s %s", s.last.Type, s.last.Data))
}

// numbered returns what `seq COUNT` prints.
func numbered(count int, lineEnd string) string {
	var lines strings.Builder
	for i := 1; i <= count; i++ {
		fmt.Fprint(&lines, i, lineEnd)
	}
	return lines.String()
}

// requireSame compares long texts without printing them.
func requireSame(t *testing.T, want, got string) {
	t.Helper()
	at := 0
	for at < min(len(want), len(got)) && want[at] == got[at] {
		at++
	}
	if want != got {
		t.Fatalf("want %d bytes, got %d; at byte %d want %.60q, got %.60q", len(want), len(got), at, want[at:], got[at:])
	}
}
