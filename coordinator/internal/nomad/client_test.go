package nomad

import (
	"context"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/internal/fleet"
	"nereus/shared/link"
)

type answer struct {
	status int
	body   string
}

// answers holds what a stand-in for Nomad says, by path.
type answers map[string]answer

const (
	schedulerRoute = "/v1/operator/scheduler/configuration"
	parseRoute     = "/v1/jobs/parse"
	lossesRoute    = "/v1/vars"
	lossRoute      = "/v1/var/nereus/lost/1-a"
	leadRoute      = "/v1/var/" + leadPath
)

var (
	permissionDenied = answer{http.StatusForbidden, "Permission denied"}
	// unclear are answers that say nothing of what was asked.
	unclear = map[string]answer{
		"an unknown 500":       {http.StatusInternalServerError, "rpc error: i/o deadline reached"},
		"no leader":            {http.StatusInternalServerError, "No cluster leader"},
		"too many connections": {http.StatusTooManyRequests, "Your IP is issuing too many concurrent connections"},
		"an expired token":     {http.StatusForbidden, "ACL token expired"},
		"a proxy's 400":        {http.StatusBadRequest, "Client sent an HTTP request to an HTTPS server."},
		"a proxy's 403":        {http.StatusForbidden, "<h1>403 Forbidden</h1>"},
		"a proxy's 404":        {http.StatusNotFound, "404 page not found"},
		"a proxy's 502":        {http.StatusBadGateway, "Bad Gateway"},
	}
)

// clientOf returns the client of a sound and empty Nomad, but for the given answers.
func clientOf(t *testing.T, changed answers) *Client {
	all := answers{
		schedulerRoute:    {http.StatusOK, `{"SchedulerConfig": {"MemoryOversubscriptionEnabled": true}}`},
		parseRoute:        {http.StatusOK, `{}`},
		lossesRoute:       {http.StatusOK, `[]`},
		leadRoute:         {http.StatusNotFound, "variable not found"},
		"/v1/jobs":        {http.StatusOK, `[]`},
		"/v1/allocations": {http.StatusOK, `[]`},
		"/v1/nodes":       {http.StatusOK, `[]`},
	}
	maps.Copy(all, changed)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Nomad-Index", "1")
		w.Header().Set("X-Nomad-LastContact", "0")
		w.WriteHeader(all[r.URL.Path].status)
		_, _ = io.WriteString(w, all[r.URL.Path].body)
	}))
	t.Cleanup(server.Close)
	client, err := New(&api.Config{Address: server.URL}, options)
	require.NoError(t, err)
	return client
}

func noLossIsKnown(string) bool { return false }

func errorOf[T any](_ T, err error) error { return err }

func TestAnUnclearAnswerIsAnError(t *testing.T) {
	cluster := func(ctx context.Context, c *Client) error { return errorOf(c.Cluster(ctx)) }
	list := func(ctx context.Context, c *Client) error { return errorOf(c.List(ctx, noLossIsKnown)) }
	for _, tc := range []struct {
		name, route string
		call        func(context.Context, *Client) error
	}{
		{"the parse probe", parseRoute, cluster},
		{"the scheduler's configuration", schedulerRoute, cluster},
		{"the list of losses", lossesRoute, list},
		{"one loss", lossRoute, list},
		{"the lead, by which a loss is judged", leadRoute, list},
		{"the roster", leadRoute, func(ctx context.Context, c *Client) error { return errorOf(c.Roster(ctx, Roster{})) }},
		{"the list of jobs", "/v1/jobs", list},
		{"storing a loss", lossRoute, func(ctx context.Context, c *Client) error { return c.RecordLoss(ctx, link.Task{ID: "1-a"}, 1) }},
		{"deleting a loss", lossRoute, func(ctx context.Context, c *Client) error { return c.DeleteLoss(ctx, "1-a") }},
		{"an environment", "/v1/job/nereus-env-1", func(ctx context.Context, c *Client) error { return errorOf(c.Definition(ctx, 1)) }},
		{"a slot", "/v1/job/nereus-env-1/d", func(ctx context.Context, c *Client) error { return errorOf(c.Slot(ctx, "nereus-env-1/d")) }},
		{"a purge", "/v1/job/nereus-env-1/d", func(ctx context.Context, c *Client) error { return c.Purge(ctx, "nereus-env-1/d") }},
		{"an allocation in another namespace", "/v1/allocation/a", func(ctx context.Context, c *Client) error {
			_, _, err := c.Allocation(ctx, "other", "a")
			return err
		}},
	} {
		for name, given := range unclear {
			t.Run(tc.name+"/"+name, func(t *testing.T) {
				changed := answers{lossesRoute: {http.StatusOK, `[{"Path": "nereus/lost/1-a"}]`}, lossRoute: {http.StatusOK, `{}`}}
				changed[tc.route] = given
				err := tc.call(t.Context(), clientOf(t, changed))
				require.ErrorContains(t, err, given.body)
				require.NotErrorIs(t, err, ErrDenied)
			})
		}
	}
}

