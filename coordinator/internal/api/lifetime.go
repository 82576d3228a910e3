package api

import (
	"context"
	"sync"
	"time"
)

// cleanupTime is how long the executions that a shutdown ends get to tell their clients and kill their programs.
const cleanupTime = 3 * time.Second

// lifetime counts the requests under way, and takes them through the stages of a shutdown.
type lifetime struct {
	// The stages end in this order: accepting when the shutdown begins, working when it stops waiting for executions, and
	// cleanup when it is over.
	accepting, working, cleanup             context.Context
	stopAccepting, stopWorking, stopCleanup context.CancelFunc

	mu     sync.Mutex
	active int           // guarded by mu
	idle   chan struct{} // signalled when active falls to 0
}

func newLifetime() *lifetime {
	l := &lifetime{idle: make(chan struct{}, 1)}
	l.cleanup, l.stopCleanup = context.WithCancel(context.Background())
	l.working, l.stopWorking = context.WithCancel(l.cleanup)
	l.accepting, l.stopAccepting = context.WithCancel(l.working)
	return l
}

func (l *lifetime) enter() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.active++
}

func (l *lifetime) leave() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.active--; l.active == 0 {
		wake(l.idle)
	}
}

func (l *lifetime) end(ctx context.Context) error {
	defer l.stopCleanup()
	l.stopAccepting()
	err := l.awaitIdle(ctx)
	l.stopWorking()
	last, cancel := context.WithTimeout(l.cleanup, cleanupTime)
	defer cancel()
	_ = l.awaitIdle(last)
	return err
}

func (l *lifetime) awaitIdle(ctx context.Context) error {
	for {
		l.mu.Lock()
		active := l.active
		l.mu.Unlock()
		if active == 0 {
			return nil
		}
		select {
		case <-l.idle:
		case <-ctx.Done():
			return ctx.Err()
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
