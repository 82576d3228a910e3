package api

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/coordinator/internal/budget"
	"nereus/coordinator/internal/caller"
	"nereus/coordinator/internal/control"
	"nereus/coordinator/internal/execution"
	"nereus/coordinator/internal/fleet"
	"nereus/coordinator/internal/store"
	"nereus/shared/wire"
)

func TestOpenAPIDescribesEveryRoute(t *testing.T) {
	document, err := openapi3.NewLoader().LoadFromData(openAPIDocument)
	require.NoError(t, err)
	require.NoError(t, document.Validate(t.Context()))

	described := map[string]bool{}
	for path, item := range document.Paths.Map() {
		for method, operation := range item.Operations() {
			described[method+" "+path] = operation.Security != nil && len(*operation.Security) == 0
		}
	}
	open := map[string]bool{}
	for _, route := range New(nil, Options{}).routes() {
		open[route.method+" "+strings.ReplaceAll(route.path, "...", "")] = route.access.open
	}
	require.Equal(t, open, described)
}

func TestEveryClosedRouteNeedsTheToken(t *testing.T) {
	server := New(nil, Options{Tokens: []Token{{"secret", caller.Default}}, MonitorRoutes: map[string]http.Handler{"GET /api/v1/extra": http.NotFoundHandler()}})
	for _, route := range append(server.routes(), route{method: http.MethodGet, path: "/extra"}) {
		if route.access.open {
			continue
		}
		answer := httptest.NewRecorder()
		server.ServeHTTP(answer, httptest.NewRequest(route.method, client.BasePath+route.path, nil))
		require.Equal(t, http.StatusUnauthorized, answer.Code, route.path)
	}
}

func TestBodyOfUnknownLengthIsBounded(t *testing.T) {
	request := httptest.NewRequest(http.MethodPost, "/api/v1/runners", strings.NewReader(strings.Repeat(" ", maxRequestSize+1)))
	request.ContentLength = -1
	answer := httptest.NewRecorder()
	New(nil, Options{}).ServeHTTP(answer, request)
	require.Equal(t, http.StatusRequestEntityTooLarge, answer.Code)
}

func TestRefusals(t *testing.T) {
	for _, tc := range []struct {
		err    error
		status int
		code   client.ErrorCode
	}{
		{&control.GoneError{RunnerID: "r"}, http.StatusGone, ""},
		{fleet.ErrNodeUnreachable, http.StatusServiceUnavailable, client.NomadUnreachable},
		{execution.ErrUnreachable, http.StatusServiceUnavailable, client.NomadUnreachable},
		{fleet.ErrNomadUnreachable, http.StatusInternalServerError, client.NomadUnreachable},
		{fleet.ErrNomadRefused, http.StatusInternalServerError, client.NomadInternalServerError},
		{store.ErrUnavailable, http.StatusServiceUnavailable, client.Unknown},
		{store.ErrFull, http.StatusInsufficientStorage, client.Unknown},
		{store.ErrTooLarge, http.StatusRequestEntityTooLarge, ""},
		{wire.Failf(wire.BadPath, "missing"), http.StatusFailedDependency, ""},
		{wire.Failf(wire.Gone, "a runner's own word is no knowledge"), http.StatusInternalServerError, client.Unknown},
		{errors.New("other"), http.StatusInternalServerError, client.Unknown},
	} {
		err := fmt.Errorf("while testing: %w", tc.err)
		require.Equal(t, client.Error{Status: tc.status, Message: err.Error(), Code: tc.code}, refusalOf(err))
	}
}

func TestEveryRefusalForOverloadSaysWhenToComeBack(t *testing.T) {
	for _, tc := range []struct {
		err  error
		want client.Error
	}{
		{fleet.ErrOverload, client.Error{Status: http.StatusInternalServerError, Code: client.NomadOverload, RetryAfter: time.Second}},
		{budget.ErrExhausted, client.Error{Status: http.StatusTooManyRequests, RetryAfter: time.Second}},
		{wire.Failf(wire.TooMany, "many"), client.Error{Status: http.StatusTooManyRequests, RetryAfter: time.Second}},
		{errShuttingDown, client.Error{Status: http.StatusServiceUnavailable, Code: client.Unknown, RetryAfter: time.Second}},
		{budget.ErrTooLarge, client.Error{Status: http.StatusRequestEntityTooLarge}},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { writeError(w, tc.err) }))
		err := client.New(server.URL, "").Live(t.Context())
		server.Close()
		tc.want.Message = refusalOf(tc.err).Message
		require.Equal(t, &tc.want, err)
		require.Equal(t, tc.want.RetryAfter, client.RetryAfter(err))
	}
}

func TestActivityTellsWhatAnEndWouldCost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		life := newLifetime()
		for _, kind := range []workKind{follower, attachedProgram, plainRequest} {
			w := new(exchange)
			life.enter(w)
			<-time.After(time.Minute)
			life.countAs(w, kind)
		}
		require.Equal(t, Activity{Requests: 1, Programs: 1, Followers: 1, Longest: 2 * time.Minute}, life.activity())
	})
}

func TestAnEndWaitsForNodesAndHardlyForClients(t *testing.T) {
	for name, tc := range map[string]struct{ node, client, want time.Duration }{
		"both answer":       {time.Second, 100 * time.Millisecond, 1100 * time.Millisecond},
		"the client stalls": {time.Second, time.Hour, time.Second + farewellTime},
		"the node stalls":   {time.Hour, 0, cleanupTime},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				life, w := newLifetime(), new(exchange)
				life.enter(w)
				done := life.needNode()
				context.AfterFunc(life.working, func() {
					time.AfterFunc(tc.node, done)
					time.AfterFunc(tc.node+tc.client, func() { life.leave(w) })
				})
				began := time.Now()
				life.end()
				require.InDelta(t, tc.want, time.Since(began), float64(farewellTime/10))
				require.Error(t, life.cleanup.Err())
			})
		})
	}
}
