package fleet

import (
	"nereus/shared/verdict"
)

// phase is what a slot is to its pool.
type phase int

const (
	leaving  phase = iota // it adds nothing to the pool
	pending               // dispatched, without an allocation
	blocked               // pending, and the scheduler has said that it finds no room
	starting              // placed, without a ready runner
	idle                  // its runner can be offered
	standby               // it should soon be of use again, as when its node's link has just broken
	used                  // its runner is claimed
	phases
)

// occupant is the most advanced runner that lives in a slot.
type occupant int

const (
	nobody occupant = iota
	startingRunner
	idleRunner
	reservedRunner // a claim for it is on its way to the driver
	claimedRunner
)

// reach is whether the driver on a slot's node can be heard.
type reach int

const (
	inReach reach = iota
	brieflyAway
	away
)

// slotFacts is all that the fate of a slot depends on.
type slotFacts struct {
	Occupant occupant
	Reach    reach
	// Hidden says that a claimed runner may live in it without this instance knowing.
	Hidden bool
	// Held says that an ending in it has not yet been stored for good.
	Held bool
	// Verified says that Nomad has shown the job, and the occupant's allocation on the occupant's node.
	Verified bool
	Placed   bool
	Blocked  bool
	// Paused says that the occupant cannot take a claim just now.
	Paused bool
	// Overdue says that it has been without a runner for longer than the placement timeout.
	Overdue bool
	// Ending says that Nomad is stopping it, or has.
	Ending bool
	// Draining says that its node drains. Nomad's drainer forgets a purged job without counting its allocation as
	// gone, so a purge now would make the drain last until its deadline.
	Draining bool
	// Deleted says that its environment no longer exists.
	Deleted bool
	// Unwanted is the reason for which a runner that is not claimed must go.
	Unwanted verdict.Reason
}

type slotPlan struct {
	Phase  phase
	Retire bool // end the runners that are not claimed
	End    bool // end every runner
	Purge  bool
}

func planSlot(s slotFacts) slotPlan {
	switch {
	case s.Deleted && s.Occupant != nobody:
		return slotPlan{End: true}
	case s.Occupant == claimedRunner:
		return slotPlan{Phase: used, Retire: s.Unwanted != ""}
	case s.Occupant == reservedRunner:
		return slotPlan{}
	case s.Occupant != nobody:
		return planOccupied(s)
	default:
		return planVacant(s)
	}
}

func planOccupied(s slotFacts) slotPlan {
	switch {
	case s.Ending: // Nomad's stop is on its way, and is the true reason
		return slotPlan{}
	case s.Unwanted != "":
		return slotPlan{Retire: true}
	case s.Reach == away:
		return slotPlan{}
	case s.Reach == brieflyAway || s.Paused:
		return slotPlan{Phase: standby}
	case s.Occupant == idleRunner && s.Verified:
		return slotPlan{Phase: idle}
	default:
		return slotPlan{Phase: starting}
	}
}

func planVacant(s slotFacts) slotPlan {
	over := s.Ending || s.Deleted || s.Unwanted != "" || s.Overdue || s.Reach == away
	switch {
	case s.Held:
		return slotPlan{}
	case over:
		return slotPlan{Purge: !s.Hidden && !s.Draining}
	case s.Reach == brieflyAway:
		return slotPlan{Phase: standby}
	case s.Placed:
		return slotPlan{Phase: starting}
	case s.Blocked:
		return slotPlan{Phase: blocked}
	default:
		return slotPlan{Phase: pending}
	}
}
