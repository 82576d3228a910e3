package doctor

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
)

type answer struct {
	status int
	body   string
}

// soundAnswers are those of a Nomad with one node, to a token with every right.
var soundAnswers = map[string]answer{
	"GET /v1/status/leader":                    {http.StatusOK, `"10.0.0.1:4647"`},
	"GET /v1/jobs":                             {http.StatusOK, `[]`},
	"GET /v1/job/{id}":                         {http.StatusNotFound, "job not found"},
	"PUT /v1/job/{id}/plan":                    {http.StatusOK, `{}`},
	"PUT /v1/job/{id}/dispatch":                {http.StatusInternalServerError, "parameterized job not found"},
	"GET /v1/var/":                             {http.StatusNotFound, "variable not found"},
	"PUT /v1/var/":                             {http.StatusConflict, `{}`},
	"DELETE /v1/var/":                          {http.StatusConflict, `{}`},
	"GET /v1/nodes":                            {http.StatusOK, `[{"Name": "a", "Drivers": {"nereus": {"Detected": true, "Healthy": true}}}]`},
	"GET /v1/operator/scheduler/configuration": {http.StatusOK, `{"SchedulerConfig": {"MemoryOversubscriptionEnabled": true}}`},
	"GET /v1/namespace/{name}":                 {http.StatusOK, `{}`},
}

// faultsWith examines a Nomad that is sound but for one route, and returns the findings that are not OK.
func faultsWith(t *testing.T, changedRoute string, changed answer) []Finding {
	mux := http.NewServeMux()
	for route, given := range soundAnswers {
		if route == changedRoute {
			given = changed
		}
		mux.HandleFunc(route, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("X-Nomad-Index", "1")
			w.Header().Set("X-Nomad-LastContact", "0")
			w.WriteHeader(given.status)
			_, _ = io.WriteString(w, given.body)
		})
	}
	server := httptest.NewServer(mux)
	defer server.Close()
	coordinator := Coordinator{Status: client.Status{Nomad: client.NomadStatus{Reachable: true}}}
	return faults(Examine(coordinator, AskNomad(t.Context(), &api.Config{Address: server.URL, Namespace: "default"})))
}

func faults(findings []Finding) (faults []Finding) {
	for _, finding := range findings {
		if finding.Level != OK {
			faults = append(faults, finding)
		}
	}
	return faults
}

func TestASoundNomadHasNoFault(t *testing.T) {
	require.Empty(t, faultsWith(t, "", answer{}))
}

func TestACheckThatNomadDoesNotAnswerIsNotPassed(t *testing.T) {
	for route := range soundAnswers {
		t.Run(route, func(t *testing.T) {
			found := faultsWith(t, route, answer{http.StatusInternalServerError, "i/o deadline reached"})
			require.Len(t, found, 1)
			require.Equal(t, Failure, found[0].Level)
			require.Contains(t, found[0].Fact, "i/o deadline reached")
		})
	}
}

func TestAnEmptyLeaderIsNoLeader(t *testing.T) {
	found := faultsWith(t, "GET /v1/status/leader", answer{http.StatusOK, `""`})
	require.Len(t, found, 1)
	require.Contains(t, found[0].Fact, "no leader")
}
