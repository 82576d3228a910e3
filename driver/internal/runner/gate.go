package runner

import (
	"slices"
	"sync"

	"nereus/driver/internal/journal"
	"nereus/shared/wire"
)

// gate makes the operations in a runner wait while it is frozen, and keeps an isolated step from freezing it under an
// execution. An operation on files that is already under way simply freezes with the supervisor.
type gate struct {
	mu sync.Mutex
	// opened is nil while the gate is open, and closed when it opens.
	opened chan struct{}
	// starting counts the requests under way that may start a program, which has no record until the supervisor has answered.
	starting int
	// steps are those whose files can be reached, by their id.
	steps map[string]*Runner
}

// lockOpenGate waits for the gate to be open, and unless that fails, returns with its lock held.
func (r *Runner) lockOpenGate() error {
	for {
		r.gate.mu.Lock()
		opened := r.gate.opened
		if opened == nil {
			return nil
		}
		r.gate.mu.Unlock()
		select {
		case <-opened:
		case <-r.ctx.Done():
			return r.whyNotServed()
		}
	}
}

// passGate waits until the supervisor can take a request. Call done once that is over.
func (r *Runner) passGate(request wire.Message) (done func(), err error) {
	if err := r.lockOpenGate(); err != nil {
		return nil, err
	}
	defer r.gate.mu.Unlock()
	if !mayStartProgram(request) {
		return func() {}, nil
	}
	r.gate.starting++
	return sync.OnceFunc(func() {
		r.gate.mu.Lock()
		defer r.gate.mu.Unlock()
		r.gate.starting--
	}), nil
}

func mayStartProgram(request wire.Message) bool {
	switch request := request.(type) {
	case wire.Attach:
		return !request.Peek
	case wire.Prepare:
		return request.Spec.Detached
	}
	return false
}

// checkNothingRuns needs the gate's lock.
func (r *Runner) checkNothingRuns() error {
	if r.gate.starting > 0 || r.hasRunningProgram() {
		return wire.Failf(wire.Conflict, "isolation: the runner has a running execution, which an isolated step would freeze")
	}
	return nil
}

func (r *Runner) hasRunningProgram() bool {
	return slices.ContainsFunc(r.Entry.Executions(), func(record *journal.Execution) bool { return record.Phase == wire.Running })
}

// closeGate waits for the gate to be open. Unless check then fails, it keeps all operations out until reopen is called.
func (r *Runner) closeGate(check func() error) (reopen func(), err error) {
	if err := r.lockOpenGate(); err != nil {
		return nil, err
	}
	defer r.gate.mu.Unlock()
	if err := check(); err != nil {
		return nil, err
	}
	r.gate.opened, r.gate.steps = make(chan struct{}), map[string]*Runner{}
	return func() {
		r.gate.mu.Lock()
		defer r.gate.mu.Unlock()
		close(r.gate.opened)
		r.gate.opened, r.gate.steps = nil, nil
	}, nil
}

// await returns once the gate has been open.
func (g *gate) await() {
	g.mu.Lock()
	opened := g.opened
	g.mu.Unlock()
	if opened != nil {
		<-opened
	}
}

func (g *gate) addStep(id string, server *Runner) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.steps[id] = server
}

func (g *gate) step(id string) *Runner {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.steps[id]
}
