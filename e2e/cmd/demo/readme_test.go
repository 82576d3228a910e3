package main

import (
	"bufio"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/e2e/cluster"
)

// fromReadme returns what the first group of a pattern matches in the README.
func fromReadme(t *testing.T, pattern string) string {
	t.Helper()
	readme, err := os.ReadFile(filepath.Join(cluster.Root(), "README.md"))
	require.NoError(t, err)
	match := regexp.MustCompile(pattern).FindSubmatch(readme)
	require.NotNil(t, match, "the README has no %s", pattern)
	return string(match[1])
}

// typed runs commands in a clone's top folder. Make's builds do nothing there: TestMain has done them, and as root they would
// leave files of root's in the clone.
func typed(commands string, env ...string) *exec.Cmd {
	cmd := exec.Command("bash", "-euo", "pipefail", "-c", commands)
	cmd.Dir, cmd.Env = cluster.Root(), append(env, "MAKEFLAGS=BUILD=true")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return cmd
}

// readGuide returns what `make dev` prints before it waits.
func readGuide(t *testing.T, stdout io.Reader) (guide string) {
	t.Helper()
	for lines := bufio.NewScanner(stdout); !strings.Contains(guide, "job status") && lines.Scan(); {
		guide += lines.Text() + "\n"
	}
	require.Contains(t, guide, "job status")
	return guide
}

// The ports that the README names are free, since the tests have a network of their own and the others each have another.
func TestTheReadmesCommandsWorkBesideMakeDev(t *testing.T) {
	t.Parallel()
	dev := typed(fromReadme(t, `(?m)^(make dev\b.*)`), append(cluster.Prepared(), "DOCKER_HOST=unix:///no/engine")...)
	dev.Stderr = t.Output()
	stdout, err := dev.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, dev.Start())
	guide := readGuide(t, stdout)

	_, printed, _ := strings.Cut(guide, "In another shell:")
	variables := strings.Join(regexp.MustCompile(`(?m)^ *export .*\n`).FindAllString(printed, -1), "")
	inAnotherShell := func(t require.TestingT, commands string) string {
		output, err := typed(commands, "PATH=/usr/bin:/bin").CombinedOutput()
		require.NoError(t, err, "%s\n%s", commands, output)
		return string(output)
	}
	inAnotherShell(t, printed)
	output := inAnotherShell(t, variables+fromReadme(t, "(?s)\n## Use it\n.*?```sh\n(.*?)```"))
	assert.Regexp(t, `(?s)^42\n.*exited 0.*RUNNER +STATE.*runner 1-\S+: released.*SOURCE +FACT.*"stdout":"Nereus\\n"`, output)
	cluster.Eventually(t, func(t *assert.CollectT) {
		assert.Contains(t, inAnotherShell(t, variables+"nomad alloc logs -job hello"), "Hello from Nereus")
	})
	statusPage := fromReadme(t, `<(http://localhost:\d+)>`)
	page, err := http.Get(statusPage)
	require.NoError(t, err)
	require.NoError(t, page.Body.Close())
	assert.Equal(t, http.StatusOK, page.StatusCode)

	require.NoError(t, syscall.Kill(-dev.Process.Pid, syscall.SIGINT)) // as Ctrl-C does
	_, err = io.Copy(io.Discard, stdout)
	require.NoError(t, err)
	require.ErrorContains(t, dev.Wait(), "interrupt") // make ends so, however its command does
	assert.Error(t, typed("curl --silent "+statusPage, "PATH=/usr/bin:/bin").Run())
	assert.NoDirExists(t, regexp.MustCompile(`/var/tmp/\w+`).FindString(guide))
}
