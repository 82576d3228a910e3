package callers

import (
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/routers/gorillamux"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
)

// Walk sends a request to every route of a coordinator.
type Walk struct {
	T *testing.T
	// Via has the address and the transport. Its token is not used.
	Via *client.Client
	// StrangersRunner is the id of one that the Stranger has claimed.
	StrangersRunner string
	// Unlinked says that the node with all the runners is out of reach, and within its grace.
	Unlinked bool
}

// answer is all of a response but its date.
type answer struct {
	status int
	header http.Header
	body   string
}

// AsOthers checks that the Stranger and the Observer get for the Owner's belongings what they get for ids that never existed,
// and that no answer has anything else of them.
func (w Walk) AsOthers(owners Belongings) {
	w.T.Helper()
	w.requireEveryRoute()
	ids := owners.ids()
	var requests sync.WaitGroup // each may wait for an unlinked node
	for _, e := range expectations {
		if w.Unlinked && (e.stranger == http.StatusGone || e.stranger == http.StatusNotFound && e.asksANode()) {
			e.stranger = http.StatusServiceUnavailable
		}
		for name, want := range map[string]int{Stranger: e.stranger, Observer: e.observer} {
			requests.Go(func() {
				var ofUnknown answer
				var other sync.WaitGroup
				other.Go(func() { ofUnknown = w.send(name, e, neverExisted(ids), w.StrangersRunner) })
				got := w.send(name, e, ids, w.StrangersRunner)
				other.Wait()
				assert.Equal(w.T, want, got.status, "%s as %s: %.300s", e.request, name, got.body)
				if e.fill(ids, "") != e.fill(neverExisted(ids), "") {
					assert.Equal(w.T, ofUnknown, got, "%s as %s", e.request, name)
				}
				// Allocation and job are the slot's, in which the stranger may have had a runner too.
				for _, hidden := range []string{owners.Runner.ID, owners.Execution, owners.Blob, owners.Snapshot, private} {
					assert.NotContains(w.T, got.body, hidden, "%s as %s", e.request, name)
				}
			})
		}
	}
	requests.Wait()
}

// AsOwner shows that the requests of AsOthers are sound. It leaves nothing of the belongings.
func (w Walk) AsOwner(own Belongings) {
	w.T.Helper()
	for _, e := range expectations {
		got := w.send(Owner, e, own.ids(), own.Runner.ID)
		assert.Equal(w.T, e.owner, got.status, "%s: %.300s", e.request, got.body)
	}
}

func (e expectation) asksANode() bool {
	return strings.Contains(e.request, "/lookup/") || strings.Contains(e.request, "{own}")
}

// fill puts ids in the place of the placeholders.
func (e expectation) fill(ids map[string]string, ownRunner string) expectation {
	e.request = strings.ReplaceAll(e.request, "{own}", ownRunner)
	for placeholder, id := range ids {
		e.request, e.body = strings.ReplaceAll(e.request, placeholder, url.PathEscape(id)), strings.ReplaceAll(e.body, placeholder, id)
	}
	return e
}

func (w Walk) newRequest(e expectation) (*http.Request, error) {
	method, target, _ := strings.Cut(e.request, " ")
	return http.NewRequestWithContext(w.T.Context(), method, w.Via.Address()+client.BasePath+target, strings.NewReader(e.body))
}

// send returns the answer with placeholders for the ids that the request has named. It reads no stream that lasts.
func (w Walk) send(name string, e expectation, ids map[string]string, ownRunner string) answer {
	request, err := w.newRequest(e.fill(ids, ownRunner))
	if !assert.NoError(w.T, err) {
		return answer{}
	}
	request.Header.Set("Authorization", "Bearer "+Secret(name))
	if strings.HasPrefix(e.body, "{") {
		request.Header.Set("Content-Type", "application/json")
	}
	if strings.Contains(e.request, "/websocket") {
		request.Header.Set("Connection", "Upgrade")
		request.Header.Set("Upgrade", "websocket")
		request.Header.Set("Sec-WebSocket-Version", "13")
		request.Header.Set("Sec-WebSocket-Key", "AAAAAAAAAAAAAAAAAAAAAA==")
	}
	response, err := w.Via.HTTP.Do(request)
	if !assert.NoError(w.T, err, e.request) {
		return answer{}
	}
	defer response.Body.Close()
	response.Header.Del("Date")
	got := answer{status: response.StatusCode, header: response.Header}
	if got.status != http.StatusSwitchingProtocols && response.Header.Get("Content-Type") != "text/event-stream" {
		body, err := io.ReadAll(response.Body)
		assert.NoError(w.T, err, e.request)
		got.body = string(body)
	}
	for placeholder, id := range ids {
		if strings.Contains(e.request+e.body, placeholder) {
			got.body = strings.ReplaceAll(got.body, id, placeholder)
		}
	}
	return got
}

// requireEveryRoute fails if the coordinator's OpenAPI document has a route that no expectation reaches.
func (w Walk) requireEveryRoute() {
	w.T.Helper()
	document, err := openapi3.NewLoader().LoadFromData([]byte(w.send(Observer, expectation{request: "GET /openapi.yaml"}, nil, "").body))
	require.NoError(w.T, err)
	router, err := gorillamux.NewRouter(document)
	require.NoError(w.T, err)
	reached := map[*openapi3.Operation]bool{}
	for _, e := range expectations {
		request, err := w.newRequest(e)
		require.NoError(w.T, err)
		route, _, err := router.FindRoute(request)
		require.NoError(w.T, err, e.request)
		reached[route.Operation] = true
	}
	for path, item := range document.Paths.Map() {
		for method, operation := range item.Operations() {
			require.True(w.T, reached[operation], "%s %s needs an expectation in routes.go", method, path)
		}
	}
}
