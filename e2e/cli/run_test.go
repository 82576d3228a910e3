package cli_test

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"nereus/coordinator/client"
	"nereus/shared/verdict"
)

const hog = `python3 -c 'x = b"x" * (1 << 30)'`

func TestRunGivesTheProgramsCodeAndVerdict(t *testing.T) {
	for _, tc := range []struct {
		args    []string
		code    int
		verdict string
	}{
		{[]string{"--", "exit 137"}, 137, "exited 137"},
		{[]string{"--", hog}, 137, "oom_killed"},
		{[]string{"--", "kill -SEGV $$"}, 139, "signaled 11"},
		{[]string{"-t", "0.2", "--", "sleep", "600"}, 124, "timed_out"},
		{[]string{"--", "/absent", "argument"}, 127, "start_failed"},
	} {
		t.Run(tc.verdict, func(t *testing.T) {
			r := shared(t).try(append([]string{"run", "-e", debian}, tc.args...)...)
			require.Equal(t, tc.code, r.code, r.stderr)
			require.Contains(t, r.stderr, "nereus: "+tc.verdict)
		})
	}
}

func TestRunCopiesFilesAndPassesExactStreams(t *testing.T) {
	o, dir := shared(t), t.TempDir()
	writeFile(t, filepath.Join(dir, "a b.txt"), "a")
	writeFile(t, filepath.Join(dir, "src/deep/b.txt"), "b")
	elsewhere := writeFile(t, filepath.Join(t.TempDir(), "c.txt"), "c")
	input := strings.Repeat("\xff\x00line\r\n", 50_000)

	cmd := o.command("run", "-q", "-e", debian, "--var", "WORD=d", "-f", "a b.txt", "src", elsewhere, "--",
		"sh", "-c", `touch src/deep/new && cat "$1" src/deep/b.txt c.txt - && echo $WORD >&2`, "sh", "a b.txt")
	cmd.Dir, cmd.Stdin = dir, strings.NewReader(input)
	r := finish(t, cmd)
	require.Equal(t, "d\n", r.stderr)
	require.Zero(t, r.code)
	require.True(t, r.stdout == "abc"+input, "got %d bytes", len(r.stdout))
}

func TestRunKeepsExecutableBitsAndLinks(t *testing.T) {
	o, dir := shared(t), t.TempDir()
	writeFile(t, filepath.Join(dir, "repo/data"), "data\n")
	script := writeFile(t, filepath.Join(dir, "repo/run.sh"), "#!/bin/sh\ncd repo; readlink link; stat -c '%U %a' data; echo more >>link")
	require.NoError(t, os.Chmod(script, 0o700))
	require.NoError(t, os.Symlink("data", filepath.Join(dir, "repo/link")))
	for owner, want := range map[string]string{"root": "data\nroot 744\nfails", "user": "data\nuser 644\n"} {
		cmd := o.command("run", "-e", debian, "--owner", owner, "-f", "repo", "--", "repo/run.sh || printf fails")
		cmd.Dir = dir
		r := finish(t, cmd)
		require.Equal(t, want, r.stdout, r.stderr)
	}
}

type outcome struct {
	RunnerID, Stdout, Stderr string
	Verdict                  verdict.Verdict
}

func TestRunAsJSONReleasesItsRunner(t *testing.T) {
	o := shared(t)
	r := o.try("run", "--json", "-e", debian, "--", "echo out; echo err >&2; exit 3")
	got := decode[outcome](t, r.stdout)
	require.Equal(t, []any{3, "out\n", "err\n", "exited 3"}, []any{r.code, got.Stdout, got.Stderr, got.Verdict.String()})
	require.Equal(t, verdict.Released, decode[client.Lookup](t, o.must("why", "--json", got.RunnerID)).Verdict.Reason)
}

