package api_test

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptrace"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/shared/verdict"
)

func TestPoseidonsStream(t *testing.T) {
	r := connect(t).runner()
	for _, tc := range []struct{ name, command, stdout, stderr, ending string }{
		{"streams stay apart and end lines alike", "echo out; echo err >&2", "out\r\n", "err\r\n", "exit 0"},
		{"a failure", "exit 1", "", "", "exit 1"},
		{"exit 128", "exit 128", "", "", "exit 128"},
		{"exit 137", "exit 137", "", "", "exit 137"},
		{"a signal", "kill -TERM $$", "", "", "exit 143"},
		{"a terminal, as user", "[[ -t 0 && -t 1 && ! -t 2 ]] && echo $(whoami) $PWD $TERM $CODEOCEAN", "user /workspace xterm true\r\n", "", "exit 0"},
		{"quotes and invisible characters", "printf %s 'a\tb\u200b'\nprintf %s \"'\"", "a\tb\u200b'", "", "exit 0"},
		{"a command of 100 KB", "v=" + strings.Repeat("x", 100_000) + "; echo ${#v}", "100000\r\n", "", "exit 0"},
		{"a character in two writes", `printf '\xe2\x82'; printf '\xe2' >&2; sleep 0.2; printf '\xac'; printf '\x82\xac' >&2`, "€", "€", "exit 0"},
		{"bad bytes, then a crash", `printf 'a\xffb\xe2'; kill -SEGV $$`, "a\ufffdb\ufffd", "Segmentation fault\r\n", "exit 139"},
		{"a daemon that holds stderr", "setsid sleep 600 >/dev/null </dev/null & echo done", "done\r\n", "", "exit 0"},
		{"orphans are reaped", `(true & echo $! >orphan); while [ -e /proc/$(cat orphan) ]; do sleep 0.05; done`, "", "", "exit 0"},
	} {
		r.test(tc.name, func(t *testing.T, r runner) {
			got := r.run(tc.command)
			require.Equal(t, []string{tc.stdout, tc.stderr, tc.ending}, []string{got.stdout.String(), got.stderr.String(), got.ending()})
		})
	}
	r.test("the answer is only a URL, with the request's host", func(t *testing.T, r runner) {
		got := r.call("POST", r.path()+"/execute", `{"command": "true", "unknown": 1}`, "Host", "proxy.invalid:1", "X-Forwarded-Proto", "https")
		require.Regexp(t, `^\{"websocketUrl":"ws://proxy.invalid:1/api/v1/runners/`+r.id+`/websocket\?executionID=[-0-9a-f]{36}"\}$`, got.body)
	})
	r.test("an execution starts on connecting, and once", func(t *testing.T, r runner) {
		prepared := r.prepare(client.Command("echo ran | tee -a log; read"))
		refused := func(id string) {
			_, err := r.Attach(r.ctx, r.id, id, client.AttachOptions{})
			require.Equal(t, http.StatusNotFound, client.StatusOf(err), err)
		}
		require.Equal(t, http.StatusBadRequest, r.call("GET", r.path()+"/websocket?executionID="+prepared.ExecutionID, "").status)
		r.shell("test ! -e log")
		running := r.dial(prepared.WebSocketURL, "PoseidonMessage").await("ran")
		refused(prepared.ExecutionID)
		require.Equal(t, "exit 0", running.send("\n").finish().ending())
		refused(prepared.ExecutionID)
		refused("unknown")
		refused("")
		require.Equal(t, "ran\n", r.read("log"))
	})
	r.test("variables pass no shell", func(t *testing.T, r runner) {
		request := client.Command(`printf %s "$V"`)
		request.Environment = map[string]string{"V": `$(id) 'a' "b" ${NOMAD_ALLOC_ID}`}
		require.Equal(t, request.Environment["V"], r.start(request).finish().stdout.String())
	})
	r.test("input is echoed, may come early, and goes on after a binary frame", func(t *testing.T, r runner) {
		running := r.start(client.Command("read a; read b; echo $a+$b"))
		require.NoError(t, running.socket.Write(r.ctx, websocket.MessageBinary, []byte("one\n")))
		require.Equal(t, "one\r\ntwo\r\none+two\r\n", running.send("two\n").finish().stdout.String())
	})
	r.test("Ctrl-C interrupts", func(t *testing.T, r runner) {
		require.Equal(t, "exit 130", r.start(client.Command("echo ready; read")).await("ready").send("\x03").finish().ending())
	})
	r.test("a large output keeps its tail", func(t *testing.T, r runner) {
		got := r.run("seq 500000; seq 100000 >&2; exit 7")
		requireSame(t, numbered(500_000, "\r\n"), got.stdout.String())
		requireSame(t, numbered(100_000, "\r\n"), got.stderr.String())
		require.Equal(t, "exit 7", got.ending())
	})
	r.test("a quick failure is never a success", func(t *testing.T, r runner) {
		for range 100 {
			require.Equal(t, "exit 1", r.run("false").ending())
		}
	})
	r.test("the time limit ends what ignores signals or left the session", func(t *testing.T, r runner) {
		request := client.Command("trap '' QUIT TERM INT HUP; setsid sleep 601 & sleep 601")
		request.TimeLimit = 1
		require.Equal(t, "timeout", r.start(request).finish().ending())
		require.Equal(t, "0\n", r.exec(piped("pgrep -cfx 'sleep 601'")).Stdout)
	})
	for i, leave := range []func(*websocket.Conn) error{
		func(socket *websocket.Conn) error { return socket.Close(websocket.StatusNormalClosure, "") },
		(*websocket.Conn).CloseNow,
	} {
		r.test("a client that leaves ends its program", func(t *testing.T, r runner) {
			prepared := r.prepare(client.Command(fmt.Sprintf("sleep %d & echo ready; wait", 602+i)))
			require.NoError(t, leave(r.dial(prepared.WebSocketURL, "PoseidonMessage").await("ready").socket))
			require.Equal(t, verdict.Cancelled, r.awaitVerdict(prepared.ExecutionID).Reason)
			r.awaitNoSleep(602 + i)
		})
	}
}

