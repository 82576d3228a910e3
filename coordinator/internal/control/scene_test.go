package control_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"runtime"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/internal/control"
	"nereus/coordinator/internal/election"
	"nereus/coordinator/internal/fleet"
	"nereus/coordinator/internal/nomad"
	"nereus/e2e/simulated"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

const (
	linkSecret   = "the link secret"
	claimWait    = 10 * time.Second
	grace        = time.Minute
	listInterval = 30 * time.Second
	shrinkAfter  = time.Minute
	retention    = 10 * time.Minute
	// moment is enough for a link to come up, a failed call to be repeated, or a runner to be replaced.
	moment = 3 * time.Second
)

var python = fleet.Environment{ID: 1, Image: "python", PoolSize: 2, CPUMHz: 20, MemoryMB: 256}

// scene is a real coordinator in a simulated cluster. Connections are in memory and time is fake, so that a test can let
// an hour pass, and then know that all has happened that was going to.
type scene struct {
	*control.Coordinator
	t     *testing.T
	world *simulated.World
	nomad *nomadFront
	links *address
	// secret is the next coordinator's. Drivers always have linkSecret.
	secret string
	// predecessor, onEvent and onClaim are the next coordinator's too.
	predecessor string
	onEvent     func(control.Event)
	onClaim     func(fleet.Claim, time.Duration, error)
	// stop ends the coordinator, and unlink keeps the drivers from it.
	stop, unlink func()
	// refused gets the error of a coordinator that may not run beside another.
	refused chan error
}

// play runs a test against a coordinator to which the given number of nodes have linked. Such tests are never parallel.
func play(t *testing.T, nodes int, test func(t *testing.T, s *scene)) {
	// Yamux keeps timers in a sync.Pool, and a timer must not leave its bubble. Two collections empty the pool.
	defer func() { runtime.GC(); runtime.GC() }()
	synctest.Test(t, func(t *testing.T) {
		s := newScene(t, simulated.New(nodes))
		s.start()
		s.link()
		s.pass(moment)
		test(t, s)
	})
}

// newScene returns the place of one coordinator, with its own way to Nomad and its own address for links.
func newScene(t *testing.T, world *simulated.World) *scene {
	s := &scene{t: t, world: world, nomad: serveNomad(t, world), links: new(address), secret: linkSecret, refused: make(chan error, 1)}
	t.Cleanup(func() {
		s.stop()
		s.unlink()
		assert.Empty(t, s.refused)
	})
	return s
}

// link has every driver dial the coordinator, until unlink.
func (s *scene) link() {
	ctx, cancel := context.WithCancel(s.t.Context())
	var drivers sync.WaitGroup
	drivers.Go(func() { s.world.LinkThrough(ctx, s.links.dial, linkSecret) })
	s.unlink = func() { cancel(); drivers.Wait() }
}

// start starts a coordinator, and returns before it has heard from anyone.
func (s *scene) start() {
	// With a socket's address, the client takes the given transport.
	config := &api.Config{Address: "unix:///nomad", HttpClient: s.nomad.client}
	client, err := nomad.New(config, nomad.Options{MemoryReservationMB: 32, DiskLimitMB: 1024, NodeGrace: grace})
	require.NoError(s.t, err)
	coordinator := control.New(control.Options{
		Nomad: client, LinkSecret: s.secret, Log: hclog.New(&hclog.LoggerOptions{Output: s.t.Output()}), PullOnPut: true,
		ClaimWait: claimWait, NodeGrace: grace, ListInterval: listInterval, Retention: retention,
		PlacementTimeout: time.Minute, ShrinkAfter: shrinkAfter, Predecessor: s.predecessor, OnEvent: s.onEvent, OnClaim: s.onClaim,
	})
	ctx, cancel := context.WithCancel(s.t.Context())
	var running sync.WaitGroup
	listener := s.links.listen()
	running.Go(func() {
		if err := coordinator.Run(ctx, listener); errors.Is(err, election.ErrNotAlone) {
			s.refused <- err
		} else {
			assert.NoError(s.t, err)
		}
	})
	s.Coordinator, s.stop = coordinator, func() { cancel(); running.Wait() }
}

func (s *scene) restart() {
	s.stop()
	s.start()
}

// pass lets fake time pass, and returns once all that was due has been done.
func (s *scene) pass(length time.Duration) {
	<-time.After(length)
	synctest.Wait()
}

// request returns a context such as the API gives to a request.
func (s *scene) request() context.Context {
	ctx, cancel := context.WithTimeout(s.t.Context(), 15*time.Second)
	s.t.Cleanup(cancel)
	return ctx
}

func (s *scene) tryPut(env fleet.Environment) (created bool, err error) {
	return s.ChangeEnvironment(s.request(), env.ID, func(*fleet.Environment) (fleet.Environment, error) { return env, nil })
}

// put stores an environment, and lets its pool fill.
func (s *scene) put(env fleet.Environment) {
	s.t.Helper()
	_, err := s.tryPut(env)
	require.NoError(s.t, err)
	s.pass(moment)
}

func (s *scene) tryClaim(ctx context.Context, request fleet.Claim) (runner link.Task, err error) {
	err = s.Claim(ctx, request, func(granted link.Task) error { runner = granted; return nil })
	return runner, err
}

