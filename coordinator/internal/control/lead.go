package control

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"nereus/coordinator/internal/election"
	"nereus/coordinator/internal/fleet"
	"nereus/coordinator/internal/nomad"
)

const (
	// roundInterval is how often a coordinator reads the roster and renews its lock. It also gathers the changes of its links,
	// so that 500 drivers which link at once cost a write or two.
	roundInterval = time.Second
	// roundTimeout leaves time for a second try within the lock's life.
	roundTimeout = 4 * time.Second
	// leaveTimeout is short, since a restart refuses requests meanwhile.
	leaveTimeout = 500 * time.Millisecond
)

// standing is a coordinator's place among the others. Coordinator.mu guards it.
type standing struct {
	election.State
	// self is the part of its presence that does not come from the fleet.
	self nomad.Presence
	// tookPart says that a round has ended, well or badly. Until then it does not know whether it is alone.
	tookPart bool
	// problem is why the latest round failed.
	problem string
	// overtaken says that a notice has named a later term since the last round that succeeded.
	overtaken bool
}

func (s *standing) leads() bool { return s.Term != 0 && time.Now().Before(s.Until) }

// countsVerdicts holds for one coordinator at a time: the one that was last known to lead. Without Nomad that stays the same,
// unless it hears through the drivers that the others have replaced it.
func (s *standing) countsVerdicts() bool {
	last := s.Roster.Lead.Instance
	return s.leads() || s.self.Stage.MayLead() && !s.overtaken && (last == "" || last == s.self.Instance)
}

// TakeLead tells a successor that its predecessor has resigned or died. Until then it only follows.
func (c *Coordinator) TakeLead() { c.advance(nomad.Serving) }

// StepAside gives the lead to any other coordinator, also to one that starts later. A lone one goes on leading.
func (c *Coordinator) StepAside() { c.advance(nomad.Leaving) }

// Resign gives up the lead for good, after a handover.
func (c *Coordinator) Resign() { c.advance(nomad.Replaced) }

func (c *Coordinator) advance(stage nomad.Stage) {
	c.update(func(f *fleet.Fleet) {
		c.standing.self.Stage = max(c.standing.self.Stage, stage)
		c.passOnLead(f)
	})
	c.requestRound()
}

func (c *Coordinator) requestRound() {
	select {
	case c.roundDue <- struct{}{}:
	default:
	}
}

// takePart holds rounds until the coordinator's end. It begins after the first list, so that a coordinator which cannot read
// the pools does not keep the lead from one that can.
func (c *Coordinator) takePart() {
	if c.await(c.life, requireListed) != nil {
		return
	}
	var seen nomad.Roster
	for {
		if state, err := c.holdRound(c.life); err == nil && state.Roster.Index != seen.Index && c.catchUp(seen, state) == nil {
			seen = state.Roster
		}
		select {
		case <-c.roundDue:
		case <-time.After(roundInterval):
		case <-c.life.Done():
			c.leave()
			return
		}
	}
}

func requireListed(f *fleet.Fleet) error {
	if !f.HasListed() {
		return fleet.ErrNomadUnreachable
	}
	return nil
}

// holdRound runs one round of the election, and hands its outcome to the fleet.
func (c *Coordinator) holdRound(ctx context.Context) (election.State, error) {
	select {
	case c.roundTurn <- struct{}{}:
		defer func() { <-c.roundTurn }()
	case <-ctx.Done():
		return election.State{}, ctx.Err()
	}
	if err := c.life.Err(); err != nil {
		return election.State{}, err
	}
	var me nomad.Presence
	c.view(func(f *fleet.Fleet) { me = c.presence(f) })
	round, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	state, err := c.election.Round(round, me)
	switch {
	case errors.Is(err, election.ErrNotAlone):
		c.refuse(err)
	case ctx.Err() == nil:
		c.takeOutcome(state, err)
	}
	return state, err
}

// presence needs mu.
func (c *Coordinator) presence(f *fleet.Fleet) nomad.Presence {
	me := c.standing.self
	me.Drivers = slices.Sorted(maps.Keys(c.links))
	if len(c.standing.Peers) > 0 {
		me.Environments, me.Puts = digestOf(f.Pools()), c.latestPuts()
	}
	return me
}

func (c *Coordinator) takeOutcome(state election.State, err error) {
	var before standing
	c.update(func(f *fleet.Fleet) {
		before = c.standing
		if c.standing.State, c.standing.tookPart = state, true; err == nil {
			c.standing.problem, c.standing.overtaken = "", false
		} else {
			c.standing.problem = err.Error()
		}
		rosterChanged := !before.tookPart || state.Roster.Index != before.Roster.Index
		if rosterChanged {
			f.SetPeers(fleetPeers(state))
		}
		c.passOnLead(f)
		f.Renewed(err)
		c.takePeersPuts(f)
		if rosterChanged || state.Term != before.Term {
			c.spreadNews()
		}
	})
	switch {
	case state.Term != 0 && state.Term != before.Term:
		c.requestList() // for the jobs that are outdated, and what the last leader has stored
	case state.Term == 0 && before.Term != 0:
		c.log.Info("no longer leads", "leader", state.Roster.Lead.Instance)
	}
	if state.Alone != nil && before.Alone == nil {
		c.log.Info("no other coordinator can run beside this one", "because", state.Alone)
	}
	if errors.Is(err, fleet.ErrNomadRefused) && before.problem == "" { // an outage is logged by the lister
		c.log.Warn("cannot take part in the election of a leader", "error", err)
	}
}

func fleetPeers(state election.State) (peers []fleet.Peer) {
	for _, peer := range state.Peers {
		peers = append(peers, fleet.Peer{Instance: peer.Instance, Leads: peer.Instance == state.Roster.Lead.Instance, Drivers: peer.Drivers})
	}
	return peers
}

// passOnLead also ends the term of a coordinator that has resigned since its last round began. The caller holds mu.
func (c *Coordinator) passOnLead(f *fleet.Fleet) {
	s := &c.standing
	if !s.self.Stage.MayLead() {
		s.Term = 0
	}
	if s.Term != 0 && s.Alone != nil {
		f.Lead(fleet.TermWithoutLock, s.Until)
	} else {
		f.Lead(s.Term, s.Until)
	}
}

// catchUp follows a change to any variable. It has Nomad listed if that brings what no event has: a loss that the leader has
// stored, or a change to the environments that a peer has had since the last look.
func (c *Coordinator) catchUp(seen nomad.Roster, state election.State) error {
	knowsBetter := func(peer nomad.Member) bool {
		return peer.Environments != seen.Members[peer.Instance].Environments && peer.Environments != digestOf(c.pools())
	}
	unknown, err := c.options.Nomad.UnknownLosses(c.life, c.holdsLoss)
	if len(unknown) > 0 || slices.ContainsFunc(state.Peers, knowsBetter) {
		c.requestList()
	}
	return err
}

func (c *Coordinator) leave() {
	ctx, cancel := context.WithTimeout(context.Background(), leaveTimeout)
	defer cancel()
	select {
	case c.roundTurn <- struct{}{}:
		c.election.Leave(ctx, c.instance)
		<-c.roundTurn
	case <-ctx.Done():
	}
}
