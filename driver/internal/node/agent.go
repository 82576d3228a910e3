package node

import (
	"sync"
	"time"
)

// After a restart, Nomad's agent recovers each task that it knows, but never says that it has finished. So the driver
// takes it as finished recoveryWait after the agent has connected. The agent runs no task before it has recovered all,
// so once it runs one, lateRecoveryWait is enough.
const (
	recoveryWait     = 90 * time.Second
	lateRecoveryWait = 15 * time.Second
)

// agentWatch tells when Nomad has named all the tasks that it knows.
type agentWatch struct {
	mu          sync.Mutex
	connections int
	recovered   time.Time // when its recovery counts as finished
}

// connected counts a connection until the returned function is called.
func (a *agentWatch) connected() (disconnected func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.connections++
	a.recovered = time.Now().Add(recoveryWait)
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.connections--
	}
}

// noteRunningTasks is called whenever the agent starts a task or waits for one.
func (a *agentWatch) noteRunningTasks() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if soon := time.Now().Add(lateRecoveryWait); soon.Before(a.recovered) {
		a.recovered = soon
	}
}

func (a *agentWatch) namedAllTasks() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.connections > 0 && time.Now().After(a.recovered)
}
