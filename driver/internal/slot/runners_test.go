package slot

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/driver/internal/config"
	"nereus/driver/internal/disk"
	"nereus/driver/internal/ending"
	"nereus/driver/internal/journal"
	"nereus/driver/internal/payload"
	"nereus/driver/internal/sandbox"
	"nereus/driver/internal/spec"
	"nereus/shared/link"
	"nereus/shared/verdict"
	"nereus/shared/wire"
)

// runnerNode is a machine for runners, with its present driver. It fails its test if a sandbox starts beside another of
// its slot.
type runnerNode struct {
	machine
	*process
	t       *testing.T
	bootID  string
	reports <-chan link.Report
	handle  Handle

	mu       sync.Mutex
	slotOf   map[string]string // by the id of each sandbox that exists
	requests []sandbox.Request
	released []string
	conditions
}

// conditions are what a test can change about the node.
type conditions struct {
	onStart, onRemove func(context.Context) error
	journalProblem    error
	oldCoordinator    bool
	kind              link.Sandbox
}

func (n *runnerNode) set(change func(*conditions)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	change(&n.conditions)
}

func (n *runnerNode) now() (c conditions) {
	n.set(func(present *conditions) { c = *present })
	return c
}

func (n *runnerNode) NewSandbox(c sandbox.Config) sandbox.Sandbox {
	return &runnerSandbox{node: n, config: c}
}
func (*runnerNode) Supervisor() (string, error)         { return "supervisor", nil }
func (*runnerNode) StartFailed(error)                   {}
func (n *runnerNode) JournalProblem() error             { return n.now().journalProblem }
func (n *runnerNode) CanBeFilled() bool                 { return !n.now().oldCoordinator }
func (n *runnerNode) SandboxFor(spec.Task) link.Sandbox { return n.now().kind }

func (n *runnerNode) Lacks(_ context.Context, id string) bool {
	return !slices.Contains(n.sandboxes(), id)
}

func (n *runnerNode) ReleaseSlot(id string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.released = append(n.released, id)
}

func (n *runnerNode) sandboxes() (ids []string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for id := range n.slotOf {
		ids = append(ids, id)
	}
	return ids
}

// runnerSandbox greets the driver as a supervisor does.
type runnerSandbox struct {
	fakeSandbox
	node   *runnerNode
	config sandbox.Config
}

func (r *runnerSandbox) Start(ctx context.Context, request sandbox.Request) (sandbox.Started, error) {
	n := r.node
	n.mu.Lock()
	for id, slot := range n.slotOf {
		assert.False(n.t, slot == r.config.Slot && id != r.config.ID, "%s starts beside %s", r.config.ID, id)
	}
	n.slotOf[r.config.ID], n.requests = r.config.Slot, append(n.requests, request)
	n.mu.Unlock()
	r.onStart = n.now().onStart
	if _, err := r.fakeSandbox.Start(ctx, request); err != nil {
		return sandbox.Started{}, err
	}
	greet(request.SocketDir)
	return sandbox.Started{ContainerID: "container", ImageID: "image 1"}, nil
}

func (*runnerSandbox) Quota() disk.Quota { return nil }

// greet may find that the runner has ended meanwhile.
func greet(dir string) {
	folder, err := os.Open(dir)
	if err != nil {
		return
	}
	defer folder.Close()
	if conn, err := net.Dial("unix", fmt.Sprintf("/proc/self/fd/%d/%s", folder.Fd(), payload.SocketName)); err == nil {
		_ = wire.NewConn(conn).Send(wire.Hello{Version: 1})
		conn.Close()
	}
}

func (r *runnerSandbox) Remove(ctx context.Context) error {
	if onRemove := r.node.now().onRemove; onRemove != nil {
		if err := onRemove(ctx); err != nil {
			return err
		}
	}
	r.node.mu.Lock()
	defer r.node.mu.Unlock()
	delete(r.node.slotOf, r.config.ID)
	return nil
}

var slotRequest = spec.Task{
	ID: "alloc/runner/1", AllocID: "alloc", JobID: "job", Name: "runner",
	Env:    map[string]string{link.RefillVariable: "true", "NOMAD_TOKEN": "hush-token"},
	Config: config.Task{Image: "python", Auth: &config.Auth{Password: "hush-password"}, PidsLimit: 300, Runner: &config.Runner{Environment: 7}},
}

func newRunnerNode(t *testing.T) *runnerNode {
	t.Parallel()
	n := &runnerNode{machine: machine{dir: t.TempDir()}, t: t, slotOf: map[string]string{}, conditions: conditions{kind: link.Direct}}
	n.startDriver()
	return n
}

