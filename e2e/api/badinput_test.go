package api_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
)

func TestBadInput(t *testing.T) {
	u := connect(t)
	id := u.environment(spec(cluster.ImageBusybox, 0))
	r := u.claim(client.ClaimRequest{EnvironmentID: id})
	r.copy(file("kept", "kept"))

	type route struct{ method, path string }
	var (
		put     = route{"PUT", fmt.Sprint("/execution-environments/", id)}
		claim   = route{"POST", "/runners"}
		change  = route{"PATCH", r.path()}
		files   = route{"PATCH", r.path() + "/files"}
		execute = route{"POST", r.path() + "/execute"}
		signal  = route{"POST", r.path() + "/executions/any/signal"}
		run     = route{"POST", "/run"}
	)
	get := func(path string) route { return route{"GET", path} }
	// A repeated field takes the place of the first.
	environment := func(fields string) string {
		return `{"image": "other", "prewarmingPoolSize": 0, "cpuLimit": 20, "memoryLimit": 64, ` + fields + "}"
	}
	in := func(fields string) string { return fmt.Sprintf(`{"executionEnvironmentId": %d, %s}`, id, fields) }
	oneStep := `"steps": [{"command": "true"}]`
	long := func(size int) string { return strings.Repeat("x", size) }

	type refusal struct {
		route
		body   string
		status int
		words  string
	}
	refusals := []refusal{
		{put, `{}`, 400, "image"},
		{put, `{"image": "a", "cpuLimit": 20, "memoryLimit": 64}`, 400, "prewarmingPoolSize: is required"},
		{put, environment(`"image": "${NOMAD_TOKEN}"`), 400, "image"},
		{put, environment(`"prewarmingPoolSize": -1`), 400, "prewarmingPoolSize"},
		{put, environment(`"prewarmingPoolSize": 1000000000`), 400, "prewarmingPoolSize"},
		{put, environment(`"prewarmingPoolSize": "3"`), 400, "prewarmingPoolSize: want a whole number, got string"},
		{put, environment(`"prewarmingPoolSize": 3, "maxPoolSize": 2`), 400, "maxPoolSize"},
		{put, environment(`"cpuLimit": 0`), 400, "cpuLimit"},
		{put, environment(`"memoryLimit": 4`), 400, "memoryLimit"},
		{put, environment(`"memoryLimit": 1e30`), 400, "memoryLimit"},
		{put, environment(`"networkAccess": "yes"`), 400, "networkAccess"},
		{put, environment(`"exposedPorts": [70000]`), 400, "exposedPorts[0]"},
		{put, environment(`"exposedPorts": [80, 80]`), 400, "exposedPorts[1]"},
		{put, environment(`"runtime": "${x}"`), 400, "runtime"},
		{put, environment(`"processLimit": 4097`), 400, "processLimit: 4097 is above the ceiling of 4096"},
		{put, environment(`"processLimit": -1`), 400, "processLimit: -1"},
		{put, environment(`"processLimit": "many"`), 400, "processLimit: want a whole number"},
		{put, environment(`"diskLimit": 10241`), 400, "diskLimit: 10241 is above the ceiling of 10240"},
		{put, environment(`"diskLimit": 0.5`), 400, "diskLimit: want a whole number"},
		{get("/execution-environments?fetch=maybe"), "", 400, "fetch"},

		{claim, `{}`, 400, "executionEnvironmentId: is required"},
		{claim, `{"executionEnvironmentId": -1}`, 400, "executionEnvironmentId"},
		{claim, `{"executionEnvironmentId": 99}`, 404, "executionEnvironmentId"},
		{claim, in(`"inactivityTimeout": -1`), 400, "inactivityTimeout"},
		{claim, in(`"inactivityTimeout": 9223372036854775807`), 400, "inactivityTimeout"},
		{claim, in(`"labels": {"a": 1}`), 400, "labels"},
		{claim, in(`"labels": {"a=b": "c"}`), 400, "labels"},
		{claim, in(`"labels": {"a": "` + long(257) + `"}`), 413, "labels"},
		{claim, in(`"wait": 3601`), 400, "wait: 3601 is outside the range from 0 to 3600 seconds"},
		{claim, in(`"wait": "1m"`), 400, "wait: want a number"},
		{run, in(oneStep + `, "wait": -1`), 400, "wait: -1"},
		{change, `{}`, 400, "inactivityTimeout: is required"},
		{get("/runners?state=asleep"), "", 400, "state"},
		{get("/runners?limit=0"), "", 400, "limit"},
		{get("/runners?label=bare"), "", 400, "label"},
		{get("/events?after=nonsense"), "", 400, "after"},

		{files, `{"delete": ["kept"], "copy": [{"path": "a"}, {"path": "b", "content": "!"}]}`, 400, "copy[1].content"},
		{files, `{"delete": ["kept"], "copy": [{"content": ""}]}`, 400, "copy[0].path: is required"},
		{files, `{"delete": ["kept", "a\u0000"]}`, 400, "delete[1]"},
		{files, `{"delete": "kept"}`, 400, "delete: want an array"},
		{files, `{"delete": ["kept", "` + long(4096) + `"]}`, 413, "limit of 4095"},
		{files, `{"delete": [` + strings.Repeat(`"kept",`, 10_000) + `"a"]}`, 413, "limit of 10000"},
		{get(r.path() + "/files?recursive=maybe"), "", 400, "recursive"},
		{get(r.path() + "/files/raw"), "", 400, "path: is required"},
		{route{"PUT", r.path() + "/files/raw?path=dir/"}, "", 400, "path"},

		{execute, `{}`, 400, "command: is required"},
		{execute, `{"command": 1}`, 400, `"command: want a string`},
		{execute, `{"command": "a", "args": ["b"]}`, 400, "args"},
		{execute, `{"command": "a", "timeLimit": -1}`, 400, "timeLimit"},
		{execute, `{"command": "a", "cpuTimeLimit": 1e300}`, 400, "cpuTimeLimit"},
		{execute, `{"command": "a", "environment": {"A=B": "c"}}`, 400, "environment"},
		{execute, `{"command": "a", "terminalSize": {"rows": -1}}`, 400, "terminalSize.rows"},
		{execute, `{"command": "a", "pipes": true, "terminalSize": {"rows": 1}}`, 400, "terminalSize"},
		{execute, `{"command": "` + long(128<<10) + `"}`, 413, "command"},
		{execute, `{"command": "a", "other": "` + long(1<<20) + `"}`, 413, "limit of 1 MiB"},
		{signal, `{"signal": "SIGNOPE"}`, 400, "signal"},
		{get(r.path() + "/executions/any"), "", 404, "any"},
		{get(r.path() + "/executions/any/output?stdoutOffset=-1"), "", 400, "stdoutOffset"},

		{run, "{" + oneStep + "}", 400, "executionEnvironmentId: is required"},
		{run, `{"executionEnvironmentId": 99, ` + oneStep + "}", 404, "executionEnvironmentId"},
		{run, in(`"steps": []`), 400, "steps"},
		{run, in(`"steps": [{"command": "a"}, {"stdin": "a"}]`), 400, "steps[1].command"},
		{run, in(`"steps": [{"command": "a", "timeLimit": 3601}]`), 400, "steps[0].timeLimit"},
		{run, in(`"steps": [{"command": "a", "stdin": "!"}], "encoding": "base64"`), 400, "steps[0].stdin"},
		{run, in(`"steps": [` + strings.Repeat("{},", 1000) + "{}]"), 413, "limit of 1000"},
		{run, in(oneStep + `, "encoding": "hex"`), 400, "encoding"},
		{run, in(oneStep + `, "outputLimit": -1`), 400, "outputLimit"},
		{run, in(oneStep + `, "collect": [""]`), 400, "collect[0]"},
		{run, in(oneStep + `, "files": [{"path": "a", "content": "!"}]`), 400, "files[0].content"},
	}
	for _, route := range []route{put, claim, change, files, execute, signal, run} {
		for _, body := range []string{"", "{", "[]", "null", "{} {}"} {
			refusals = append(refusals, refusal{route, body, 400, "JSON"})
		}
	}
	for _, want := range refusals {
		got := u.call(want.method, want.path, want.body)
		if got.status != want.status || !strings.Contains(got.body, want.words) {
			t.Errorf("%s %s %.150s: want %d with %q, got %d %.200s", want.method, want.path, want.body, want.status, want.words, got.status, got.body)
		}
	}

	stored, err := u.Environment(u.ctx, id)
	require.NoError(t, err)
	require.Equal(t, spec(cluster.ImageBusybox, 0), stored.EnvironmentSpec)
	require.Equal(t, []string{r.id}, u.ids(client.RunnerFilter{EnvironmentID: &id}))
	require.Equal(t, []string{"kept"}, r.names(client.ListRequest{}))
	record, err := u.Runner(u.ctx, r.id)
	require.NoError(t, err)
	require.Empty(t, record.Executions)
}
