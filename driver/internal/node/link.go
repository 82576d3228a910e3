package node

import (
	"cmp"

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

// Linked is for uplink.Node. It lets each runner end the programs whose client was with another coordinator, and
// closes the vacant slots that this one cannot fill.
func (n *node) Linked() {
	for _, s := range n.slots.All() {
		s.CloseIfDue()
		if server := s.Task().Server(); server != nil {
			server.Relinked()
		}
	}
}

// CanBeFilled is for slot.Host. Until the first link, the coordinator is taken to know vacant slots.
func (n *node) CanBeFilled() bool {
	return n.uplink != nil && cmp.Or(n.uplink.State().Version, link.Version) >= link.SlotsVersion
}

// Fill is for uplink.Node.
func (n *node) Fill(request link.Fill) (link.Task, error) {
	s, err := n.slots.FindOpen(request.AllocID)
	if err != nil {
		return link.Task{}, err
	}
	return s.Fill()
}

// CloseSlot is for uplink.Node.
func (n *node) CloseSlot(request link.CloseSlot) (link.Task, error) {
	s, err := n.slots.FindOpen(request.AllocID)
	if err != nil {
		return link.Task{}, err
	}
	return s.CloseIfVacant()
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
	if server := t.Server(); server != nil {
		server.EndIfDamaged() // the claim then finds it ended, and moves on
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
