package election

import (
	"cmp"
	"slices"
	"time"

	"nereus/coordinator/internal/nomad"
)

const (
	// yieldTime is how long a free lead is left to a better candidate, which may itself have just died.
	yieldTime = 3 * time.Second
	// linkPatience is how long a leader may have fewer links than another. A driver that restarts links to all within seconds.
	linkPatience = 10 * time.Second
	// answerTime is how long a leader without a lock has for its sign of life. It takes one round.
	answerTime = 5 * time.Second
)

// bid is a reason to take the lead, once it has held for some time. The zero value is none.
type bid struct {
	reason string
	after  time.Duration
	// from is the term that it would end, so that the time starts anew with each leader.
	from uint64
}

// bidOf says whether a coordinator that does not lead should.
func bidOf(roster nomad.Roster, me nomad.Member) bid {
	holder, present := roster.Members[roster.Lead.Instance]
	because := func(reason string, after time.Duration) bid { return bid{reason, after, roster.Lead.Term} }
	unlessOutranked := time.Duration(0)
	if isOutranked(roster, me) {
		unlessOutranked = yieldTime
	}
	switch {
	case !me.Stage.MayLead():
		return bid{}
	case present && holder.Instance == me.Predecessor:
		return because("its predecessor has handed over", 0)
	case !present, holder.Instance == me.Instance, !holder.Stage.MayLead(), !holder.Alive && !holder.Lockless:
		return because("no other coordinator leads", unlessOutranked)
	case me.Stage != nomad.Serving:
		return bid{}
	case holder.Stage == nomad.Leaving:
		return because("the leader shuts down", unlessOutranked)
	case holder.Lockless:
		return because("the leader gives no sign of life", answerTime)
	case len(holder.Drivers) < len(me.Drivers) && unlessOutranked == 0:
		return because("it reaches more nodes than the leader", linkPatience)
	default:
		return bid{}
	}
}

// isOutranked reports whether another coordinator would be the better leader. Links are compared by their number alone, so
// that two which each reach a node that the other does not will not take turns.
func isOutranked(roster nomad.Roster, me nomad.Member) bool {
	return slices.ContainsFunc(peersOf(roster, me.Instance), func(other nomad.Member) bool {
		return other.Stage == nomad.Serving && (me.Stage != nomad.Serving || len(other.Drivers) > len(me.Drivers))
	})
}

// Without locks, a leader that was killed looks like one that lives, and a heartbeat would write to Raft for ever. So a
// newcomer's presence is a question, and the leader answers by writing its own once more.

// owesSignOfLife reports whether a leader without a lock has such a question to answer.
func owesSignOfLife(roster nomad.Roster, leader nomad.Member) bool {
	for _, other := range roster.Members {
		if leader.Lockless && other.Joined > leader.Written {
			return true
		}
	}
	return false
}

// rivalOf returns a leader that lives and means to stay, if the two cannot work side by side for want of locks.
func rivalOf(roster nomad.Roster, me nomad.Member) (nomad.Member, bool) {
	holder, present := roster.Members[roster.Lead.Instance]
	isOther := present && holder.Instance != me.Instance && holder.Instance != me.Predecessor && holder.Predecessor != me.Instance
	bothStay := me.Stage == nomad.Serving && holder.Stage == nomad.Serving
	lives := holder.Lockless && holder.Written > me.Joined || me.Lockless && holder.Alive
	return holder, isOther && bothStay && lives
}

func peersOf(roster nomad.Roster, instance string) (peers []nomad.Member) {
	for _, member := range roster.Members {
		if member.Alive && member.Instance != instance {
			peers = append(peers, member)
		}
	}
	slices.SortFunc(peers, func(a, b nomad.Member) int { return cmp.Compare(a.Joined, b.Joined) })
	return peers
}
