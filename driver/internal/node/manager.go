package node

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"nereus/driver/internal/config"
	"nereus/driver/internal/slot"
	"nereus/driver/internal/spec"
	"nereus/driver/internal/task"
)

// errUnknown is a slot that was never started or recovered, or was destroyed.
var errUnknown = errors.New("unknown task")

// eventBacklog bounds the events that wait for Nomad. Further ones are dropped.
const eventBacklog = 1024

// Manager is what the plugin layer calls. Ids are Nomad's.
//
// It touches nothing until its first call, because Nomad also starts copies of the plugin that it only asks for their
// schema, while an earlier driver may still run.
type Manager struct {
	config config.Plugin
	log    hclog.Logger
	events chan slot.Event

	mu     sync.Mutex
	node   *node
	closed bool
}

// NewManager returns a manager. Close it.
func NewManager(cfg config.Plugin, log hclog.Logger) *Manager {
	return &Manager{config: cfg, log: log, events: make(chan slot.Event, eventBacklog)}
}

// open returns the node, which it opens if no call has yet succeeded in that.
func (m *Manager) open() (_ *node, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return nil, task.ErrShuttingDown
	}
	if m.node == nil {
		m.node, err = open(m.config, m.events, m.log)
	}
	return m.node, err
}

// Close writes the journal and unlocks the data folder. Tasks run on.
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

// Supervisor returns the host path of the supervisor's file.
func (m *Manager) Supervisor() (string, error) {
	n, err := m.open()
	if err != nil {
		return "", err
	}
	return n.Supervisor()
}

// Events returns the task events. All callers share one channel, which is never closed.
func (m *Manager) Events() <-chan slot.Event { return m.events }

// Start starts a slot; see slot.Table.Start.
func (m *Manager) Start(ctx context.Context, request spec.Task) (slot.Handle, error) {
	n, err := m.open()
	if err != nil {
		return slot.Handle{}, &task.StartError{Err: err, Recoverable: true}
	}
	n.agent.noteRunningTasks()
	return n.slots.Start(ctx, request)
}

// Recover takes up a slot after a restart; see slot.Table.Recover.
func (m *Manager) Recover(request spec.Task, handle slot.Handle) error {
	n, err := m.open()
	if err == nil {
		n.slots.Recover(request, handle)
	}
	return err
}

// Wait returns once a slot has ended.
func (m *Manager) Wait(ctx context.Context, id string) (slot.Exit, error) {
	n, s, err := m.find(id)
	if err != nil {
		return slot.Exit{}, err
	}
	n.agent.noteRunningTasks()
	return s.Wait(ctx)
}

// Stop ends a slot; see slot.Slot.Stop. An unknown one is no error.
func (m *Manager) Stop(ctx context.Context, id string, timeout time.Duration, signal string) error {
	s, err := m.Slot(id)
	if err != nil {
		return unlessUnknown(err)
	}
	return s.Stop(ctx, timeout, signal)
}

// Destroy removes a slot; see slot.Slot.Destroy. An unknown one is no error.
func (m *Manager) Destroy(id string, force bool) error {
	s, err := m.Slot(id)
	if err != nil {
		return unlessUnknown(err)
	}
	return s.Destroy(force)
}

func unlessUnknown(err error) error {
	if errors.Is(err, errUnknown) {
		return nil
	}
	return err
}

// Slot returns a slot that was started or recovered.
func (m *Manager) Slot(id string) (*slot.Slot, error) {
	_, s, err := m.find(id)
	return s, err
}

func (m *Manager) find(id string) (*node, *slot.Slot, error) {
	n, err := m.open()
	if err != nil {
		return nil, nil, err
	}
	if s := n.slots.Find(id); s != nil {
		return n, s, nil
	}
	return nil, nil, fmt.Errorf("%w %s", errUnknown, id)
}
