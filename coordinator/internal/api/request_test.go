package api

import (
	"net/http"
	"net/http/httptest"
	"reflect"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"nereus/coordinator/internal/fleet"
	"nereus/shared/wire"
)

func requireClientsFault(t *testing.T, err error) {
	if err != nil {
		require.Contains(t, []int{http.StatusBadRequest, http.StatusRequestEntityTooLarge}, refusalOf(err).Status, err)
		require.Less(t, len(err.Error()), 2000, "a refusal does not repeat the request")
	}
}

// No body, read as any of the requests, is a fault of the coordinator's.
func FuzzRequests(f *testing.F) {
	for _, seed := range []string{
		``, `null`, `{`, `{"command": "true", "timeLimit": 1e-12, "environment": {"A": "b"}}`, `{"args": [""]}`,
		`{"executionEnvironmentId": 1, "encoding": "base64", "steps": [{"args": ["a"], "stdin": "YQ=="}], "files": [{"path": "a", "content": "!"}]}`,
		`{"image": "a:1", "prewarmingPoolSize": 1, "cpuLimit": 20, "memoryLimit": 256, "exposedPorts": [0]}`,
		`{"executionEnvironmentId": 1, "inactivityTimeout": 99999999999999, "labels": {"": "\u0000"}}`,
		`{"steps": [{"command": "a"}, {"isolation": "fork", "command": "b", "x": [{}], "peer": {"args": ["c"], "files": [{"path": "d", "stdoutOf": 0}]}}]}`,
		`{"type": "signal", "signal": "kill"}`, `{"type": "resize", "rows": 70000}`, `{"executionEnvironmentId": 1, "wait": 1e300}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		decodeThen(t, body, func(r executeRequest) error { _, err := prepareOf("runner", "key", r); return err })
		decodeThen(t, body, func(r runRequest) error {
			unknownFields(body, reflect.TypeOf(r))
			_, err := r.plan()
			return err
		})
		decodeThen(t, body, func(r environmentRequest) error { return r.check(fleet.Ceilings{Processes: 9, DiskMB: 9}) })
		decodeThen(t, body, func(r claimRequest) error { _, err := r.claim("key"); return err })
		_, err := checkLists(body)
		requireClientsFault(t, err)
		_, _, err = parseControl(body)
		requireClientsFault(t, err)
	})
}

func decodeThen[Request any](t *testing.T, body []byte, check func(Request) error) {
	var request Request
	err := decodeBody(body, &request)
	if err == nil {
		err = check(request)
	}
	requireClientsFault(t, err)
}

func TestKeyNamesAnExecutionAndItsRequest(t *testing.T) {
	prepare := func(runner, key, body string) wire.Prepare {
		var request executeRequest
		require.NoError(t, decodeBody([]byte(body), &request))
		prepared, err := prepareOf(runner, key, request)
		require.NoError(t, err)
		return prepared
	}
	const body = `{"command": "a", "environment": {"A": "1", "B": "2"}}`
	first := prepare("r", "k", body)
	require.Equal(t, first, prepare("r", "k", `{"environment":{"B":"2","A":"1"},"command":"a","timeLimit":0}`))

	changed := prepare("r", "k", `{"command": "b"}`)
	require.Equal(t, first.ID, changed.ID)
	require.NotEqual(t, first.Digest, changed.Digest)

	require.NotEqual(t, first.ID, prepare("r", "other", body).ID)
	require.NotEqual(t, first.ID, prepare("other", "k", body).ID)
	require.NotEqual(t, prepare("r", "", body).ID, prepare("r", "", body).ID)
}

func TestAClaimsWaitIsNoPartOfWhatItsKeyNames(t *testing.T) {
	claim := func(body string) fleet.Claim {
		var request claimRequest
		require.NoError(t, decodeBody([]byte(body), &request))
		claim, err := request.claim("key")
		require.NoError(t, err)
		return claim
	}
	want := claim(`{"executionEnvironmentId": 1}`)
	require.Nil(t, want.Wait)
	want.Wait = new(2500 * time.Millisecond)
	require.Equal(t, want, claim(`{"executionEnvironmentId": 1, "wait": 2.5}`))
}

func TestWebSocketURLFollowsTheRequest(t *testing.T) {
	request := httptest.NewRequest(http.MethodPost, "https://nereus.invalid:7200/", nil)
	require.Equal(t, "wss://nereus.invalid:7200/api/v1/runners/r/websocket?executionID=e", webSocketURL(request, "r", "e"))
}

func TestTinyLimitIsStillALimit(t *testing.T) {
	limit, err := duration("timeLimit", 1e-12, time.Hour)
	require.NoError(t, err)
	require.Equal(t, time.Nanosecond, limit)
}
