package fleet

import (
	"time"

	"nereus/shared/verdict"
)

// shareInterval is how often a pool gives a slot that it needs itself to a pool that has fewer. Nomad takes about that
// long to place the other's slot, and until then it is not known whether one was enough.
const shareInterval = time.Second

// hardship is how badly a pool needs the room that others hold.
type hardship struct {
	// cramped says that a slot of it waits because the nodes are full, and starving that its claims wait for a placement.
	cramped, starving bool
}

// setHardship has all pools reviewed after a change, since they make way.
func (r *Reconciler) setHardship(id int, now hardship) {
	if r.hardships[id] == now {
		return
	}
	if r.hardships[id] = now; now == (hardship{}) {
		delete(r.hardships, id)
	}
	for _, id := range sortedKeys(r.pools) {
		r.agenda.add(poolSubject(id))
	}
}

func (r *Reconciler) anotherPool(than int, is func(id int, h hardship) bool) bool {
	for id, h := range r.hardships {
		if id != than && is(id, h) {
			return true
		}
	}
	return false
}

// giveUpSpareSlots frees the vacant slots that a pool is not about to fill, if another lacks room.
func (r *Reconciler) giveUpSpareSlots(p *pool, stock *stock, facts poolFacts) {
	if spare := facts.Vacant - facts.fillable(); spare > 0 && r.anotherPool(p.id, func(_ int, h hardship) bool { return h.cramped }) {
		for range spare {
			r.inventory.dismiss(stock.oldest(vacant), verdict.Surplus, roomFact)
		}
	}
}

const roomFact = "another pool lacked room"

// shareRoom gives up a slot that has just fallen vacant, if a smaller pool's claims wait for room. Otherwise a busy pool
// would refill its slots for ever, and Nomad would never have room to give.
func (r *Reconciler) shareRoom(s *slot) {
	if s.phase != vacant || len(r.hardships) == 0 {
		return
	}
	p, own := r.ensurePool(s.environment.id), s.stock.placed()
	if r.now.Before(p.sharedAt.Add(shareInterval)) || !r.anotherPool(p.id, func(id int, h hardship) bool {
		others := r.inventory.stockOf(id).placed()
		return h.cramped && h.starving && (others == 0 || others+1 < own)
	}) {
		return
	}
	p.sharedAt = r.now
	r.inventory.dismiss(s, verdict.Surplus, roomFact)
	for s.stock.count(blocked) > 0 { // Nomad would give the room to the slot that has waited longest
		r.inventory.dismiss(s.stock.oldest(blocked), verdict.Surplus, roomFact)
	}
}
