package jobs

import (
	"bytes"
	"crypto/rand"
	"io"
	"os"
	"regexp"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/e2e/cluster"
)

func TestSystemJobPublishesItsPort(t *testing.T) {
	t.Parallel()
	a := job{
		kind:   "system",
		group:  "network {\nport \"http\" { to = 80 }\n}",
		config: `ports = ["http"]`,
		script: "echo page >index.html; httpd; " + idle,
	}.run(t, shared(t)).prints("ready")
	servesPage(t, a.address(), "page\n")
}

func TestTaskFolders(t *testing.T) {
	t.Parallel()
	a := job{
		task:   "template {\ndestination = \"secrets/key\"\ndata = \"hidden\"\n}",
		script: `cp $NOMAD_SECRETS_DIR/key $NOMAD_TASK_DIR/a && cp $NOMAD_TASK_DIR/a $NOMAD_ALLOC_DIR/data/b`,
	}.run(t, shared(t))
	a.output()
	assert.Equal(t, "hidden", a.c.MustNomad(t, "alloc", "fs", a.id, "main/local/a"))
	assert.Equal(t, "hidden", a.c.MustNomad(t, "alloc", "fs", a.id, "alloc/data/b"))
}

func TestNetworkModes(t *testing.T) {
	t.Parallel()
	host, err := os.Readlink("/proc/self/ns/net")
	require.NoError(t, err)
	c := shared(t)
	inHost := job{config: `network_mode = "host"`, script: "readlink /proc/self/ns/net"}.runAs(t, c, "mode-host")
	inNone := job{config: `network_mode = "none"`, script: "ls /sys/class/net | grep -e ^lo -e ^eth"}.runAs(t, c, "mode-none")
	assert.Equal(t, host, inHost.output())
	assert.Equal(t, "lo", inNone.output())
}

func TestSignalAndKillTimeout(t *testing.T) {
	t.Parallel()
	a := job{
		task:   `kill_timeout = "1s"`,
		script: `trap "echo got USR1" USR1; trap "echo not leaving" TERM; echo ready; while :; do sleep 1000 & wait; done`,
	}.run(t, shared(t)).prints("ready")
	a.c.MustNomad(t, "alloc", "signal", "-s", "SIGUSR1", a.id)
	a.prints("got USR1").stop()
	assert.Regexp(t, "Exit Code: 137.*stopped", a.ending())
	assert.Equal(t, "ready\ngot USR1\nnot leaving\n", a.log("stdout"))
}

func TestStatistics(t *testing.T) {
	t.Parallel()
	a := job{
		task:   "resources {\ncpu = 1000\nmemory = 64\n}",
		config: "cpu_hard_limit = true",
		script: `held=$(head -c 8000000 /dev/zero | tr '\0' x); trap exit TERM; echo ready; while :; do :; done`,
	}.run(t, shared(t)).prints("ready")
	cluster.Eventually(t, func(collect *assert.CollectT) {
		usage, err := a.c.API.Allocations().Stats(a.info(), nil)
		require.NoError(collect, err)
		assert.InDelta(collect, 36e6, usage.ResourceUsage.MemoryStats.RSS, 28e6, "between what it holds and its limit")
		assert.InDelta(collect, 900, usage.ResourceUsage.CpuStats.TotalTicks, 600, "near its cap in MHz")
		assert.Positive(collect, usage.ResourceUsage.CpuStats.ThrottledPeriods)
	})
	assert.Regexp(t, `(?s)Memory Stats.*RSS.*MiB.*CPU Stats.*Percent`, a.c.MustNomad(t, "alloc", "status", "-stats", a.id))
}

