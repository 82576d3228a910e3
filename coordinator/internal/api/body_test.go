package api

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"reflect"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/coordinator/internal/budget"
)

func post(server *Server, path string, body io.Reader) *httptest.ResponseRecorder {
	answer := httptest.NewRecorder()
	server.ServeHTTP(answer, httptest.NewRequest(http.MethodPost, client.BasePath+path, body))
	return answer
}

func TestLongListIsRefusedBeforeItIsDecoded(t *testing.T) {
	const count = 1 << 20
	steps, texts := strings.Repeat("{},", count)+"{}", strings.Repeat(`"",`, count)+`""`
	for body, field := range map[string]string{
		`{"steps": [` + steps + `]}`: "steps",
		`{"a": "\\", "b": "\"[", "\u0053teps" : [` + steps + `], "steps": []}`: "steps",
		`{"files": [` + steps + `]}`:                                                   "files",
		`{"collect": [` + texts + `]}`:                                                 "collect",
		`{"steps": [{"args": [` + texts + `]}]}`:                                       "args",
		`{"steps": [{"environment": {` + strings.Repeat(`"":"",`, count) + `"":""}}]}`: "environment",
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		answer := post(New(nil, Options{}), "/run", strings.NewReader(body))
		runtime.ReadMemStats(&after)
		require.Equal(t, http.StatusRequestEntityTooLarge, answer.Code)
		require.Contains(t, answer.Body.String(), field+": 1048577 entries are over the limit")
		require.Less(t, int(after.TotalAlloc-before.TotalAlloc), 3*len(body))
	}
}

func TestEveryListOfARequestHasALimit(t *testing.T) {
	var check func(reflect.Type)
	seen := map[reflect.Type]bool{}
	check = func(request reflect.Type) {
		if request.Kind() == reflect.Pointer {
			request = request.Elem()
		}
		if request.Kind() != reflect.Struct || seen[request] {
			return
		}
		seen[request] = true
		for field := range request.Fields() {
			if kind := field.Type.Kind(); kind != reflect.Map && kind != reflect.Slice {
				check(field.Type)
			} else if field.Type != reflect.TypeFor[[]byte]() {
				name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
				require.Contains(t, listLimits, name)
				check(field.Type.Elem())
			}
		}
	}
	check(reflect.TypeFor[struct {
		runRequest
		executeRequest     `json:"execute"`
		claimRequest       `json:"claim"`
		environmentRequest `json:"put"`
		client.FileUpdate
	}]())
}

func TestBodiesShareTheBudget(t *testing.T) {
	server := New(nil, Options{MemoryBudget: 10 << 20})
	padded := func(size int) *strings.Reader { return strings.NewReader(strings.Repeat(" ", size) + "{}") }
	// A body that is read to its end lacks its fields.
	const read = http.StatusBadRequest
	require.Equal(t, http.StatusRequestEntityTooLarge, post(server, "/run", padded(3<<20)).Code)

	other := server.memory.Open()
	require.NoError(t, other.Take(budget.Allowance+4<<20))
	refused := padded(1 << 20)
	require.Equal(t, http.StatusTooManyRequests, post(server, "/run", refused).Code)
	require.Zero(t, refused.Len(), "a client that reads only after it has sent all gets the answer too")
	require.Equal(t, http.StatusTooManyRequests, post(server, "/run", io.MultiReader(padded(1<<20))).Code, "of unknown length")
	require.Equal(t, read, post(server, "/run", padded(10_000)).Code)
	run := strings.NewReader(`{"executionEnvironmentId": 1, "steps": [{"command": "true"}]}`)
	require.Equal(t, http.StatusTooManyRequests, post(server, "/run", run).Code, "a run is refused before its claim")

	other.Close()
	for range 10 {
		require.Equal(t, read, post(server, "/run", padded(1<<20)).Code)
	}
}

func TestStreamedAnswerReadsAsTheWholeWould(t *testing.T) {
	// Its length is odd, so that some character is split between two pieces of the buffer.
	content := []byte(strings.Repeat("€\x00\xff<\"\n😀x", 30_000) + "\xe2\x82")
	answer := httptest.NewRecorder()
	w := New(nil, Options{}).newExchange(answer, nil)
	buffer := w.memory.NewBuffer()
	require.NoError(t, buffer.Append(content))
	require.NoError(t, w.streamAnswer(func(j *jsonStream) {
		j.member("exact").base64(buffer)
		j.member("texts").array(func() {
			j.text(buffer, false)
			j.text(buffer, true)
			j.text(w.memory.NewBuffer(), false)
		})
	}))
	type whole struct {
		Exact []byte   `json:"exact"`
		Texts []string `json:"texts"`
	}
	want, err := json.Marshal(whole{content, []string{string(content), string(content[:len(content)-2]), ""}})
	require.NoError(t, err)
	require.True(t, string(want) == answer.Body.String()) // Equal would print both
}