// claim takes a runner of python, and lets the pool replace it.
func (s *scene) claim() link.Task {
	s.t.Helper()
	runner, err := s.tryClaim(s.t.Context(), fleet.Claim{Environment: python.ID})
	require.NoError(s.t, err)
	s.pass(moment)
	return runner
}

type counts struct{ idle, used, starting int }

// counts returns those of python's pool.
func (s *scene) counts() counts {
	s.t.Helper()
	pool, err := s.Environment(s.request(), python.ID, false)
	require.NoError(s.t, err)
	return counts{pool.Idle, pool.Used, pool.Starting}
}

// idleRunners returns their ids, in order.
func (s *scene) idleRunners() (ids []string) {
	s.t.Helper()
	runners, err := s.ListRunners(s.request(), func(r fleet.Entry) bool { return r.State == link.Idle })
	require.NoError(s.t, err)
	for _, runner := range runners {
		ids = append(ids, runner.ID)
	}
	slices.Sort(ids)
	return ids
}

func (s *scene) nodeOf(task link.Task) *simulated.Node {
	return s.world.Nodes[slices.IndexFunc(s.world.Nodes, func(n *simulated.Node) bool { return n.Name == task.NodeName })]
}

// reasonOf returns the reason for which users are told that a runner ended, or nothing while it lives.
func (s *scene) reasonOf(id string) verdict.Reason {
	s.t.Helper()
	record, err := s.Runner(s.request(), id)
	require.NoError(s.t, err)
	if record.Verdict == nil {
		return ""
	}
	return record.Verdict.Reason
}

// announced returns the verdicts in the feed about one task and its executions, oldest first.
func (s *scene) announced(taskID string) (verdicts []string) {
	s.t.Helper()
	for _, event := range s.eventsAfter("0") {
		if event.Task.ID == taskID {
			verdicts = append(verdicts, event.Verdict().String())
		}
	}
	return verdicts
}

func requireGone(t *testing.T, err error, reason verdict.Reason) {
	t.Helper()
	var gone *control.GoneError
	require.ErrorAs(t, err, &gone)
	require.NotNil(t, gone.Verdict)
	require.Equal(t, reason, gone.Verdict.Reason)
	require.ErrorContains(t, err, string(reason))
}

// nomadFront stands before the simulated Nomad, counts requests, and fails those of chosen routes.
type nomadFront struct {
	world  http.Handler
	client *http.Client

	mu       sync.Mutex
	failing  *http.ServeMux
	requests map[string]int // by method and path
}

// The ways in which a route can fail.
var (
	unknown500 = refusal(http.StatusInternalServerError, "rpc error: i/o deadline reached")
	noLeader   = refusal(http.StatusInternalServerError, "No cluster leader")
	denied     = refusal(http.StatusForbidden, "Permission denied")
	proxy404   = refusal(http.StatusNotFound, "404 page not found")
)

func refusal(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { http.Error(w, body, status) }
}

func serveNomad(t *testing.T, world http.Handler) *nomadFront {
	var at address
	transport := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return at.dial() }}
	front := &nomadFront{world: world, client: &http.Client{Transport: transport}, requests: map[string]int{}}
	front.mend()
	server, listener := &http.Server{Handler: front}, at.listen()
	go func() { _ = server.Serve(listener) }() // it says that it was closed
	t.Cleanup(func() { _ = server.Close() })
	return front
}

func (f *nomadFront) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	f.mu.Lock()
	f.requests[r.Method+" "+r.URL.Path]++
	handler, pattern := f.failing.Handler(r)
	f.mu.Unlock()
	if pattern == "" {
		handler = f.world
	}
	handler.ServeHTTP(w, r)
}

// fail answers the routes, which are patterns of http.ServeMux, with the handler until mend.
func (f *nomadFront) fail(with http.HandlerFunc, routes ...string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, route := range routes {
		f.failing.Handle(route, with)
	}
}

func (f *nomadFront) mend() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.failing = http.NewServeMux()
}

func (f *nomadFront) count(request string) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.requests[request]
}

// takeNomadDown fails every call, and breaks the event stream.
func (s *scene) takeNomadDown() {
	s.nomad.fail(noLeader, "/")
	s.world.CutEventStreams()
}

// address is a place in memory at which one listener after another accepts connections.
type address struct {
	mu      sync.Mutex
	present *listener
}

type listener struct {
	name  string
	conns chan net.Conn
	open  context.Context
	close context.CancelFunc
}

func (a *address) listen() net.Listener {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.present = &listener{name: fmt.Sprintf("%p", a), conns: make(chan net.Conn)}
	a.present.open, a.present.close = context.WithCancel(context.Background())
	return a.present
}

func (a *address) dial() (net.Conn, error) {
	a.mu.Lock()
	l := a.present
	a.mu.Unlock()
	ours, theirs := net.Pipe()
	select {
	case l.conns <- theirs:
		return ours, nil
	case <-l.open.Done():
		return nil, net.ErrClosed
	}
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.open.Done():
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error   { l.close(); return nil }
func (l *listener) Addr() net.Addr { return &net.UnixAddr{Name: l.name} }
