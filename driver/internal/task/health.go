package task

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"nereus/driver/internal/engine"
	"nereus/shared/link"
)

const (
	healthInterval = time.Second
	// unlinkedAfter is link.UnlinkedAttribute's delay.
	unlinkedAfter = 20 * time.Second
)

// Health is the driver's state, for the fingerprint.
type Health struct {
	// Problem is why the driver should be given no tasks. It is empty for a healthy one.
	Problem string
	// Notice is what an operator should know of a driver that works.
	Notice string

	DriverID string // empty if the data folder could not be opened
	Docker   string // the engine's version; empty if it has never answered
	Cgroups  string

	// Link is "none", "up" or "down", and LinkProblem why it is down.
	Link, LinkProblem string
	// Unlinked is the value of link.UnlinkedAttribute.
	Unlinked bool
}

// Health sends the present state at once and then each change, and closes the channel when ctx ends. While it is called,
// the agent counts as connected.
func (m *Manager) Health(ctx context.Context) <-chan Health {
	changes := make(chan Health)
	go func() {
		defer close(changes)
		var last Health
		send := func(health Health) bool {
			if health != last {
				select {
				case changes <- health:
				case <-ctx.Done():
				}
			}
			last = health
			select {
			case <-time.After(healthInterval):
			case <-ctx.Done():
			}
			return ctx.Err() == nil
		}
		n, err := m.open()
		for ; err != nil; n, err = m.open() {
			if !send(Health{Problem: err.Error(), Link: "none", Unlinked: true}) {
				return
			}
		}
		defer n.agent.connected()()
		n.awaitFirstLook()
		for send(n.health()) {
			n.reportNode() // a pause after failed starts ends by time alone
		}
	}()
	return changes
}

// condition is what the node has found wrong with itself.
type condition struct {
	mu      sync.Mutex
	looked  bool
	engine  error
	breaker breaker

	// reporting keeps an older report from overtaking a newer one.
	reporting sync.Mutex
}

func (n *node) changeCondition(change func(*condition)) {
	n.condition.mu.Lock()
	change(&n.condition)
	n.condition.mu.Unlock()
	n.reportNode()
}

func (n *node) lookedOnce() {
	n.changeCondition(func(c *condition) {
		if !c.looked {
			c.looked = true
			close(n.firstLook)
		}
	})
}

func (n *node) setEngineProblem(err error) {
	if n.ctx.Err() != nil {
		return
	}
	n.changeCondition(func(c *condition) {
		if err != nil && c.engine == nil {
			n.log.Warn("Docker does not answer", "error", err)
		} else if err == nil && c.engine != nil {
			n.log.Info("Docker answers again")
			c.breaker = breaker{} // what failed meanwhile has an explanation
		}
		c.engine = err
	})
}

func (n *node) startSucceeded() { n.changeCondition(func(c *condition) { c.breaker = breaker{} }) }

func (n *node) startFailed(err error) {
	n.changeCondition(func(c *condition) { c.breaker = c.breaker.failed(err, time.Now()) })
}

// problems returns why the node cannot start tasks, and why it refuses claims.
func (n *node) problems() (starts, claims string) {
	if err := n.journal.Problem(); err != nil {
		claims = fmt.Sprintf("the journal cannot be written: %v", err)
	}
	n.condition.mu.Lock()
	defer n.condition.mu.Unlock()
	err := cmp.Or(n.condition.engine, n.condition.breaker.problem(time.Now()))
	if err == nil && n.engineInfo.Load() == nil {
		err = errors.New("Docker has not answered yet") //nolint:staticcheck // a name
	}
	if err != nil {
		return err.Error(), claims
	}
	return claims, claims
}

func (n *node) health() Health {
	health := Health{DriverID: n.id, Docker: n.info().Version, Cgroups: n.cgroups, Link: "none", Unlinked: true}
	health.Problem, _ = n.problems()
	if damage := n.journal.Damage(); damage != nil {
		health.Notice = fmt.Sprintf("started with an empty journal: %v", damage)
	}
	if n.uplink != nil {
		state := n.uplink.State()
		health.Link, health.LinkProblem = "down", state.Problem
		if state.Up {
			health.Link = "up"
		}
		health.Unlinked = !state.Up && time.Since(state.Since) > unlinkedAfter
	}
	return health
}

func (n *node) reportNode() {
	n.condition.reporting.Lock()
	defer n.condition.reporting.Unlock()
	report := link.Node{Docker: n.info().Version, Cgroups: n.cgroups}
	runtime := n.info().Runtime("")
	report.Runtime, report.GVisor = runtime.Name, runtime.GVisor
	if runtime.LacksHostSockets {
		report.RuntimeProblem = fmt.Sprintf("Docker's default runtime %q is gVisor without the flag %s, so no runner can start under it",
			runtime.Name, engine.HostSocketFlag)
	}
	report.Hostname, _ = os.Hostname() // only for display
	report.Problem, report.ClaimProblem = n.problems()
	n.roster.SetNode(report)
}
