package api

import (
	"fmt"
	"net/http"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"nereus/shared/link"
)

func TestUnknownFieldsAreNamed(t *testing.T) {
	for body, want := range map[string][]string{
		`{"executionEnvironmentId": 1, "wait": 1, "files": [{"path": "a", "content": [1, 2]}], "steps": [{"args": ["a"], "peer": null}]}`: nil,
		`{"STEPS": [{"\u0063ommand": "{\"a\": [", "environment": {"ANY": "name"}, "memorylimit": 1}]}`:                                    nil,

		`{"outputlimits": 1, "steps": [{}, {"args": ["a", "b"], "memLimit": 64}], "wiat": 1}`: {"outputlimits", "steps[1].memLimit", "wiat"},
		`{"steps": [{"peer": {"files": [{}, {"stdout": 0}], "cpu": 1}, "time": 1}]}`:          {"steps[0].peer.files[1].stdout", "steps[0].peer.cpu", "steps[0].time"},
		`{"limits": {"steps": [{"inner": 1}], "b": 2}, "steps": [{"": []}]}`:                  {"limits", "steps[0]."},
		`{"` + strings.Repeat("x", 5000) + `": 1}`:                                            {strings.Repeat("x", 100)},
	} {
		require.NoError(t, decodeBody([]byte(body), new(runRequest)))
		for i := range want {
			want[i] += ": is unknown, and was ignored"
		}
		require.Equal(t, want, unknownFields([]byte(body), reflect.TypeFor[*runRequest]()), body)
	}
}

func TestWarningsAreBounded(t *testing.T) {
	warnings := unknownFields([]byte("{"+strings.Repeat(`"a":0,`, maxWarnings+6)+`"a":0}`), reflect.TypeFor[runRequest]())
	require.Equal(t, []string{"7 more fields are unknown"}, warnings[maxWarnings:])
}

func TestBadStepsAreRefusedBeforeARunnerIsTouched(t *testing.T) {
	const fork = `"isolation": "fork", `
	manyPaths := `"collect": [` + strings.Repeat(`"a",`, maxFiles/2) + `"a"]`
	for fields, want := range map[string]string{
		`"isolation": "full"`:                          `steps[1].isolation: want fork or fresh, got \"full\"`,
		`"memoryLimit": 64`:                            "steps[1].memoryLimit: only a step with isolation has limits of its own",
		`"writeLimit": 1`:                              "steps[1].writeLimit: only a step with isolation",
		fork + `"memoryLimit": -1`:                     "steps[1].memoryLimit: -1 is outside the range",
		fork + `"stackLimit": 9007199254740992`:        "steps[1].stackLimit: 9007199254740992 is outside the range",
		fork + `"processLimit": 0.5`:                   "steps.processLimit: want a whole number",
		`"stdin": "a", "stdinFile": "b"`:               "steps[1].stdinFile: give either stdin or stdinFile",
		`"stdinFile": "a\u0000"`:                       "steps[1].stdinFile: contains a NUL",
		`"collect": ["a", ""]`:                         "steps[1].collect[1]: is required",
		`"files": [{"content": ""}]`:                   "steps[1].files[0].path: is required",
		`"files": [{"path": "a", "content": "!"}]`:     "steps[1].files[0].content",
		`"files": [{"path": "a", "stdoutOf": 1}]`:      "steps[1].files[0].stdoutOf: 1 is not the index of an earlier step, of which there are 1",
		`"files": [{"path": "a", "stdoutOf": -1}]`:     "steps[1].files[0].stdoutOf: -1 is not the index",
		`"peer": {"command": "b"}`:                     "steps[1].isolation: is required for a step with a peer",
		fork + `"peer": {}`:                            "steps[1].peer.command: is required",
		fork + `"peer": {"command": "b", "peer": {}}`:  "steps[1].peer.peer: a peer has none of its own",
		fork + `"peer": {"command": "b"}, "stdin":"a"`: "steps[1].stdin: a step and its peer read each other's stdout",

		fork + `"peer": {"command": "b", "stdinFile": "a"}`:                         "steps[1].peer.stdinFile: a step and its peer",
		fork + `"peer": {"command": "b", "timeLimit": 3601}`:                        "steps[1].peer.timeLimit: 3601 is over",
		fork + `"peer": {"command": "b", "files": [{"path": "a", "content": "!"}]}`: "steps[1].peer.files[0].content",
		fork + `"peer": {"command": "b", "files": [{"path": "a", "stdoutOf": 1}]}`:  "steps[1].peer.files[0].stdoutOf",
		fork + `"peer": {"command": "b", ` + manyPaths + `}, ` + manyPaths:          "collect: 10002 entries of the run and its steps are over the limit",
	} {
		body := fmt.Sprintf(`{"executionEnvironmentId": 1, "steps": [{"command": "a"}, {"command": "a", %s}]}`, fields)
		for _, path := range []string{"/run", "/runners/r/run"} {
			answer := post(New(nil, Options{}), path, strings.NewReader(body))
			require.Contains(t, answer.Body.String(), want)
			require.Contains(t, []int{http.StatusBadRequest, http.StatusRequestEntityTooLarge}, answer.Code)
		}
	}
}

func TestNestedPeersAreNotDecoded(t *testing.T) {
	const depth = 5000
	step := strings.Repeat(`{"peer":`, depth) + "{}" + strings.Repeat("}", depth)
	body := `{"steps": [` + strings.Repeat(step+",", 49) + step + "]}"
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	answer := post(New(nil, Options{}), "/runners/r/run", strings.NewReader(body))
	runtime.ReadMemStats(&after)
	require.Equal(t, http.StatusBadRequest, answer.Code)
	require.Less(t, int(after.TotalAlloc-before.TotalAlloc), 3*len(body))
}

func TestDefaultsOfAPeer(t *testing.T) {
	var request stepsRequest
	require.NoError(t, decodeBody([]byte(`{"steps": [
		{"command": "a", "isolation": "fork", "timeLimit": 100, "memoryLimit": 64, "stackLimit": 8, "writeLimit": 5, "processLimit": 2,
		 "peer": {"command": "b"}}]}`), &request))
	plan, err := request.plan()
	require.NoError(t, err)
	own, peer := plan.Steps[0][0], plan.Steps[0][1]
	require.Equal(t, link.Step{Isolation: link.Fork, MemoryLimit: 64 << 20, StackLimit: 8 << 20, WriteLimit: 5, ProcessLimit: 2}, own.Sandbox)
	require.Equal(t, link.Step{Isolation: link.Fresh}, peer.Sandbox)
	require.Equal(t, 160*time.Second, peer.Spec.TimeLimit)
}
