// Package execution keeps a runner's executions: their state, their clients, and the input and output between them.
package execution

import (
	"slices"
	"sync"
	"time"

	"nereus/driver/supervisor/internal/account"
	"nereus/driver/supervisor/internal/files"
	"nereus/driver/supervisor/internal/process"
	"nereus/shared/signals"
	"nereus/shared/wire"
)

// Registry holds all executions that the supervisor remembers.
type Registry struct {
	launcher *process.Launcher
	accounts *account.Database
	files    *files.System
	imageEnv []string
	budget   budget
	// startMu lets programs start one at a time, which bounds the threads that this takes.
	startMu sync.Mutex

	// mu guards the fields below and all executions. It is never held during a call that blocks.
	mu       sync.Mutex
	byID     map[string]*execution
	order    []*execution // oldest first
	watchers []chan wire.Status
	scratch  []byte // for reading output
}

// NewRegistry returns an empty registry for a runner with a memory limit in bytes.
func NewRegistry(launcher *process.Launcher, accounts *account.Database, system *files.System, imageEnv []string, memoryLimit int64) *Registry {
	return &Registry{
		launcher: launcher, accounts: accounts, files: system, imageEnv: imageEnv, budget: budgetFor(memoryLimit),
		byID: map[string]*execution{}, scratch: make([]byte, wire.MaxData),
	}
}

// Prepare registers an execution, and starts a detached one.
func (r *Registry) Prepare(request wire.Prepare) (wire.Status, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	e, err := r.prepare(request)
	if err != nil {
		return wire.Status{}, err
	}
	return e.currentStatus(), nil
}

func (r *Registry) prepare(request wire.Prepare) (*execution, error) {
	if e := r.byID[request.ID]; e != nil {
		if e.status.Digest != request.Digest {
			return nil, wire.Failf(wire.Conflict, "execution %s was prepared with another request", request.ID)
		}
		return e, nil
	}
	if err := validate(request); err != nil {
		return nil, err
	}
	if err := r.admit(request.Spec); err != nil {
		return nil, err
	}
	e := newExecution(r, request)
	r.byID[request.ID], r.order = e, append(r.order, e)
	if request.Spec.Detached {
		e.start(request.OOMKills)
	} else {
		e.expiry = time.AfterFunc(wire.PreparedLifetime, e.expire)
	}
	return e, nil
}

func (r *Registry) admit(spec wire.Spec) error {
	if spec.Detached {
		return r.admitRunning()
	}
	if r.count(wire.Prepared) >= wire.MaxPrepared {
		return wire.Failf(wire.TooMany, "the runner has reached its limit of %d executions that wait for a client", wire.MaxPrepared)
	}
	size := sizeOf(spec)
	for _, e := range r.order {
		size += e.specSize
	}
	if size > r.budget.total {
		return wire.Failf(wire.TooMany, "the executions that wait for a client have reached the runner's limit of %d bytes", r.budget.total)
	}
	return nil
}

func (r *Registry) admitRunning() error {
	if r.count(wire.Running) >= wire.MaxRunning {
		return wire.Failf(wire.TooMany, "the runner has reached its limit of %d running executions", wire.MaxRunning)
	}
	return nil
}

// Control acts on an execution.
func (r *Registry) Control(request wire.Control) (wire.Status, error) {
	if request.Signal < 0 || request.Signal > signals.Max {
		return wire.Status{}, wire.Failf(wire.Invalid, "signal: %d is not between 1 and %d", request.Signal, signals.Max)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	e, err := r.find(request.ID)
	if err != nil {
		return wire.Status{}, err
	}
	if e.status.Phase == wire.Prepared {
		err = e.controlPrepared(request)
	} else {
		e.controlStarted(request)
	}
	return e.currentStatus(), err
}

func (r *Registry) find(id string) (*execution, error) {
	if e := r.byID[id]; e != nil {
		return e, nil
	}
	return nil, wire.Failf(wire.NotFound, "the runner has no execution %.100q", id)
}

func (r *Registry) count(phase wire.Phase) (n int) {
	for _, e := range r.order {
		if e.status.Phase == phase {
			n++
		}
	}
	return n
}

func (r *Registry) forget(e *execution) {
	delete(r.byID, e.status.ID)
	r.order = slices.DeleteFunc(r.order, func(other *execution) bool { return other == e })
}
