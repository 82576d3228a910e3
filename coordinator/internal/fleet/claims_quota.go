package fleet

import (
	"fmt"
	"iter"
)

// maxOffersUnderQuota is how far each further coordinator can take a caller past its quota, unless reports lag. With fewer, one
// slow node would more often hold up all of the caller's claims.
const maxOffersUnderQuota = 4

// Holdings counts what one caller has, by environment.
type Holdings struct {
	// Runners are claimed and live. Waiting are the claims at this coordinator.
	Runners, Waiting map[int]int
}

// AllRunners adds up the environments.
func (h Holdings) AllRunners() (sum int) {
	for _, count := range h.Runners {
		sum += count
	}
	return sum
}

// HoldingsOf is a view of what a caller has.
func (c *Claims) HoldingsOf(caller string) Holdings {
	holdings := Holdings{map[int]int{}, map[int]int{}}
	for t := range c.runnersOf(caller) {
		holdings.Runners[t.Environment]++
	}
	for environment, q := range c.queues {
		holdings.Waiting[environment] = q.waiting.countOf(caller)
	}
	return holdings
}

// runnersOf yields a caller's live runners, in no order. It leaves out one whose claim is still open, as it is when the driver's
// report has overtaken its answer.
func (c *Claims) runnersOf(caller string) iter.Seq[*task] {
	return func(yield func(*task) bool) {
		for id := range c.runners.claimedByCaller[caller] {
			if t := c.runners.tasks[id]; !t.ended() && c.open[t.Lease.Claim()] == nil && !yield(t) {
				return
			}
		}
	}
}

// hasRoom reports whether a claim's caller may have so many more runners.
func (c *Claims) hasRoom(claim Claim, more int) bool {
	if atMost := len(c.runners.claimedByCaller[claim.Caller]); claim.MaxRunners == 0 || atMost+more <= claim.MaxRunners {
		return true
	}
	for range c.runnersOf(claim.Caller) {
		more++
	}
	return more <= claim.MaxRunners
}

// awaitsGrants reports whether a claim must wait for the answers to its caller's earlier ones.
//
// Other coordinators see the same room under the caller's quota, and know nothing of the offers under way here. So each has
// only its part of that room under way, and at most maxOffersUnderQuota.
func (c *Claims) awaitsGrants(claim *openClaim) bool {
	underWay, peers := len(c.offeredByCaller[claim.Caller]), len(c.runners.peers)
	if claim.MaxRunners == 0 || underWay == 0 {
		return false
	}
	return peers > 0 && underWay >= maxOffersUnderQuota || !c.hasRoom(claim.Claim, underWay*(1+peers)+1)
}

// endOffer notes that no driver is asked for a claim any more. The caller's claims for any pool may have waited for that.
func (c *Claims) endOffer(claim *openClaim) {
	c.offeredByCaller.remove(claim.Caller, claim.ID)
	if claim.MaxRunners > 0 && len(c.openByCaller[claim.Caller]) > 1 {
		c.reviewAllQueues()
	}
}

func overQuota(claim Claim) error {
	return fmt.Errorf("%w: token %s has its max_runners of %d, waiting claims included; release a runner", ErrMaxRunners, claim.Caller, claim.MaxRunners)
}