// withOpenSlot returns a node with an open slot, whose first runner is idle.
func withOpenSlot(t *testing.T) *runnerNode {
	n := newRunnerNode(t)
	n.startSlot(slotRequest)
	n.expect("open", "1 starting", "1 idle")
	return n
}

func (n *runnerNode) startDriver() {
	n.process = startProcess(n.t, n.dir, n.bootID, n)
	n.reports = n.Subscribe(nil).Changes
}

func (n *runnerNode) startSlot(request spec.Task) {
	var err error
	n.handle, err = n.table.Start(n.t.Context(), request)
	require.NoError(n.t, err)
	go n.table.Find(request.ID).Wait(n.t.Context()) //nolint:errcheck // exit asks again
}

// recover is Nomad's part of a driver's start.
func (n *runnerNode) recover() {
	n.table.Recover(spec.Task{ID: slotRequest.ID, AllocID: slotRequest.AllocID, Name: slotRequest.Name}, n.handle)
	go n.slot().Wait(n.t.Context()) //nolint:errcheck // exit asks again
}

func (n *runnerNode) journalPath() string { return filepath.Join(n.dir, journal.FileName) }

func (n *runnerNode) journalBytes() []byte {
	content, err := os.ReadFile(n.journalPath())
	require.NoError(n.t, err)
	return content
}

func (n *runnerNode) slot() *Slot { return n.table.Find(slotRequest.ID) }

func (n *runnerNode) fill() link.Task {
	n.t.Helper()
	runner, err := n.slot().Fill()
	require.NoError(n.t, err)
	return runner
}

func (n *runnerNode) end(reason verdict.Reason) {
	n.slot().Task().Entry().End(ending.ByDriver(reason, time.Now(), ""))
}

func (n *runnerNode) claim() {
	_, granted, err := n.slot().Task().Entry().Apply(link.Claim{Lease: link.Lease{ClaimID: "claim"}}, time.Now())
	require.NoError(n.t, err)
	require.True(n.t, granted)
}

// vacate ends the present runner, and waits until its sandbox is gone.
func (n *runnerNode) vacate(reason verdict.Reason) {
	n.t.Helper()
	n.end(reason)
	n.expect(fmt.Sprint(n.slot().record().Ordinal, " ", reason))
	n.eventually(func() bool { return len(n.table.Tasks()) == 0 })
	require.Empty(n.t, n.sandboxes())
}

// refill ends the present runner, and waits until the next is idle.
func (n *runnerNode) refill() link.Task {
	n.t.Helper()
	n.vacate(verdict.Released)
	runner, ordinal := n.fill(), n.slot().record().Ordinal
	n.expect(fmt.Sprint(ordinal, " starting"), fmt.Sprint(ordinal, " idle"))
	return runner
}

func (n *runnerNode) eventually(holds func() bool) {
	n.t.Helper()
	require.Eventually(n.t, holds, time.Minute, time.Millisecond)
}

// expect takes the next reports. A runner's has its ordinal, and its state or reason.
func (n *runnerNode) expect(lines ...string) {
	n.t.Helper()
	for _, want := range lines {
		select {
		case report := <-n.reports:
			require.Equal(n.t, want, n.lineOf(report))
		case <-time.After(time.Minute):
			require.Fail(n.t, "no report", want)
		}
	}
}

func (n *runnerNode) lineOf(report link.Report) string {
	switch runner := report.Task; {
	case report.Slot != nil:
		return map[bool]string{true: "open", false: "closed"}[report.Slot.Open]
	case runner.Verdict != nil:
		return fmt.Sprint(n.Entry(runner.ID).Task().Ordinal, " ", runner.Verdict.Reason)
	default:
		return fmt.Sprint(n.Entry(runner.ID).Task().Ordinal, " ", runner.State)
	}
}

// exit waits for the slot's end, which must bring no further report. It also returns the last task event.
func (n *runnerNode) exit() (exit Exit, lastEvent string) {
	n.t.Helper()
	ctx, cancel := context.WithTimeout(n.t.Context(), time.Minute)
	defer cancel()
	exit, err := n.slot().Wait(ctx)
	require.NoError(n.t, err)
	require.Empty(n.t, n.reports)
	for len(n.events) > 0 {
		lastEvent = (<-n.events).Message
	}
	return exit, lastEvent
}

// hang stands for a start or removal that takes until the returned function is called.
func hang() (call func(context.Context) error, reached <-chan struct{}, finish func(error)) {
	begun, outcome := make(chan struct{}, 1), make(chan error)
	return func(ctx context.Context) error {
		begun <- struct{}{}
		select {
		case err := <-outcome:
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}, begun, func(err error) { outcome <- err }
}
