package api

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// Nothing listens while a shutdown ends what is under way, so these add to the time in which a restart refuses requests.
const (
	// cleanupTime is how long the executions that it ends get to kill their programs and tell their clients.
	cleanupTime = 3 * time.Second
	// farewellTime is how long it waits when only clients hold it up, such as one that never answers a WebSocket's close.
	farewellTime = 300 * time.Millisecond
)

// Activity is what is under way, by what ending it would cost.
type Activity struct {
	// Requests would fail, and attached Programs be cancelled. The Followers of detached programs can attach again.
	// Streams of events never end by themselves, and do not count.
	Requests, Programs, Followers int
	// Longest is the age of the oldest request or program.
	Longest time.Duration
	// LastEnd is when the latest of any of them ended.
	LastEnd time.Time
}

// Activity is for deciding when to End.
func (s *Server) Activity() Activity { return s.lifetime.activity() }

// BeginShutdown makes /ready and /health fail. Everything else is served until End.
func (s *Server) BeginShutdown() {
	s.lifetime.stopReady()
	s.lifetime.stopStaying()
}

// HandOver says that a successor takes the new connections.
func (s *Server) HandOver() {
	s.lifetime.handedOver.Store(true)
	s.lifetime.stopStaying()
}

// End ends what is under way, and waits briefly until its clients have been told. Call it before the http.Server's
// Shutdown, which does not know of WebSockets.
func (s *Server) End() { s.lifetime.end() }

// workKind names the count of Activity that a request belongs to.
type workKind int

const (
	plainRequest workKind = iota
	attachedProgram
	follower
)

// work is one request under way.
type work struct {
	kind  workKind
	began time.Time
}

// lifetime keeps track of the requests under way, and takes them through the stages of a shutdown or a handover.
type lifetime struct {
	// ready ends when a shutdown begins, and staying also at a handover.
	ready, staying         context.Context
	stopReady, stopStaying context.CancelFunc
	// working ends, and the two above with it, when what is under way is given up. cleanup ends last.
	working, cleanup         context.Context
	stopWorking, stopCleanup context.CancelFunc

	handedOver atomic.Bool
	// needingNodes counts the requests that have work left on a node when they are given up.
	needingNodes atomic.Int64

	mu       sync.Mutex
	underWay map[*exchange]work // guarded by mu
	lastEnd  time.Time          // guarded by mu
}

func newLifetime() *lifetime {
	l := &lifetime{underWay: map[*exchange]work{}}
	l.cleanup, l.stopCleanup = context.WithCancel(context.Background())
	l.working, l.stopWorking = context.WithCancel(l.cleanup)
	l.ready, l.stopReady = context.WithCancel(l.working)
	l.staying, l.stopStaying = context.WithCancel(l.working)
	return l
}

func (l *lifetime) enter(w *exchange) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.underWay[w] = work{plainRequest, time.Now()}
}

// countAs is for a request that has turned into a stream.
func (l *lifetime) countAs(w *exchange, kind workKind) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.underWay[w] = work{kind, l.underWay[w].began}
}

func (l *lifetime) leave(w *exchange) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.underWay, w)
	l.lastEnd = time.Now()
}

// needNode has end wait longer, until done is called.
func (l *lifetime) needNode() (done func()) {
	l.needingNodes.Add(1)
	return func() { l.needingNodes.Add(-1) }
}

func (l *lifetime) activity() Activity {
	l.mu.Lock()
	defer l.mu.Unlock()
	a, now := Activity{LastEnd: l.lastEnd}, time.Now()
	for _, w := range l.underWay {
		switch w.kind {
		case plainRequest:
			a.Requests++
		case attachedProgram:
			a.Programs++
		case follower:
			a.Followers++
			continue
		}
		a.Longest = max(a.Longest, now.Sub(w.began))
	}
	return a
}

func (l *lifetime) end() {
	defer l.stopCleanup()
	l.stopWorking()
	began := time.Now()
	for progress := began; time.Since(began) < cleanupTime; time.Sleep(farewellTime / 30) {
		a := l.activity()
		if l.needingNodes.Load() > 0 || a.LastEnd.After(progress) {
			progress = time.Now()
		}
		if a.Requests+a.Programs+a.Followers == 0 || time.Since(progress) >= farewellTime {
			return
		}
	}
}

// blameShutdown names the shutdown as the cause of an error, if it has ended the work under way.
func (l *lifetime) blameShutdown(err error) error {
	if l.working.Err() != nil {
		return errShuttingDown
	}
	return err
}

// until returns a context that also ends with stage.
func until(ctx, stage context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(stage, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}
