package cli

import (
	"encoding/json"
	"errors"
	"flag"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/coordinator/internal/config"
)

var update = flag.Bool("update", false, "rewrite the golden files")

func nereus(t *testing.T, stdin string, args ...string) (stdout, stderr string, code int) {
	t.Helper()
	var out, errs strings.Builder
	code = Main(t.Context(), args, strings.NewReader(stdin), &out, &errs)
	return out.String(), errs.String(), code
}

func recordings(t *testing.T) []string {
	t.Helper()
	paths, err := filepath.Glob("testdata/*.jsonl")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	return paths
}

func TestReplay(t *testing.T) {
	for _, path := range recordings(t) {
		t.Run(filepath.Base(path), func(t *testing.T) {
			got, stderr, code := nereus(t, "", "why", "--timeline", "-f", path)
			require.Equal(t, []any{"", 0}, []any{stderr, code})
			golden := strings.TrimSuffix(path, ".jsonl") + ".golden"
			if *update {
				require.NoError(t, os.WriteFile(golden, []byte(got), 0o644))
			}
			want, err := os.ReadFile(golden)
			require.NoError(t, err)
			require.Equal(t, string(want), got)

			stream, err := os.ReadFile(path)
			require.NoError(t, err)
			lines := strings.Split(string(stream), "\n")
			slices.Reverse(lines)
			got, stderr, _ = nereus(t, "{\"cut\": \"off\n"+strings.Join(slices.Repeat(lines, 2), "\r\n"), "why", "--timeline", "-f", "-")
			require.Equal(t, string(want), got, "reversed, repeated and after a damaged line")
			require.Regexp(t, `^nereus: stdin:1: the record is damaged.*\n$`, stderr)
		})
	}
}

func TestReplayOfAFolder(t *testing.T) {
	folder := t.TempDir()
	stream, err := os.ReadFile("testdata/endings.jsonl")
	require.NoError(t, err)
	for i, line := range strings.Split(string(stream), "\n") {
		require.NoError(t, os.WriteFile(filepath.Join(folder, strconv.Itoa(i)), []byte(line), 0o600))
	}
	got, _, _ := nereus(t, "", "why", "--json", "-f", folder, "hog")
	var explanation struct{ Jobs []client.Job }
	require.NoError(t, json.Unmarshal([]byte(got), &explanation))
	require.Len(t, explanation.Jobs, 1)
	require.EqualValues(t, "oom_killed", explanation.Jobs[0].Tasks[0].Verdict.Reason)
}

// timedOutAllocation has what Nomad 2.0.3 records at max_run_duration. The program exits with 0 at the signal.
const timedOutAllocation = `{"ID": "39a19ef7", "JobID": "report", "TaskGroup": "main", "DesiredStatus": "run",
	"ClientStatus": "complete", "ClientDescription": "allocation exceeded max_run_duration",
	"TaskStates": {"main": {"State": "dead", "Failed": false, "Events": [
		{"Type": "Started", "Time": 1000000000},
		{"Type": "Killing", "Time": 6000000000, "DisplayMessage": "allocation exceeded max_run_duration"},
		{"Type": "Terminated", "Time": 7000000000, "ExitCode": 0},
		{"Type": "Killed", "Time": 7000000001}]}}}`

func TestReplayOfATimeout(t *testing.T) {
	got, _, _ := nereus(t, timedOutAllocation, "why", "--json", "-f", "-")
	var explanation struct{ Jobs []client.Job }
	require.NoError(t, json.Unmarshal([]byte(got), &explanation))
	require.Equal(t, []client.JobGroup{{Name: "main", Failed: 1}}, explanation.Jobs[0].Groups)
	ending := explanation.Jobs[0].Tasks[0].Verdict
	require.Equal(t, "timed_out: allocation exceeded max_run_duration", ending.String())
	require.False(t, ending.Expected)
}

func TestMistakes(t *testing.T) {
	for _, tc := range []struct {
		args string
		code int
		want string
	}{
		{"stauts", 2, "Did you mean this?"},
		{"env lsit", 2, `unknown command "lsit"`},
		{"run -- true", 2, "[environment snapshot] is required"},
		{"run --snapshot= -- true", 2, `"--snapshot" flag: it is empty`},
		{"snapshot list --runner=", 2, `"--runner" flag: it is empty`},
		{"snapshot rm --caller= a", 2, `"--caller" flag: it is empty`},
		{"runner list --caller=", 2, `"--caller" flag: it is empty`},
		{"run -e 1 --caller a -- true", 2, "--caller: names the owner of a --snapshot"},
		{"run -e 1", 2, "no command"},
		{"run -e 1 main.py -- true", 2, `"main.py" stands before --`},
		{"run -e 1 -t soon -- true", 2, "expected seconds"},
		{"run -e 1 --var NAME -- true", 125, `"NAME" is not NAME=VALUE`},
		{"env apply first", 1, `"first" is no environment's id`},
		{"events --all --after 1", 2, "none of the others"},
		{"status --ca-cert cli_test.go", 1, "holds no PEM certificate"},
		{"why", 2, "expected an id, or -f FILE"},
		{"why -f -", 1, "no allocation or evaluation in -"},
		{"why -f absent.json", 1, "absent.json: no such file"},
		{"why -f testdata/endings.jsonl other", 1, `no record of a job, allocation, evaluation or runner "other"`},
		{"-config absent.yaml", 1, "absent.yaml: no such file"},
	} {
		t.Run(tc.args, func(t *testing.T) {
			stdout, stderr, code := nereus(t, "", strings.Fields(tc.args)...)
			require.Equal(t, []any{"", tc.code}, []any{stdout, code})
			require.Contains(t, stderr, tc.want)
		})
	}
}

