package main

import (
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"nereus/shared/wire"
)

const timeout = time.Minute

var binary string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "supervisor")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	binary = filepath.Join(dir, "supervisor")
	build := exec.Command("go", "build", "-buildvcs=false", "-o", binary, ".")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		panic(fmt.Sprintf("build the supervisor: %v\n%s", err, output))
	}
	m.Run()
}

// runner is a real supervisor, as PID 1 of a namespace of its own, with the test in the driver's place.
type runner struct {
	t        *testing.T
	dir      string // the working directory is dir/work
	process  *exec.Cmd
	listener *net.UnixListener
}

const enter = `set -e
mount -t proc proc /proc
mount -t tmpfs none /sys/fs/cgroup
mount --bind ../passwd /etc/passwd
mount --bind ../group /etc/group
exec "$@"`

func startRunner(t *testing.T, imageEnv ...string) *runner {
	t.Helper()
	t.Parallel()
	require.Zero(t, os.Geteuid(), "these tests need root, for namespaces and to change the user")
	dir, err := os.MkdirTemp("", "runner") // t.TempDir is closed to other users
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(dir)) })
	r := &runner{t: t, dir: dir}
	require.NoError(t, os.Chmod(dir, 0o755))
	require.NoError(t, os.Mkdir(dir+"/work", 0o755))
	require.NoError(t, os.Chmod(dir+"/work", 0o777|os.ModeSticky))
	require.NoError(t, os.WriteFile(dir+"/passwd", []byte("root:x:0:0::/root:/bin/sh\nuser:x:4321:4322::/home/user:/bin/sh\n"), 0o644))
	require.NoError(t, os.WriteFile(dir+"/group", []byte("root:x:0:\nuser:x:4322:\nextra:x:4323:other,user\n"), 0o644))
	r.listen()

	r.process = exec.Command("/bin/sh", "-c", enter, "sh", binary, "serve", dir+"/socket", fmt.Sprint(64<<20))
	r.process.Dir, r.process.Stderr = dir+"/work", os.Stderr
	r.process.Env = append([]string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin", "FROM_IMAGE=yes", "NOMAD_TOKEN=secret"}, imageEnv...)
	r.process.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID, Unshareflags: syscall.CLONE_NEWNS}
	require.NoError(t, r.process.Start())
	t.Cleanup(func() {
		_ = r.process.Process.Kill()
		_ = r.process.Wait()
		_ = r.listener.Close()
	})
	return r
}

func (r *runner) listen() {
	var err error
	r.listener, err = net.ListenUnix("unix", &net.UnixAddr{Name: r.dir + "/socket"})
	require.NoError(r.t, err)
}

// open starts an operation.
func (r *runner) open(messages ...wire.Message) *wire.Conn {
	r.t.Helper()
	require.NoError(r.t, r.listener.SetDeadline(time.Now().Add(timeout)))
	socket, err := r.listener.Accept()
	require.NoError(r.t, err)
	r.t.Cleanup(func() { _ = socket.Close() })
	require.NoError(r.t, socket.SetDeadline(time.Now().Add(timeout)))
	conn := wire.NewConn(socket)
	require.Equal(r.t, wire.Hello{Version: wire.Version, Reuses: true, Reenters: true, StdinFiles: true}, expect[wire.Hello](r.t, conn))
	require.NoError(r.t, conn.Send(messages...))
	return conn
}

func expect[M wire.Message](t *testing.T, conn *wire.Conn) M {
	t.Helper()
	message, err := wire.Expect[M](conn)
	require.NoError(t, err)
	return message
}

func (r *runner) status(request wire.Message) wire.Status {
	r.t.Helper()
	conn := r.open(request)
	defer conn.Close()
	return expect[wire.Status](r.t, conn)
}

func (r *runner) refusal(request wire.Message) wire.Code {
	r.t.Helper()
	conn := r.open(request)
	defer conn.Close()
	return expect[wire.Failure](r.t, conn).Code
}

// session is a client of one execution.
type session struct {
	*runner
	id       string
	conn     *wire.Conn
	attached wire.Attached
	next     wire.Offsets
	acked    int64 // of the input
	skipped  int64
	stdout   strings.Builder
	stderr   strings.Builder
	ended    wire.Status
}

var owner = wire.Session{Coordinator: "c", ID: "s"}

