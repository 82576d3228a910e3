package node

import (
	"nereus/driver/internal/roster"
	"nereus/driver/internal/runner"
	"nereus/shared/link"
	"nereus/shared/wire"
)

// Welcome is for task.Node.
func (n *node) Welcome() link.Welcome {
	if n.uplink == nil {
		return link.Welcome{}
	}
	return n.uplink.State().Welcome
}

// Linked is for uplink.Node. It lets each runner end the programs whose client was with another coordinator.
func (n *node) Linked() {
	for _, s := range n.slots.All() {
		if server := s.Task().Server(); server != nil {
			server.Relinked()
		}
	}
}

// Offerable is for uplink.Node. It refuses an idle runner whose network is not filtered, or that may have died.
func (n *node) Offerable(entry *roster.Entry) error {
	record := entry.Task()
	t := n.slots.Task(record.ID)
	if record.State != link.Idle || t == nil {
		return nil
	}
	if err := n.docker.NetworkProblem(); err != nil && record.Networked {
		return wire.Failf(wire.Unavailable, "%v", err)
	}
	if t.OutOfReach() {
		return wire.Failf(wire.Unavailable, "the supervisor of runner %s is out of reach", record.ID)
	}
	return nil
}

// Leased is for uplink.Node.
func (n *node) Leased(entry *roster.Entry) {
	if server := n.serverOf(entry); server != nil {
		server.Leased()
	}
}

// Relay is for uplink.Node. It serves an operation in a runner.
func (n *node) Relay(entry *roster.Entry, client *wire.Conn) error {
	return runner.Relay(entry, n.serverOf(entry), client)
}

func (n *node) serverOf(entry *roster.Entry) *runner.Runner {
	if t := n.slots.Task(entry.Task().ID); t != nil {
		return t.Server()
	}
	return nil
}