func TestClusterBelievesClearAnswers(t *testing.T) {
	oldParser := answer{http.StatusBadRequest, `input.hcl:3,5-15: Unsupported block type; Blocks of type "disconnect" are not expected here.`}
	for _, tc := range []struct {
		name    string
		answers answers
		want    Cluster
	}{
		{"a new Nomad", nil, Cluster{Oversubscription: true, disconnectBlock: true}},
		{"one without the disconnect block", answers{parseRoute: oldParser}, Cluster{Oversubscription: true}},
		{"a token without operator rights", answers{schedulerRoute: permissionDenied}, Cluster{schedulerUnreadable: true, disconnectBlock: true}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			got, err := clientOf(t, tc.answers).Cluster(t.Context())
			require.NoError(t, err)
			tc.want.options = options
			require.Equal(t, tc.want, got)
		})
	}
}

func TestASchedulerWithoutAConfigurationIsAnError(t *testing.T) {
	_, err := clientOf(t, answers{schedulerRoute: {http.StatusOK, `{}`}}).Cluster(t.Context())
	require.ErrorIs(t, err, fleet.ErrNomadRefused)
}

func TestAnAllocationOfAHiddenNamespaceIsNotAskedForAgain(t *testing.T) {
	client := clientOf(t, answers{"/v1/allocation/a": {http.StatusInternalServerError, `Unknown allocation "a"`}})
	alloc, _, err := client.Allocation(t.Context(), "another", "a")
	require.NoError(t, err)
	require.Nil(t, alloc)
}

func TestNomadsOwn404IsAbsence(t *testing.T) {
	client := clientOf(t, answers{
		"/v1/job/nereus-env-1": {http.StatusNotFound, "job not found"},
		"/v1/allocation/a":     {http.StatusNotFound, "alloc not found"},
		"/v1/node/n":           {http.StatusNotFound, "node not found"},
		lossesRoute:            {http.StatusOK, `[{"Path": "nereus/lost/1-a"}]`},
		lossRoute:              {http.StatusNotFound, "variable not found"},
	})
	definition, err := client.Definition(t.Context(), 1)
	require.NoError(t, err)
	require.Nil(t, definition)
	alloc, _, err := client.Allocation(t.Context(), "", "a")
	require.NoError(t, err)
	require.Nil(t, alloc)
	node, err := client.Node(t.Context(), "n")
	require.NoError(t, err)
	require.Nil(t, node)
	listing, err := client.List(t.Context(), noLossIsKnown)
	require.NoError(t, err)
	require.Empty(t, listing.Losses)
}

func TestATokenWithoutRightsOnVariablesListsNoLosses(t *testing.T) {
	client := clientOf(t, answers{lossesRoute: permissionDenied, lossRoute: permissionDenied})
	listing, err := client.List(t.Context(), noLossIsKnown)
	require.NoError(t, err)
	require.Empty(t, listing.Losses)
	require.ErrorIs(t, client.RecordLoss(t.Context(), link.Task{ID: "1-a"}, 1), ErrDenied)
	require.ErrorIs(t, client.DeleteLoss(t.Context(), "1-a"), ErrDenied)
}
