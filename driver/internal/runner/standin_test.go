package runner

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/require"

	"nereus/driver/internal/cgroup"
	"nereus/driver/internal/disk"
	"nereus/driver/internal/journal"
	"nereus/driver/internal/payload"
	"nereus/driver/internal/roster"
	"nereus/shared/link"
	"nereus/shared/wire"
)

// scene is a claimed runner whose supervisor and coordinator the test plays.
type scene struct {
	*testing.T
	runner  *Runner
	entry   *roster.Entry
	socket  string
	dataDir string
	// stop stands for the driver's orderly end.
	stop     func()
	diskUsed atomic.Int64
	watch    *wire.Conn
	kills    atomic.Uint64
	// coordinator is what the driver knows of the session's. All others are gone.
	coordinator atomic.Pointer[standing]
}

type standing struct {
	grace time.Duration
	gone  bool
}

func (s *scene) standingOf(id string) (time.Duration, bool) {
	own := s.coordinator.Load()
	return own.grace, own.gone || id != session.Coordinator
}

type owner struct{ *roster.Roster }

func (owner) JournalChanged() {}

var session = wire.Session{Coordinator: "first", ID: "session"}

const diskLimit = 1 << 20

// newIdleScene has no supervisor yet.
func newIdleScene(t *testing.T) *scene {
	s := &scene{T: t, dataDir: t.TempDir()}
	s.coordinator.Store(&standing{grace: time.Hour})
	s.startDriver()
	return s
}

func (s *scene) startDriver() {
	log := hclog.NewNullLogger()
	store, contents := journal.Open(s.dataDir, log)
	tasks := roster.New(store, contents, roster.Retention{Age: time.Hour, Count: 10})
	store.Start(owner{tasks})
	if s.entry = tasks.Entry("1-a"); s.entry == nil {
		s.entry = tasks.Add(journal.Task{Task: link.Task{ID: "1-a", State: link.Idle, Runner: true}, DiskLimit: diskLimit})
	}
	dir := filepath.Join(s.TempDir(), strings.Repeat("long", 30))
	runner, err := Listen(Config{
		Entry: s.entry, Dir: dir, Log: log,
		Memory:      func() cgroup.Memory { return cgroup.Memory{Kills: s.kills.Load(), LastKill: time.Now()} },
		Coordinator: s.standingOf,
		Disk:        disk.NewWatcher(func() []string { return []string{dir} }, time.Hour, log),
		MeasureDisk: func(context.Context) (int64, error) { return s.diskUsed.Load(), nil },
	})
	require.NoError(s, err)
	s.runner, s.stop = runner, sync.OnceFunc(func() { runner.Close(); store.Close() })
	s.Cleanup(s.stop)
	folder, err := os.Open(dir)
	require.NoError(s, err)
	s.Cleanup(func() { folder.Close() })
	s.socket = fmt.Sprintf("/proc/self/fd/%d/%s", folder.Fd(), payload.SocketName)
}

func newScene(t *testing.T) *scene {
	s := newIdleScene(t)
	_, _, err := s.entry.Apply(link.Claim{Lease: link.Lease{ClaimID: "claim"}}, time.Now())
	require.NoError(t, err)
	s.serveWatch()
	return s
}

func (s *scene) serveWatch(list ...wire.Message) {
	s.runner.Leased()
	s.watch, _ = serveNext[wire.Watch](s)
	s.send(s.watch, slices.Concat(list, []wire.Message{wire.Done{}})...)
}

// restart replaces the driver, and gives the new one the supervisor's list of executions.
func (s *scene) restart(list ...wire.Message) {
	s.stop()
	s.startDriver()
	s.serveWatch(list...)
}

// journalAfterCrash returns what the next driver would find if this one were killed now.
func (s *scene) journalAfterCrash() journal.Contents {
	dir := s.TempDir()
	require.NoError(s, os.CopyFS(dir, os.DirFS(s.dataDir)))
	store, contents := journal.Open(dir, hclog.NewNullLogger())
	store.Start(owner{})
	store.Close()
	return contents
}

func (s *scene) dial() net.Conn {
	conn, err := net.Dial("unix", s.socket)
	require.NoError(s, err)
	require.NoError(s, conn.SetDeadline(time.Now().Add(time.Minute)))
	s.Cleanup(func() { conn.Close() })
	return conn
}

// serveNext takes the next operation as the supervisor.
func serveNext[M wire.Message](s *scene) (*wire.Conn, M) {
	conn := wire.NewConn(s.dial())
	s.send(conn, wire.Hello{Version: wire.Version})
	return conn, expect[M](s, conn)
}

// request begins an operation as the coordinator.
func (s *scene) request(message wire.Message) *wire.Conn {
	near, far := net.Pipe()
	require.NoError(s, near.SetDeadline(time.Now().Add(time.Minute)))
	client, stream := wire.NewConn(near), wire.NewConn(far)
	s.Cleanup(func() { client.Close() })
	go func() {
		defer stream.Close()
		if err := Relay(s.entry, s.runner, "", stream); err != nil {
			_ = stream.Send(wire.AsFailure(err))
		}
	}()
	s.send(client, message)
	return client
}

func (s *scene) send(conn *wire.Conn, messages ...wire.Message) {
	require.NoError(s, conn.Send(messages...))
}

func expect[M wire.Message](s *scene, conn *wire.Conn) M {
	s.Helper()
	message, err := wire.Expect[M](conn)
	require.NoError(s, err)
	return message
}

func (s *scene) failure(conn *wire.Conn) wire.Code {
	_, err := wire.Expect[wire.Done](conn)
	return wire.CodeOf(err)
}

func status(id string, phase wire.Phase) wire.Status {
	return wire.Status{ID: id, Digest: "digest", Phase: phase, Session: session, Started: time.Now()}
}

// running returns both ends of an attachment to a program that runs.
func (s *scene) running(id string) (client, supervisor *wire.Conn) {
	client = s.request(wire.Attach{ID: id, Session: session, Prepare: &wire.Prepare{ID: id, Digest: "digest"}})
	supervisor, _ = serveNext[wire.Attach](s)
	s.send(supervisor, wire.Attached{})
	expect[wire.Attached](s, client)
	s.send(s.watch, status(id, wire.Running))
	s.awaitPhase(id, wire.Running)
	return client, supervisor
}

func (s *scene) awaitPhase(id string, phase wire.Phase) (record journal.Execution) {
	require.Eventually(s, func() bool {
		record, _ = s.entry.Execution(id)
		return record.Phase == phase
	}, time.Minute, time.Millisecond)
	return record
}

func (s *scene) awaitEnd() string {
	select {
	case <-s.entry.Life().Done():
	case <-time.After(time.Minute):
		require.Fail(s, "the runner lives on")
	}
	return s.entry.Task().Verdict.String()
}
