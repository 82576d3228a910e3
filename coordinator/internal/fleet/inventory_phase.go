package fleet

import "nereus/shared/verdict"

// phase is what a slot is to its pool. A slot usually goes from pending by starting and idle to used. Then it leaves, or
// if it is open, goes round by vacant and refilling to idle.
type phase int

const (
	leaving   phase = iota // it adds nothing to the pool
	pending                // dispatched, without an allocation
	blocked                // pending, and the scheduler has said that it finds no room
	starting               // placed, and its first runner is not ready
	refilling              // a further runner starts in it
	idle                   // its runner can be offered
	standby                // it should soon be of use again, as when its node's link has just broken
	reserved               // a claim for its runner is on its way to the driver
	used                   // its runner is claimed
	vacant                 // it can be filled
	resting                // vacant, and not to be filled just now
	phases
)

// occupant is the most advanced runner that lives in a slot.
type occupant int

const (
	nobody occupant = iota
	startingRunner
	idleRunner
	reservedRunner
	claimedRunner
)

// reach is whether the driver on a slot's node can be heard.
type reach int

const (
	inReach reach = iota
	brieflyAway
	away
)

// slotFacts is all that the phase and the fate of a slot depend on.
type slotFacts struct {
	Occupant occupant
	Reach    reach
	// MayHideRunner says that a claimed runner may live in it without this instance knowing.
	MayHideRunner bool
	// VerdictUnstored says that an ending in it is not yet stored for good, and needs the slot's records in Nomad.
	VerdictUnstored bool
	// Verified says that Nomad has shown the job, and the allocation on the node of the driver that reports it.
	Verified bool
	Placed   bool
	Blocked  bool
	// Unadmitted says that a leader may have purged it before its occupant started, so that nobody may offer that yet.
	Unadmitted bool
	// Open says that its driver would start further runners in it, and Vacant that it is ready for the next.
	Open, Vacant bool
	// Refill says that the occupant is not its first runner.
	Refill bool
	// Paused says that the occupant cannot take a claim just now, or a vacant slot a Fill.
	Paused bool
	// Unfit says that it is vacant on a node whose driver reports that it can start no runner, or grant no claim.
	Unfit bool
	// Needless says that it has been vacant for too long, or is so on a node that is to get no new work.
	Needless bool
	// Overdue says that it has been without a runner for longer than the placement timeout.
	Overdue bool
	// Ending says that Nomad is stopping it, or has.
	Ending bool
	// Draining says that its node drains.
	Draining bool
	// Deleted says that its environment no longer exists.
	Deleted bool
	// Unwanted is the reason for which a runner that is not claimed must go.
	Unwanted verdict.Reason
}

// useless reports whether the slot will give its pool no runner, or none soon.
func (s slotFacts) useless() bool {
	return s.Ending || s.Deleted || s.Unwanted != "" || s.Overdue || s.Needless || s.Reach == away
}

func phaseOf(s slotFacts) phase {
	switch {
	case s.Occupant == claimedRunner && !s.Deleted:
		return used
	case s.useless(), s.Unfit, s.Occupant == nobody && s.VerdictUnstored:
		return leaving
	case s.Occupant == reservedRunner:
		return reserved
	case s.Vacant && (s.Reach == brieflyAway || s.Paused || !s.Verified):
		return resting
	case s.Vacant:
		return vacant
	case s.Reach == brieflyAway || s.Paused:
		return standby
	case s.Occupant == idleRunner && s.Verified && !s.Unadmitted:
		return idle
	case s.Occupant == startingRunner && s.Refill:
		return refilling
	case s.Occupant != nobody || s.Placed:
		return starting
	case s.Blocked:
		return blocked
	default:
		return pending
	}
}