func (r *runner) start(spec wire.Spec) *session {
	r.t.Helper()
	s := &session{runner: r, id: rand.Text()}
	s.attach(&wire.Prepare{ID: s.id, Spec: spec})
	return s
}

func (r *runner) run(spec wire.Spec) *session { return r.start(spec).finish() }

// shell runs a command that must succeed, and returns its output.
func (r *runner) shell(command string) string {
	r.t.Helper()
	s := r.run(wire.Spec{Command: command, Pipes: true})
	require.Zero(r.t, s.ended.ExitCode+s.ended.Signal, s.stderr.String())
	require.Empty(r.t, s.ended.StartError)
	return s.stdout.String()
}

func (s *session) attach(prepare *wire.Prepare) {
	s.t.Helper()
	s.conn = s.open(wire.Attach{ID: s.id, Session: owner, From: s.next, Prepare: prepare})
	s.attached = expect[wire.Attached](s.t, s.conn)
}

func (s *session) write(text string) {
	s.conn.QueueChunk(wire.Chunk{Offset: s.next.Stdin, Data: []byte(text)})
	require.NoError(s.t, s.conn.Flush())
	s.next.Stdin += int64(len(text))
}

func (s *session) step() {
	s.t.Helper()
	frame, err := s.conn.Receive()
	require.NoError(s.t, err, "stdout so far: %.200q", s.stdout.String())
	switch frame.Kind {
	case wire.KindChunk:
		chunk, err := wire.DecodeChunk(frame)
		require.NoError(s.t, err)
		text, next := &s.stdout, &s.next.Stdout
		if chunk.Stream == wire.Stderr {
			text, next = &s.stderr, &s.next.Stderr
		}
		require.GreaterOrEqual(s.t, chunk.Offset, *next)
		text.Write(chunk.Data)
		s.skipped, *next = s.skipped+chunk.Offset-*next, chunk.Offset+int64(len(chunk.Data))
		_ = s.conn.Send(wire.Ack(s.next)) // a peek takes none
	case wire.KindAck:
		ack, err := wire.Decode[wire.Ack](frame)
		require.NoError(s.t, err)
		s.acked = ack.Stdin
	default:
		s.ended, err = wire.Decode[wire.Status](frame)
		require.NoError(s.t, err)
	}
}

func (s *session) await(text string) *session {
	s.t.Helper()
	for !strings.Contains(s.stdout.String(), text) {
		s.step()
	}
	return s
}

func (s *session) finish() *session {
	s.t.Helper()
	for s.ended.ID == "" {
		s.step()
	}
	require.NoError(s.t, s.conn.Close())
	return s
}

// sleepers counts the processes that run `sleep seconds`.
func (r *runner) sleepers(seconds int) int {
	r.t.Helper()
	paths, err := filepath.Glob(fmt.Sprintf("/proc/%d/root/proc/[0-9]*/cmdline", r.process.Process.Pid))
	require.NoError(r.t, err)
	count := 0
	for _, path := range paths {
		if line, _ := os.ReadFile(path); string(line) == fmt.Sprintf("sleep\x00%d\x00", seconds) {
			count++
		}
	}
	return count
}

func (r *runner) eventually(condition func() bool) {
	r.t.Helper()
	poll := time.Tick(5 * time.Millisecond)
	for deadline := time.Now().Add(timeout); !condition(); <-poll {
		require.True(r.t, time.Now().Before(deadline), "the condition never held")
	}
}

// aloneAndBeside runs a test in an empty runner, and in one whose other program forces a keeper in between. That one must
// come to no harm.
func aloneAndBeside(t *testing.T, test func(*testing.T, *runner)) {
	t.Parallel()
	t.Run("alone", func(t *testing.T) { test(t, startRunner(t)) })
	t.Run("beside another", func(t *testing.T) {
		r := startRunner(t)
		r.start(wire.Spec{Command: "(setsid sleep 9000 &); sleep 9000"})
		r.eventually(func() bool { return r.sleepers(9000) == 2 })
		test(t, r)
		require.Equal(t, 2, r.sleepers(9000))
	})
}

func numbered(count int) string {
	var lines strings.Builder
	for i := range count {
		fmt.Fprintln(&lines, i+1)
	}
	return lines.String()
}
