package slot

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/require"

	"nereus/driver/internal/ending"
	"nereus/driver/internal/journal"
	"nereus/driver/internal/roster"
	"nereus/driver/internal/sandbox"
	"nereus/driver/internal/spec"
	"nereus/driver/internal/stage"
	"nereus/driver/internal/task"
	"nereus/shared/link"
)

// fakeSandbox records the calls that change it, and exits at any signal.
type fakeSandbox struct {
	sandbox.Sandbox // the rest is not called
	state           stage.Ordered[sandbox.State]
	onStart         func(context.Context) error

	mu    sync.Mutex
	calls []string
}

func (f *fakeSandbox) note(call string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.calls = append(f.calls, call)
}

func (f *fakeSandbox) noted() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.calls)
}

func (f *fakeSandbox) Start(ctx context.Context, _ sandbox.Request) (sandbox.Started, error) {
	f.note("start")
	if f.onStart != nil {
		if err := f.onStart(ctx); err != nil {
			return sandbox.Started{}, err
		}
	}
	f.state.Advance(sandbox.Running)
	return sandbox.Started{ContainerID: "container"}, nil
}

func (f *fakeSandbox) Wait(ctx context.Context) error {
	select {
	case <-f.state.Reached(sandbox.Exited):
	case <-ctx.Done():
	}
	return ctx.Err()
}

func (f *fakeSandbox) Kill(_ context.Context, signal string) error {
	f.note(signal)
	f.state.Advance(sandbox.Exited)
	return nil
}

func (f *fakeSandbox) Explain(_ context.Context, facts ending.Task) ending.Task {
	facts.Exit = &ending.Exit{Code: 3}
	return facts
}

func (f *fakeSandbox) Adopt(started sandbox.Started) { f.note("adopt " + started.ContainerID) }
func (f *fakeSandbox) Remove(context.Context) error  { f.note("remove"); return nil }
func (f *fakeSandbox) State() sandbox.State          { return f.state.Now() }
func (*fakeSandbox) Refresh(context.Context)         {}
func (*fakeSandbox) Defect() error                   { return nil }
func (*fakeSandbox) Close()                          {}

// machine is the node of a driver, and outlives it. Each new sandbox is the one in next.
type machine struct {
	task.Node // the rest is for runners
	dir       string
	next      *fakeSandbox
}

func (m *machine) NewSandbox(sandbox.Config) sandbox.Sandbox { return m.next }
func (*machine) StartSucceeded(*roster.Entry)                {}
func (*machine) UsesSlices() bool                            { return false }
func (*machine) Lacks(context.Context, string) bool          { return false }
func (*machine) SandboxFor(spec.Task) link.Sandbox           { return link.Docker }
func (*machine) ReleaseSlot(string)                          {}
func (*machine) CanBeFilled() bool                           { return true }

type anyMachine interface {
	task.Node
	Host
}

// process is a table on a real journal, which keeps two endings.
type process struct {
	*roster.Roster
	table    *Table
	events   chan Event
	shutDown func()
}

func (*process) JournalChanged() {}

func startProcess(t *testing.T, dir, bootID string, node anyMachine) *process {
	log := hclog.NewNullLogger()
	store, contents := journal.Open(dir, log)
	p := &process{Roster: roster.New(store, contents, roster.Retention{Age: time.Hour, Count: 2}), events: make(chan Event, 100)}
	ctx, cancel := context.WithCancel(context.Background())
	shared := &task.Shared{Node: node, Ctx: ctx, BootID: bootID, Sockets: task.Sockets(filepath.Join(dir, "runners")), Timeout: time.Minute, Log: log}
	p.table = NewTable(Config{Tasks: shared, Roster: p.Roster, Host: node, Occupants: Occupants(filepath.Join(dir, "occupants")), Events: p.events})
	p.shutDown = sync.OnceFunc(func() {
		cancel()
		p.table.Close()
		store.Close()
	})
	t.Cleanup(p.shutDown)
	store.Start(p)
	p.table.Restore()
	return p
}

// driver runs plain tasks.
type driver struct {
	*machine
	*process
}

func startDriver(t *testing.T, dir string) *driver {
	m := &machine{dir: dir, next: &fakeSandbox{}}
	return &driver{m, startProcess(t, dir, "", m)}
}

func withDriver(t *testing.T, test func(*testing.T, *driver)) {
	synctest.Test(t, func(t *testing.T) { test(t, startDriver(t, t.TempDir())) })
}

var request = spec.Task{ID: "alloc/main/1", AllocID: "alloc", Name: "main"}

func (d *driver) start(t *testing.T) (*Slot, Handle) {
	handle, err := d.table.Start(t.Context(), request)
	require.NoError(t, err)
	return d.table.Find(request.ID), handle
}