func TestExec(t *testing.T) {
	t.Parallel()
	a := job{task: `user = "user"`, script: idle}.run(t, shared(t)).prints("ready")

	t.Run("on pipes", func(t *testing.T) {
		input := make([]byte, 1<<20)
		rand.Read(input)
		var stdout, stderr bytes.Buffer
		command := a.c.Command(cluster.NomadProgram(), "alloc", "exec", a.id, "sh", "-c", "cat; whoami >&2; exit 3")
		command.Stdin, command.Stdout, command.Stderr = bytes.NewReader(input), &stdout, &stderr
		require.EqualError(t, command.Run(), "exit status 3", stderr.String())
		assert.Equal(t, "user\n", stderr.String())
		assert.True(t, bytes.Equal(input, stdout.Bytes()), "%d of %d bytes came back", stdout.Len(), len(input))
	})

	t.Run("on a terminal that is resized", func(t *testing.T) {
		const script = `size() { until [ "$(stty size 2>&1)" = "$1" ]; do sleep 0.05; done; echo "$1"; }; size "24 80"; size "50 132"; exit 4`
		sizes := make(chan nomad.TerminalSize, 2)
		sizes <- nomad.TerminalSize{Height: 24, Width: 80}
		screen := &screen{awaited: "24 80", then: func() { sizes <- nomad.TerminalSize{Height: 50, Width: 132} }}
		keyboard, typist := io.Pipe()
		defer typist.Close()
		code, err := a.c.API.Allocations().Exec(t.Context(), a.info(), a.task, true,
			[]string{"timeout", "120", "sh", "-c", script}, keyboard, screen, io.Discard, sizes, nil)
		require.NoError(t, err)
		assert.Equal(t, 4, code)
		assert.Equal(t, "24 80\r\n50 132\r\n", screen.shown.String())
	})
}

// screen calls then once, when it shows the awaited text.
type screen struct {
	shown   strings.Builder
	awaited string
	then    func()
}

func (s *screen) Write(output []byte) (int, error) {
	s.shown.Write(output)
	if s.then != nil && strings.Contains(s.shown.String(), s.awaited) {
		s.then()
		s.then = nil
	}
	return len(output), nil
}

func TestContainersBearNoMarkOfDockersDriver(t *testing.T) {
	t.Parallel()
	a := job{group: `network { mode = "bridge" }`, config: `labels { team = "marks" }`, script: idle}.run(t, shared(t)).prints("ready")
	containers := a.containers()
	require.Len(t, containers, 2)
	assert.Contains(t, containers, a.c.MustDocker(t, "ps", "--quiet", "--no-trunc", "--filter", "label=team=marks"))
	for _, id := range containers {
		assert.NotRegexp(t, `-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`, a.c.MustDocker(t, "inspect", "--format", "{{.Name}}", id))
		assert.NotContains(t, a.c.MustDocker(t, "inspect", "--format", "{{.Config.Labels}}", id), "com.hashicorp.nomad")
	}
}

// TestScriptRunsInTheTask takes the path of script checks, which themselves need Consul.
func TestScriptRunsInTheTask(t *testing.T) {
	t.Parallel()
	c := shared(t)
	const variable = "nomad/jobs/scripted"
	c.MustNomad(t, "var", "put", "-force", variable, "value=one")
	a := job{script: idle, task: `template {
		destination = "local/value"
		data        = "{{ with nomadVar \"` + variable + `\" }}{{ .value }}{{ end }}"
		splay       = "0s"
		change_mode = "script"
		change_script {
			command = "sh"
			args    = ["-c", "cat /local/value >/proc/1/fd/1; echo >/proc/1/fd/1; exit 5"]
			timeout = "2m"
		}
	}`}.runAs(t, c, "scripted").prints("ready")
	c.MustNomad(t, "var", "put", "-force", variable, "value=two")
	a.prints("two").reports("code: 5")
}

func TestHostnameOfAGroup(t *testing.T) {
	t.Parallel()
	c := shared(t)
	want := `^box$`
	if regexp.MustCompile(`^Nomad v1\.([6-9]|10)\.`).MatchString(c.MustNomad(t, "version")) {
		want = `^[0-9a-f]{12}$` // these pass the name only to built-in drivers
	}
	assert.Regexp(t, want, job{group: "network {\nmode = \"bridge\"\nhostname = \"box\"\n}", script: "hostname"}.run(t, c).output())
}
