// Package task runs the tasks of one node, from start to removal and across restarts of the driver.
package task

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"nereus/driver/internal/config"
	"nereus/driver/internal/spec"
	"nereus/shared/link"
)

// ErrUnknown is a task that was never started or recovered, or was destroyed.
var ErrUnknown = errors.New("unknown task")

// eventBacklog bounds the events that wait for Nomad. Further ones are dropped.
const eventBacklog = 1024

// Event is a line for `nomad alloc status`.
type Event struct {
	TaskID, AllocID, TaskName string
	Time                      time.Time
	Message                   string
	Annotations               map[string]string
}

// Status describes a task to Nomad.
type Status struct {
	Name        string
	ContainerID string
	Runner      bool
	Started     time.Time
	// Ended and Exit are set once it has ended.
	Ended time.Time
	Exit  *Exit
}

// Manager is what the plugin layer calls. Ids are Nomad's.
//
// It touches nothing until its first call, because Nomad also starts copies of the plugin that it only asks for their
// schema, while an earlier driver may still run.
type Manager struct {
	config config.Plugin
	log    hclog.Logger
	events chan Event

	mu     sync.Mutex
	node   *node
	closed bool
}

// New returns a manager. Close it.
func New(cfg config.Plugin, log hclog.Logger) *Manager {
	return &Manager{config: cfg, log: log, events: make(chan Event, eventBacklog)}
}

// open returns the node, which it opens if no call has yet succeeded in that.
func (m *Manager) open() (_ *node, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return nil, errShuttingDown
	}
	if m.node == nil {
		m.node, err = openNode(m.config, m.events, m.log)
	}
	return m.node, err
}

func (m *Manager) find(id string) (*task, error) {
	n, err := m.open()
	if err != nil {
		return nil, err
	}
	if t := n.tasks.byNomadID(id); t != nil {
		return t, nil
	}
	return nil, fmt.Errorf("%w %s", ErrUnknown, id)
}

// Close writes the journal and lets go of the data folder. Tasks run on.
func (m *Manager) Close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.node != nil && !m.closed {
		m.node.close()
	}
	m.closed = true
}

// DriverID returns the id that the node's containers are labelled with.
func (m *Manager) DriverID() (string, error) {
	n, err := m.open()
	if err != nil {
		return "", err
	}
	return n.id, nil
}

// Events returns the task events. All callers share one channel, which is never closed.
func (m *Manager) Events() <-chan Event { return m.events }

// Start starts a task. Repeated with the same id, it returns the same task. The error is a *StartError.
func (m *Manager) Start(ctx context.Context, request spec.Task) (Handle, error) {
	n, err := m.open()
	if err != nil {
		return Handle{}, &StartError{err, true}
	}
	return n.start(ctx, request)
}

// Recover takes up a task after a restart. Whatever became of the task, Wait then tells it.
func (m *Manager) Recover(_ context.Context, request spec.Task, handle Handle) error {
	n, err := m.open()
	if err != nil {
		return err
	}
	return n.recover(request, handle)
}

// Wait returns once a task has ended.
func (m *Manager) Wait(ctx context.Context, id string) (Exit, error) {
	t, err := m.find(id)
	if err != nil {
		return Exit{}, err
	}
	return t.wait(ctx)
}

// Stop ends a task: a plain one gets the signal and that much time, and a runner neither. An unknown task is no error.
func (m *Manager) Stop(ctx context.Context, id string, timeout time.Duration, signal string) error {
	t, err := m.find(id)
	if err != nil {
		return unlessUnknown(err)
	}
	return t.stop(ctx, timeout, signal)
}

// Destroy removes a task's container, and with force also one that runs. An unknown task is no error.
func (m *Manager) Destroy(_ context.Context, id string, force bool) error {
	t, err := m.find(id)
	if err != nil {
		return unlessUnknown(err)
	}
	if !force && t.entry.Task().State != link.Ended {
		return fmt.Errorf("task %s still runs", id)
	}
	t.destroy("Nomad destroyed the task")
	return nil
}

func unlessUnknown(err error) error {
	if errors.Is(err, ErrUnknown) {
		return nil
	}
	return err
}

// Signal sends a signal, such as "SIGHUP", to a task's first process.
func (m *Manager) Signal(ctx context.Context, id, signal string) error {
	t, err := m.find(id)
	if err != nil {
		return err
	}
	return t.signal(ctx, signal)
}

// Inspect describes a task.
func (m *Manager) Inspect(id string) (Status, error) {
	t, err := m.find(id)
	if err != nil {
		return Status{}, err
	}
	record := t.entry.Task()
	status := Status{Name: record.Name, ContainerID: record.ContainerID, Runner: record.Runner, Started: record.Started}
	if v := record.Verdict; v != nil {
		status.Ended, status.Exit = v.Time, new(exitOf(record))
	}
	return status, nil
}

// Supervisor returns the host path of the supervisor's file.
func (m *Manager) Supervisor() (string, error) {
	n, err := m.open()
	if err != nil {
		return "", err
	}
	return n.installedSupervisor()
}