func TestEndings(t *testing.T) {
	for _, tc := range []struct {
		name    string
		end     func(*Slot, *fakeSandbox) error
		message string
		calls   []string
	}{
		{
			"an exit is judged", func(_ *Slot, box *fakeSandbox) error { box.state.Advance(sandbox.Exited); return nil },
			"failed 3", []string{"start", "remove"},
		},
		{
			"a stop sends its signal", func(s *Slot, _ *fakeSandbox) error { return s.Stop(context.Background(), time.Second, "SIGINT") },
			"stopped", []string{"start", "SIGINT", "remove"},
		},
		{
			"a verdict from elsewhere kills", func(s *Slot, _ *fakeSandbox) error { task.RetireAsOutdated(s.Task().Entry(), "old"); return nil },
			"outdated: old", []string{"start", "SIGKILL", "remove"},
		},
	} {
		t.Run(tc.name, func(t *testing.T) {
			withDriver(t, func(t *testing.T, d *driver) {
				s, _ := d.start(t)
				require.ErrorContains(t, s.Destroy(false), "still runs")
				require.NoError(t, tc.end(s, d.next))
				_, err := s.Wait(t.Context())
				require.NoError(t, err)
				require.Equal(t, tc.message, s.record().Verdict.String())
				require.NoError(t, s.Destroy(false))
				require.Equal(t, tc.calls, d.next.noted())
				require.Empty(t, d.table.All())
			})
		})
	}
}

func TestRepeatedStartJoinsTheFirst(t *testing.T) {
	withDriver(t, func(t *testing.T, d *driver) {
		pulled, results := make(chan error), make(chan error)
		d.next.onStart = func(context.Context) error { return <-pulled }
		for range 2 {
			go func() { _, err := d.table.Start(t.Context(), request); results <- err }()
			synctest.Wait()
		}
		require.False(t, d.table.Find(request.ID).UnknownToNomad(), "a slow start is no orphan")
		pulled <- nil
		require.NoError(t, errors.Join(<-results, <-results))
		require.Equal(t, []string{"start"}, d.next.noted())
	})
}

func TestFailedStartLeavesNoSlot(t *testing.T) {
	for stalled, calls := range map[bool][]string{false: {"start", "remove"}, true: {"start"}} {
		withDriver(t, func(t *testing.T, d *driver) {
			d.next.onStart = func(context.Context) error {
				return &sandbox.StartError{Err: errors.New("no image"), Retryable: stalled, Stalled: stalled}
			}
			_, err := d.table.Start(t.Context(), request)
			failure, _ := errors.AsType[*task.StartError](err)
			require.EqualError(t, failure, "no image")
			require.Equal(t, stalled, failure.Recoverable)
			require.Equal(t, calls, d.next.noted())
			require.Empty(t, d.table.All())
		})
	}
}

func TestStartThatNomadMissedIsAnOrphanUntilSuperseded(t *testing.T) {
	withDriver(t, func(t *testing.T, d *driver) {
		hungUp, cancel := context.WithCancel(t.Context())
		cancel()
		_, err := d.table.Start(hungUp, request)
		require.NoError(t, err)
		missed, box := d.table.Find(request.ID), d.next
		require.True(t, missed.UnknownToNomad())

		d.next = &fakeSandbox{}
		_, err = d.table.Start(t.Context(), spec.Task{ID: "alloc/main/2", AllocID: "alloc", Name: "main"})
		require.NoError(t, err)
		require.Equal(t, []string{"start", "SIGKILL", "remove"}, box.noted())
		require.EqualValues(t, "restarted", missed.record().Verdict.Reason)
		require.Nil(t, d.table.Find(request.ID))
	})
}

func TestNextDriverAdoptsOnlyWhatIsKnownToHaveStarted(t *testing.T) {
	for announced, beforeRecovery := range map[bool][]string{true: {"adopt container"}, false: nil} {
		withDriver(t, func(t *testing.T, first *driver) {
			s, handle := first.start(t)
			if announced {
				require.True(t, s.Task().Announce(t.Context()))
			}
			first.shutDown()
			require.Equal(t, []string{"start"}, first.next.noted(), "a shutdown leaves the sandbox alone")
			require.ErrorIs(t, s.Task().Wait(t.Context()), task.ErrShuttingDown)

			second := startDriver(t, first.dir)
			s = second.table.Find(request.ID)
			require.True(t, s.UnknownToNomad())
			require.Equal(t, beforeRecovery, second.next.noted())
			second.table.Recover(request, handle)
			require.False(t, s.UnknownToNomad())
			require.Equal(t, []string{"adopt container"}, second.next.noted())
			require.NotEqual(t, link.Ended, s.record().State)
		})
	}
}
