package fleet

import (
	"hash/fnv"
	"time"
)

const (
	// maxCandidates bounds the idle runners among which a claim looks for one of this coordinator's share.
	maxCandidates = 32
	// sharePatience is how long an idle runner is left to the coordinator whose share it is, if claims wait there too.
	// Otherwise the one nearest to the node would win every race, and the others' claims would starve.
	sharePatience = 50 * time.Millisecond
)

// choose returns the idle slot whose runner to offer, or nil if the claim is to wait.
//
// If all coordinators took the oldest, their claims would collide. So each runner is in the share of the coordinator that
// ranks highest for it. A claim takes the oldest of its coordinator's share, and without one borrows from another's.
func (c *Claims) choose(q *queue, claim *openClaim, stock *stock) (borrowed *slot) {
	hurried := !c.now.Add(sharePatience).Before(c.deadline(q, claim))
	var best uint64
	for e, seen := stock.byPhase[idle].Front(), 0; e != nil && seen < maxCandidates; e = e.Next() {
		s := slotAt(e)
		if claim.needs().unmetBy(s.survey.occupant) != nil {
			continue
		}
		seen++
		own := rank(c.settings.Instance, s.survey.occupant.ID)
		switch outranked, wanted := c.rivalry(claim.Environment, s.survey.occupant.ID, own); {
		case !outranked:
			return s
		case wanted && !hurried && !c.due(poolSubject(claim.Environment), s.entered.Add(sharePatience)):
		case own >= best: // two that borrow at once then seldom take the same
			borrowed, best = s, own
		}
	}
	return borrowed
}

// rivalry reports whether another coordinator ranks higher for a runner, and whether one of those has waiting claims.
func (c *Claims) rivalry(environment int, runnerID string, own uint64) (outranked, wanted bool) {
	for instance, last := range c.notices.heard {
		if last.demand[environment].waiting > 0 && rank(instance, runnerID) > own {
			return true, true
		}
	}
	for _, peer := range c.runners.peers {
		if rank(peer.Instance, runnerID) > own {
			return true, false
		}
	}
	return false, false
}

// rank is the same on every coordinator.
func rank(instance, runnerID string) uint64 {
	hash := fnv.New64a()
	hash.Write([]byte(instance + runnerID))
	sum := hash.Sum64()
	return (sum ^ sum>>32) * 0x9e3779b97f4a7c15 // FNV alone leaves the last bytes out of the high bits
}

// notePeersGrant counts a runner that another coordinator has claimed, once.
func (c *Claims) notePeersGrant(t *task) {
	if t.grantNoted {
		return
	}
	t.grantNoted = true
	asker := t.Lease.Coordinator
	if environment, _, ok := ParseJobID(t.JobID); ok && (c.runners.isPeer(asker) || c.notices.heard[asker] != nil) {
		c.notices.countServed(asker, environment)
		c.ensureQueue(environment).recent.tookRunner = true
		c.agenda.add(poolSubject(environment))
	}
}
