package fleet

import "time"

const (
	// turnover is how long a claim counts as short. A new slot may take as long to be ready on a busy node.
	turnover = 2 * time.Second
	// lowPatience is how long a pool may be less than half full while it waits for the slots of short claims.
	lowPatience = 250 * time.Millisecond
)

// returning counts the slots of short claims, as far as the pool is to wait for them in place of a dispatch.
//
// Under load the number of claimed runners swings from one millisecond to the next. A pool that dispatched at each peak
// would give those slots up a minute later, and dispatch them again. So it counts on the slots that were just claimed,
// unless that leaves it low for long: then the load has grown. To keep well clear of that, it takes up to half as many
// slots again as it wants runners when a load begins.
func (r *Reconciler) returning(p *pool, stock *stock, facts poolFacts) int {
	settled := r.hasLasted(p.subject(), facts.TurningOver, &p.busySince, turnover)
	low := r.hasLasted(p.subject(), 2*(facts.usable()+facts.Vacant) < facts.wanted(), &p.lowSince, lowPatience)
	if !facts.TurningOver || low {
		return 0
	}
	count, lacking := stock.count(reserved), facts.lacking()
	if !settled {
		count -= facts.wanted() / 2
	}
	for e := stock.byPhase[used].Back(); e != nil && count < lacking; e = e.Prev() {
		s := slotAt(e)
		if r.due(p.subject(), s.entered.Add(turnover)) {
			break
		}
		count += oneIf(s.survey.Open && s.survey.Unwanted == "")
	}
	return max(0, count)
}