func TestRunOnATerminal(t *testing.T) {
	o := shared(t)
	keyboard, screen, err := pty.Open()
	require.NoError(t, err)
	defer keyboard.Close()
	defer screen.Close()
	require.NoError(t, pty.Setsize(keyboard, &pty.Winsize{Rows: 24, Cols: 80}))
	mode := func() *unix.Termios {
		settings, err := unix.IoctlGetTermios(int(screen.Fd()), unix.TCGETS)
		require.NoError(t, err)
		return settings
	}
	before := mode()

	cmd := o.command("run", "-e", debian, "--",
		`stty size; echo oops >&2; read name; echo "hello $name"; until [ "$(stty size)" = "30 100" ]; do sleep .1; done; echo resized; exec sleep 600`)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = screen, screen, screen
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	session := start(t, cmd)
	go func() { _, _ = io.Copy(session, keyboard) }() // ends when the terminal is closed
	press := func(keys string) {
		_, err := keyboard.WriteString(keys)
		require.NoError(t, err)
	}

	session.prints("24 80\r\n")
	session.prints("oops\r\n")
	press("Ada\r")
	session.prints("hello Ada\r\n")
	require.NoError(t, pty.Setsize(keyboard, &pty.Winsize{Rows: 30, Cols: 100}))
	session.prints("resized")
	press("\x03")
	require.Equal(t, 130, session.wait())
	session.prints("nereus: signaled 2")
	require.Equal(t, before, mode())
}

func TestRunPassesOnASignalAndGivesUpAtTheSecond(t *testing.T) {
	o := shared(t)
	session := start(t, o.command("run", "-e", debian, "--", "trap 'echo caught' TERM; echo ready; while :; do sleep 1; done"))
	session.prints("ready")
	require.NoError(t, session.Process.Signal(syscall.SIGTERM))
	session.prints("caught")
	require.NoError(t, session.Process.Signal(syscall.SIGTERM))
	require.Equal(t, 125, session.wait())
	require.Contains(t, session.output(), "ended by a second signal")
	require.Equal(t, "[]\n", o.must("runner", "list", "--json", "-e", debian, "--state", "claimed"))
}

func TestRunIntoAClosedPipeReleasesItsRunner(t *testing.T) {
	o := shared(t)
	reader, writer, err := os.Pipe()
	require.NoError(t, err)
	defer writer.Close()
	require.NoError(t, reader.Close())
	cmd := o.command("run", "-e", debian, "--", "yes")
	cmd.Stdout = writer
	require.Equal(t, 125, start(t, cmd).wait())
	require.Equal(t, "[]\n", o.must("runner", "list", "--json", "-e", debian, "--state", "claimed"))
}

func TestMistakesNameTheirCause(t *testing.T) {
	o := shared(t)
	for _, tc := range []struct {
		operator operator
		args     string
		code     int
		want     string
	}{
		{o, "run -e 404 -- true", 125, "404"},
		{o, "run -e 1 -f absent.py -- true", 125, "absent.py: no such file"},
		{o, "run -e 1 --owner me -- true", 125, "--owner: want root or user"},
		{o, "env apply 404", 1, "needs --image"},
		{o, "env apply 404 --image x --memory 4", 1, "memoryLimit"},
		{o, "env rm 404", 1, "there is no environment 404"},
		{o, "runner list --state asleep", 1, "state"},
		{o, "runner rm 1-unknown", 1, "1-unknown"},
		{o, "why nothing", 1, `"nothing"`},
		{o, "job status nothing", 1, `no job "nothing"`},
		{o, "events --after nonsense", 1, "nonsense"},
		{o.with("NEREUS_TOKEN=wrong"), "status", 1, "set NEREUS_TOKEN"},
		{o.with("NEREUS_ADDR=127.0.0.1:1"), "events", 1, "set NEREUS_ADDR"},
	} {
		r := tc.operator.try(strings.Fields(tc.args)...)
		require.Equal(t, tc.code, r.code, tc.args)
		require.Contains(t, r.stderr, tc.want, tc.args)
		require.Empty(t, r.stdout, tc.args)
	}
}
