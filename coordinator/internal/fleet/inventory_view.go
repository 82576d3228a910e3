package fleet

import "fmt"

var errNotListed = fmt.Errorf("%w, so it is not known which nodes hold runners", ErrNomadUnreachable)

// Uncertainty is a view of why a runner that the fleet does not hold might still exist. It is nil if none can.
func (i *Inventory) Uncertainty() error {
	switch {
	case !i.nomad.listed:
		return errNotListed
	case i.blindSpots.unlinked > 0:
		return i.runners.withLinkProblem(fmt.Errorf("%w, and may hold the runner", ErrNodeUnreachable))
	case i.runners.hasPeers() && i.runners.JournalOutOfReach() != nil: // a peer may use slots there that are unknown here
		return fmt.Errorf("%w of this coordinator, and may hold the runner", ErrNodeUnreachable)
	default:
		return nil
	}
}

// Incomplete is a view of why counts and lists may lack live runners. It is nil if they cannot.
func (i *Inventory) Incomplete() error {
	switch {
	case !i.nomad.listed:
		return errNotListed
	case i.blindSpots.uncounted > 0:
		return i.runners.withLinkProblem(fmt.Errorf("%w: %s", ErrNodeUnreachable, uncountedFact(i.blindSpots.uncounted)))
	default:
		return nil
	}
}

func uncountedFact(slots int) string {
	return fmt.Sprintf("slots on nodes that have not linked since the coordinator started, or only to others, are not counted (%d)", slots)
}

// ClaimedRunners is a view of the claimed runners of an environment, also if that has been deleted.
func (i *Inventory) ClaimedRunners(environment int) (claimed []Entry) {
	if e := i.nomad.environments[environment]; e != nil {
		for id := range e.slots {
			if s := i.slots[id]; s != nil && s.survey.Occupant == claimedRunner {
				claimed = append(claimed, i.runners.entry(s.survey.occupant))
			}
		}
	}
	return claimed
}

// refillFailure returns the failure for which some of a pool's slots rest, if any.
func (i *Inventory) refillFailure(stock *stock) string {
	for e := stock.byPhase[resting].Front(); e != nil; e = e.Next() {
		if s := slotAt(e); s.survey.Paused {
			o := s.survey.open[0]
			if setback := stock.setbacks[o.driver.id]; i.now.Before(setback.until) {
				return setback.failure
			}
			return o.refusal
		}
	}
	return ""
}

// unlinkedNode returns a node whose link a pool waits for before it replaces the slots there, if any.
func (i *Inventory) unlinkedNode(stock *stock) *nodeRecord {
	for e := stock.byPhase[standby].Front(); e != nil; e = e.Next() {
		if s := slotAt(e); s.survey.Reach == brieflyAway {
			return i.nodeOf(s)
		}
	}
	return nil
}

// problem says why an environment's pool is not filling, or why its counts are too low.
func (i *Inventory) problem(e *environmentRecord) string {
	switch stock := i.stockOf(e.id); {
	case e.definition.Halted != "":
		return e.definition.Halted
	case i.runners.putOffDrivers > 0 && len(e.slots) > 0:
		return i.runners.LinkProblem()
	case stock.obstacle != "":
		return stock.obstacle
	case i.refillFailure(stock) != "":
		return i.refillFailure(stock)
	case stock.blindSpots.uncounted > 0:
		return uncountedFact(stock.blindSpots.uncounted)
	case stock.count(idle) == 0 && i.unlinkedNode(stock) != nil:
		return fmt.Sprintf("its runners are on node %s, whose link is down", i.unlinkedNode(stock).Name)
	case stock.count(standby) > 0:
		if t := stock.oldest(standby).survey.occupant; t != nil && t.driver.report.ClaimProblem != "" {
			return fmt.Sprintf("node %s refuses claims: %s", t.NodeName, t.driver.report.ClaimProblem)
		}
	}
	return ""
}
