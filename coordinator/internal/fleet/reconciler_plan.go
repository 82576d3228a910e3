package fleet

// maxUnplaced bounds the slots of one pool that wait in Nomad's scheduler. More would fill a large pool no faster,
// since starts are slower than placements, and each costs the servers memory while the cluster is full.
const maxUnplaced = 10

// poolFacts is all that the size of a pool depends on.
type poolFacts struct {
	// Target is how many runners should be idle, and Limit, unless 0, how many may be idle or on their way.
	Target, Limit       int
	Waiting             int // claims that are worth a start
	Idle, Standby       int
	Starting, Refilling int
	Vacant, Resting     int
	// Returning is how many slots have a claimed runner that is expected to end in a moment.
	Returning int
	Blocked   int
	Pending   int // dispatches under way too, even if Nomad does not show them yet
	// Probing allows one start at a time, because the last ones failed.
	Probing bool
	// Yielding leaves the cluster's next free room to a pool with waiting claims.
	Yielding bool
	// TurningOver says that slots were refilled a moment ago, so that what the pool lacks changes all the time.
	TurningOver bool
}

// wanted is how many runners should be idle or on their way.
func (p poolFacts) wanted() int {
	if p.Limit > 0 {
		return min(p.Target+p.Waiting, p.Limit)
	}
	return p.Target + p.Waiting
}

// missing is how many runners to start, given how many are idle or on their way, and how many are on standby.
func (p poolFacts) missing(usable, standby int) int {
	// Runners on standby will most likely be back soon, so they count toward the pool's size.
	forPool := p.wanted() - usable - standby
	// But they serve no claim meanwhile, so waiting claims get other runners.
	forClaims := min(p.Waiting, p.wanted()) - usable
	// If those go on standby too, as on a node that refuses claims, the pool must not grow without end.
	room := 2*p.wanted() - usable - standby
	return max(0, forPool, min(forClaims, room))
}

// fillable is how many vacant slots the pool has a use for. Slots without an allocation do not count, since they may never
// get one. Nor does a claim wait for a new slot, which may have to pull its image, while another is vacant.
func (p poolFacts) fillable() int {
	soon := p.Idle + p.Refilling
	fills := p.missing(soon, p.Standby+p.Starting)
	if p.Limit > 0 {
		fills = min(fills, max(0, p.Limit-soon-p.Starting))
	}
	return min(fills, p.Vacant)
}

// planFills returns how many vacant slots to fill now.
func planFills(p poolFacts, maxStarts int) int {
	return max(0, min(p.fillable(), maxStarts-p.Refilling))
}

// usable is how many slots have a runner that is idle or on its way.
func (p poolFacts) usable() int { return p.Idle + p.Refilling + p.Starting + p.Pending + p.Blocked }

// lacking is how many more slots the pool needs. It needs none while it has one to fill.
func (p poolFacts) lacking() int {
	if p.Vacant > 0 {
		return 0
	}
	return p.missing(p.usable()+p.Returning, p.Standby+min(p.Resting, p.Target))
}

type poolPlan struct {
	Dispatch int
	Withdraw int // slots without an allocation
	Retire   int // idle runners
}

func planPool(p poolFacts) poolPlan {
	unplaced := p.Pending + p.Blocked
	plan := poolPlan{Retire: max(0, p.Idle-p.Target-p.Waiting)} // claims that wait elsewhere have yet to take theirs
	switch {
	case p.Yielding:
		plan.Withdraw = p.Blocked
	case p.Probing:
		plan.Dispatch = max(0, min(p.lacking(), 1-p.Starting-unplaced))
	default:
		plan.Dispatch = max(0, min(p.lacking(), maxUnplaced-unplaced))
	}
	// Of a surplus, only slots without an allocation are withdrawn. The others finish starting and are then retired.
	// While slots turn over, the next claim would have them dispatched again.
	if !p.TurningOver {
		plan.Withdraw = max(plan.Withdraw, min(unplaced, p.usable()-p.wanted()))
	}
	return plan
}

type slotPlan struct {
	Retire bool // end the runners that are not claimed
	End    bool // end every runner
	Close  bool
	Purge  bool
}

func planSlot(s slotFacts) slotPlan {
	switch {
	case s.Occupant == nobody && s.Open:
		// A Fill may be on its way, even one of another instance, and a purge would end the runner that it starts.
		return slotPlan{Close: s.useless() && s.Reach == inReach}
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
