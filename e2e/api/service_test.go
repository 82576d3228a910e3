package api_test

import (
	"encoding/base64"
	"encoding/json"
	"net/http"
	"slices"
	"testing"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/shared/verdict"
)

func TestServiceRoutes(t *testing.T) {
	u := connect(t)
	stranger := client.New(u.Address(), "")
	stranger.HTTP = u.HTTP
	require.NoError(t, stranger.Live(u.ctx))
	require.NoError(t, stranger.Ready(u.ctx))
	require.NoError(t, stranger.Health(u.ctx))
	version, err := stranger.Version(u.ctx)
	require.NoError(t, err)
	require.NotEmpty(t, version)

	environment := u.common()
	status, err := u.Status(u.ctx)
	require.NoError(t, err)
	require.True(t, status.Ready && status.Nomad.Reachable && status.Nomad.MemoryOversubscription, "%+v", status)
	require.Equal(t, environment, status.Environments[0].ID)
	require.Len(t, status.Nodes, 1)
	require.Equal(t, u.cluster.Nodes[0].ID, status.Nodes[0].ID)
	require.True(t, status.Nodes[0].Linked)

	for _, path := range []string{"/no-such-route", "/execution-environments/abc", "/execution-environments/-1", "/execution-environments/99"} {
		got := u.call("GET", path, "")
		require.Equal(t, http.StatusNotFound, got.status, path)
		require.Empty(t, got.body, path)
	}
}

func TestToken(t *testing.T) {
	r := connect(t).runner()
	prepared := r.prepare(client.Command("echo in"))
	for _, wrong := range []string{"", "wrong", token + "x", token[1:]} {
		for _, path := range []string{"/execution-environments", "/status", "/events", "/jobs/any", r.path(), r.path() + "/files"} {
			got := r.call("GET", path, "", "Poseidon-Token", wrong)
			require.Equal(t, http.StatusUnauthorized, got.status, path)
			require.Empty(t, got.body)
		}
		_, err := client.New(r.Address(), wrong).Attach(r.ctx, r.id, prepared.ExecutionID, client.AttachOptions{})
		require.Equal(t, http.StatusUnauthorized, client.StatusOf(err))
	}
	require.Equal(t, http.StatusOK, r.call("GET", r.path(), "", "Poseidon-Token", "", "Authorization", "bearer "+token).status)

	//nolint:bodyclose // Dial closes the body.
	socket, _, err := websocket.Dial(r.ctx, prepared.WebSocketURL, &websocket.DialOptions{
		Subprotocols: []string{"nereus", "nereus.token." + base64.RawURLEncoding.EncodeToString([]byte(token))},
	})
	require.NoError(t, err, "a browser's way to send the token")
	require.Equal(t, "nereus", socket.Subprotocol())
	browser := &transcript{runner: r, socket: socket, schema: "PoseidonMessage"}
	require.Equal(t, "in\r\n", browser.finish().stdout.String())
	require.NotContains(t, r.cluster.Coordinator.Log(), token)
}

func TestLookup(t *testing.T) {
	u := connect(t)
	r := u.claim(client.ClaimRequest{EnvironmentID: u.environment(spec(cluster.ImageDebian, 0))}) // so no runner follows it in its slot
	prepared := r.prepare(client.Command("exit 3"))
	r.dial(prepared.WebSocketURL, "PoseidonMessage").finish()
	record, err := r.Runner(r.ctx, r.id)
	require.NoError(t, err)
	cluster.Eventually(t, func(t *assert.CollectT) {
		job, err := r.Job(r.ctx, "", record.JobID)
		require.NoError(t, err)
		require.True(t, job.Placed)
		found, err := r.Lookup(r.ctx, r.id)
		require.NoError(t, err)
		require.Nil(t, found.Verdict)
		for _, source := range []verdict.Source{verdict.FromNomad, verdict.FromDriver} {
			require.True(t, slices.ContainsFunc(found.Timeline, func(e verdict.Evidence) bool { return e.Source == source }), source)
		}
	})
	require.NoError(t, r.Release(r.ctx, r.id))

	for id, want := range map[string][2]string{
		r.id:                 {"runner", "released"},
		record.AllocationID:  {"allocation", "released"},
		record.JobID:         {"job", "released"},
		prepared.ExecutionID: {"execution", "exited 3"},
	} {
		found, err := r.Lookup(r.ctx, id)
		require.NoError(t, err)
		require.NotNil(t, found.Verdict, id)
		require.Equal(t, want, [2]string{string(found.Kind), found.Verdict.String()})
		require.Equal(t, r.id, found.Runners[0].ID)
		require.True(t, slices.IsSortedFunc(found.Timeline, func(a, b verdict.Evidence) int { return a.Time.Compare(b.Time) }))
	}
	_, err = r.Lookup(r.ctx, "nothing")
	requireRefusal(t, err, http.StatusNotFound, "nothing")
}

func TestEventsResume(t *testing.T) {
	r := connect(t).runner()
	next := func(after string) client.Event {
		for event, err := range r.Events(r.ctx, after) {
			require.NoError(t, err)
			text, err := json.Marshal(event)
			require.NoError(t, err)
			requireSchema(t, "Event", text)
			if event.RunnerID == r.id {
				return event
			}
		}
		panic("a feed ends with an error")
	}
	r.run("exit 3")
	first := next(client.FromOldest)
	require.Equal(t, []any{client.KindExecution, "exit 3", "exited 3"}, []any{first.Kind, first.Command, first.Verdict.String()})

	require.NoError(t, r.Release(r.ctx, r.id))
	second := next(first.ID)
	require.Equal(t, []any{client.KindRunner, r.id, "released"}, []any{second.Kind, second.Subject, second.Verdict.String()})
}
