package fleet

// maxUnplaced bounds the slots of one pool that wait in Nomad's scheduler. More would fill a large pool no faster,
// since starts are slower than placements, and each costs the servers memory while the cluster is full.
const maxUnplaced = 10

// poolFacts is all that the size of a pool depends on.
type poolFacts struct {
	// Target is how many runners should be idle, and Limit, unless 0, how many may be idle or on their way.
	Target, Limit int
	Waiting       int // claims that are worth a start
	Idle, Standby int
	Starting      int
	Blocked       int
	Pending       int // dispatches under way too, even if Nomad does not show them yet
	// Probing allows one start at a time, because the last ones failed.
	Probing bool
	// Yielding leaves the cluster's next free room to a pool with waiting claims.
	Yielding bool
}

type poolPlan struct {
	Dispatch int
	Withdraw int // slots without an allocation
	Retire   int // idle runners
}

func planPool(p poolFacts) poolPlan {
	wanted := p.Target + p.Waiting
	if p.Limit > 0 {
		wanted = min(wanted, p.Limit)
	}
	unplaced := p.Pending + p.Blocked
	coming := p.Starting + unplaced
	usable := p.Idle + coming

	// Runners on standby will most likely be back soon, so they count toward the pool's size.
	forPool := wanted - usable - p.Standby
	// But they serve no claim meanwhile, so waiting claims get other runners.
	forClaims := min(p.Waiting, wanted) - usable
	// If those go on standby too, as on a node that refuses claims, the pool must not grow without end.
	room := 2*wanted - usable - p.Standby
	missing := max(forPool, min(forClaims, room))

	plan := poolPlan{Retire: max(0, p.Idle-p.Target)}
	switch {
	case p.Yielding:
		plan.Withdraw = p.Blocked
	case p.Probing:
		plan.Dispatch = max(0, min(missing, 1-coming))
	default:
		plan.Dispatch = max(0, min(missing, maxUnplaced-unplaced))
	}
	// Of a surplus, only slots without an allocation are withdrawn. The others finish starting and are then retired.
	plan.Withdraw = max(plan.Withdraw, min(unplaced, usable-wanted))
	return plan
}

type slotPlan struct {
	Retire bool // end the runners that are not claimed
	End    bool // end every runner
	Purge  bool
}

func planSlot(s slotFacts) slotPlan {
	switch {
	case s.Occupant == nobody:
		// Nomad's drainer forgets a purged job without counting its allocation as gone, so a purge during a drain would
		// make that last until its deadline.
		return slotPlan{Purge: s.useless() && !s.VerdictUnstored && !s.MayHideRunner && !s.Draining}
	case s.Deleted:
		return slotPlan{End: true}
	case s.Occupant == claimedRunner: // a second runner may live beside it
		return slotPlan{Retire: s.Unwanted != ""}
	case s.Occupant == reservedRunner:
		return slotPlan{}
	case s.Ending: // Nomad's stop is on its way, and is the true reason
		return slotPlan{}
	default:
		return slotPlan{Retire: s.Unwanted != ""}
	}
}
