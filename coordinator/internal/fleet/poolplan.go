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
	want := p.Target + p.Waiting
	if p.Limit > 0 {
		want = min(want, p.Limit)
	}
	unplaced := p.Pending + p.Blocked
	coming := p.Starting + unplaced
	// Runners on standby hold the pool's place, and serve no claim.
	missing := max(want-p.Idle-coming-p.Standby, min(min(p.Waiting, want)-p.Idle-coming, 2*want-p.Idle-coming-p.Standby))

	plan := poolPlan{Retire: max(0, p.Idle-p.Target)}
	switch {
	case p.Yielding:
		plan.Withdraw = p.Blocked
	case p.Probing:
		plan.Dispatch = max(0, min(missing, 1-coming))
	default:
		plan.Dispatch = max(0, min(missing, maxUnplaced-unplaced))
	}
	plan.Withdraw = max(plan.Withdraw, min(unplaced, p.Idle+coming-want))
	return plan
}