const hog = `python3 -c 'held = [b"x" * 2**20 for _ in range(1000)]'`

func TestMemoryVerdicts(t *testing.T) {
	r := connect(t).runner()
	require.Equal(t, "error "+client.FailureOutOfMemory, r.run("exec "+hog).ending())
	outlived := r.run(hog + "; exit $?")
	require.Equal(t, "exit 137", outlived.ending())
	require.Contains(t, outlived.stderr.String(), "Killed")

	survived := r.exec(piped(hog + "; true")).Verdict
	require.Equal(t, "exited 0", survived.String())
	require.Contains(t, fmt.Sprint(survived.Evidence), verdict.FromKernel, "the child's kill is evidence")

	bystander := r.dial(r.prepare(client.Command("echo ready; read")).WebSocketURL+"&verdict=true", "Message").await("ready")
	require.Equal(t, verdict.OOMKilled, r.exec(piped(hog)).Verdict.Reason)
	require.Equal(t, "exited 0", bystander.send("\n").finish().last.Verdict.String())

	require.Equal(t, "signaled 9", r.exec(piped("kill -9 $$")).Verdict.String())
	require.Equal(t, "exited 137", r.exec(piped("exit 137")).Verdict.String())
}

func TestLateReaderGetsTheTail(t *testing.T) {
	r := connect(t).runner()
	const lines = 20_000 // more than the client's kernel takes, and less than both kernels do
	prepared := r.prepare(client.Command(fmt.Sprint("seq ", lines)))
	var coordinator, own *net.TCPAddr
	r.ctx = httptrace.WithClientTrace(r.ctx, &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) {
		coordinator, own = info.Conn.RemoteAddr().(*net.TCPAddr), info.Conn.LocalAddr().(*net.TCPAddr)
	}})
	late := r.dial(prepared.WebSocketURL, "PoseidonMessage")
	// The coordinator gives up on the closing handshake, and its socket goes into FIN_WAIT1 or FIN_WAIT2. Had it closed
	// that socket altogether, a frame would now reset the connection.
	finished := regexp.MustCompile(fmt.Sprintf(`:%04X \w+:%04X 0[45] `, coordinator.Port, own.Port))
	cluster.Eventually(t, func(t *assert.CollectT) {
		sockets, err := os.ReadFile("/proc/net/tcp")
		require.NoError(t, err)
		require.True(t, finished.Match(sockets))
	})
	requireSame(t, numbered(lines, "\r\n"), late.send("typed late\n").finish().stdout.String())
}