func TestAnEmptyIDIsNamed(t *testing.T) {
	unused := httptest.NewServer(http.NotFoundHandler())
	defer unused.Close()
	for command, want := range map[string]string{
		"runner rm": "the runner id is empty", "snapshot create": "the runner id is empty", "snapshot rm": "the snapshot id is empty",
		"job status": "the job id is empty", "why": "the lookup id is empty", "env import": "the URL is empty",
		"env rm": `"" is no environment's id`, "env apply": `"" is no environment's id`,
	} {
		_, stderr, code := nereus(t, "", append(strings.Fields(command), "--addr", unused.URL, "")...)
		require.Equal(t, 1, code, command)
		require.Contains(t, stderr, want, command)
	}
}

func TestPoseidonsFlag(t *testing.T) {
	for given, want := range map[string]string{
		"-config a.yaml":           "serve --config a.yaml",
		"-config=a.yaml serve":     "serve --config=a.yaml",
		"serve -config a.yaml":     "serve --config a.yaml",
		"run -e 1 -- tool -config": "run -e 1 -- tool -config",
	} {
		require.Equal(t, strings.Fields(want), acceptPoseidonArgs(strings.Fields(given)))
	}
}

func TestEverySettingIsDocumented(t *testing.T) {
	page, err := os.ReadFile("../../../docs/configuration.md")
	require.NoError(t, err)
	for _, setting := range new(config.Config).Describe() {
		require.Contains(t, string(page), "`"+setting.Key+"`")
	}
}

func TestCheckReadsTheExampleAndHidesSecrets(t *testing.T) {
	stdout, stderr, code := nereus(t, "", "-config", "../../../examples/coordinator/nereus.yaml", "--check", "--token=s3cret", "--link-secret=s3cret")
	require.Equal(t, []any{"", 0}, []any{stderr, code})
	require.Regexp(t, `(?m)^link_listen +0\.0\.0\.0:7201$`, stdout)
	require.NotContains(t, stdout, "s3cret")
}

func TestTextCannotDriveATerminal(t *testing.T) {
	var out text
	out.row("a\tb", "\x1b[2J\n\u009b\u202e é")
	require.Equal(t, `a\tb  \x1b[2J\n\u009b\u202e é`+"\n", string(out.bytes()))
}

func TestStatusShowsEachCoordinatorsRoleAndLinks(t *testing.T) {
	var out text
	renderCoordinators(&out, client.Status{
		Instance: "y", Nodes: []client.Node{{ID: "1", Name: "a"}, {ID: "2", Name: "b"}, {ID: "3", Name: "reached by none"}},
		Coordinators: []client.Coordinator{
			{Instance: "x", Leader: true, Links: []string{"1", "2"}}, {Instance: "y", Links: []string{"1"}}, {Instance: "z", Leaving: true},
		},
	})
	require.Regexp(t, `\nx .* leader +2 +-\ny .* follower \(this one\) +1 +b\nz .* follower, leaving +0 +a, b\n`, string(out.bytes()))
}

func TestUploadsKeepLocalPathsAndRefuseClashes(t *testing.T) {
	root := t.TempDir()
	for _, path := range []string{"work/src/a.c", "work/b.c", "b.c"} {
		require.NoError(t, os.MkdirAll(filepath.Join(root, filepath.Dir(path)), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(root, path), nil, 0o600))
	}
	t.Chdir(filepath.Join(root, "work"))

	require.NoError(t, errors.Join(os.Symlink("absent", "src/link"), os.Symlink("src", "near"), os.Symlink("../b.c", "far"), os.Chmod("src/a.c", 0o700)))

	got, err := findUploads([]string{"near", "./src/", "../b.c", "src/a.c", "far"})
	require.NoError(t, err)
	entries := func(owner client.Owner) (lines []string) {
		for target, found := range got {
			file := found.entry(target, owner)
			lines = append(lines, file.Path+" "+file.Mode+file.LinkTarget)
		}
		return lines
	}
	require.ElementsMatch(t, []string{"src/ ", "src/a.c 0755", "src/link absent", "near src", "b.c ", "far "}, entries(client.OwnerRoot))
	require.ElementsMatch(t, []string{"src/ 0755", "src/a.c 0755", "src/link absent", "near src", "b.c 0644", "far 0644"}, entries(client.OwnerUser))
	require.Equal(t, "../b.c", got["b.c"].source)
	_, err = findUploads([]string{".", "../b.c"})
	require.EqualError(t, err, "--file: b.c and ../b.c would both be copied to b.c")
}
