package node

import (
	"context"
	"fmt"
	"time"

	"nereus/shared/link"
	"nereus/shared/retry"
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

	// Sandbox and OCIRuntime are as in link.Node. SandboxCause is why runners get Docker against the operator's wish.
	Sandbox                  link.Sandbox
	OCIRuntime, SandboxCause string
	// RuntimeProblem is as in link.Node. Plain tasks still run, so the driver stays healthy.
	RuntimeProblem string

	// Link is "none", "down", or "up" while any coordinator is linked. LinkProblem names the addresses that lead to none.
	Link, LinkProblem string
	// Unlinked is the value of link.UnlinkedAttribute.
	Unlinked bool
}

// Health sends the present state at once and then each change, and closes the channel when ctx ends. Until then, the
// agent counts as connected.
func (m *Manager) Health(ctx context.Context) <-chan Health {
	changes := make(chan Health)
	go func() {
		defer close(changes)
		var last Health
		sendAndWait := func(health Health) error {
			if health != last {
				select {
				case changes <- health:
				case <-ctx.Done():
				}
			}
			last = health
			return retry.Wait(ctx, healthInterval)
		}
		n, err := m.open()
		for ; err != nil; n, err = m.open() {
			if sendAndWait(Health{Problem: err.Error(), Link: "none", Unlinked: true}) != nil {
				return
			}
		}
		defer n.agent.connected()()
		n.awaitFirstSweep()
		for sendAndWait(n.health()) == nil {
			n.report() // the breaker's rest ends by time alone, so nothing else would report that
		}
	}()
	return changes
}

func (n *node) health() Health {
	host := n.describe()
	health := Health{DriverID: n.id, Docker: host.Docker, Cgroups: host.Cgroups, Link: "none", Unlinked: true}
	health.Sandbox, health.OCIRuntime, health.RuntimeProblem = host.Sandbox, host.OCIRuntime, host.RuntimeProblem
	health.Problem, _ = n.problems()
	if damage := n.journal.Damage(); damage != nil {
		health.Notice = fmt.Sprintf("started with an empty journal: %v", damage)
	}
	if host.Sandbox == link.Docker && !host.SandboxChosen {
		health.SandboxCause = host.SandboxCause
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
