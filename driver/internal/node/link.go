package node

import (
	"errors"
	"time"

	"nereus/driver/internal/roster"
	"nereus/driver/internal/runner"
	"nereus/shared/link"
	"nereus/shared/wire"
)

// Coordinator is for task.Node.
func (n *node) Coordinator(id string) (grace time.Duration, gone bool) {
	if n.uplink == nil {
		return 0, false
	}
	return n.uplink.Coordinator(id)
}

// LinksChanged is for uplink.Node. It lets each runner end the programs whose coordinator is gone, and closes the vacant
// slots that none can fill.
func (n *node) LinksChanged() {
	for _, s := range n.slots.All() {
		s.CloseIfDue()
		if server := s.Task().Server(); server != nil {
			server.LinksChanged()
		}
	}
}

// CanBeFilled is for slot.Host.
func (n *node) CanBeFilled() bool {
	return n.uplink != nil && n.uplink.Version() >= link.SlotsVersion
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
func (n *node) Relay(entry *roster.Entry, step string, client *wire.Conn) error {
	err := runner.Relay(entry, n.serverOf(entry), step, client)
	if errors.Is(err, runner.ErrOldSupervisor) {
		n.retireOldSupervisors()
	}
	return err
}

func (n *node) serverOf(entry *roster.Entry) *runner.Runner {
	if t := n.slots.Task(entry.Task().ID); t != nil {
		return t.Server()
	}
	return nil
}
