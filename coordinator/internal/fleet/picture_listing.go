package fleet

import (
	"cmp"
	"maps"
	"slices"

	"nereus/coordinator/internal/cause"
	"nereus/shared/link"
)

// Listing is all of Nomad's state that concerns the fleet.
type Listing struct {
	Definitions []Definition
	Jobs        []Job
	// Allocations leaves out finished ones, which pile up.
	Allocations []cause.Allocation
	Nodes       []cause.Node
	// Losses are the runners that RecordLoss stored. Those for which HoldsLoss is true may be left out.
	Losses []link.Task
}

// takeListing may be interrupted by reviews at each pause. So it takes environments before their slots, which would
// otherwise be judged by an older definition.
func (p *Picture) takeListing(began Mark, listing Listing, pause func()) {
	read := source{at: began}
	inPieces(slices.Values(listing.Nodes), pause, func(n cause.Node) { p.takeNode(read, n) })
	inPieces(slices.Values(listing.Definitions), pause, func(d Definition) { p.Defined(began, d.ID, &d) })
	p.takeJobs(read, listing.Jobs, pause)
	inPieces(slices.Values(listing.Allocations), pause, func(a cause.Allocation) { p.takeAllocation(read, a) })
	p.noteUnlistedSlots(read, pause)
	inPieces(slices.Values(sortedKeys(p.environments)), pause, func(id int) { p.noteIfUnlisted(began, id) })
	inPieces(slices.Values(sortedKeys(p.nodes)), pause, func(id string) {
		if n := p.nodes[id]; n != nil && n.learnt < began && len(p.slotsByNode[id]) == 0 {
			p.setDriver(n, "")
			delete(p.nodes, id)
		}
	})
}

// takeJobs takes new jobs oldest first, because of two slots with one ticket the older is the true one.
func (p *Picture) takeJobs(read source, jobs []Job, pause func()) {
	var unexaminedJobs []Job
	inPieces(slices.Values(jobs), pause, func(job Job) {
		if s := p.slots[job.ID]; s == nil || s.origin == unexamined {
			unexaminedJobs = append(unexaminedJobs, job)
		} else {
			p.takeJob(read, job)
		}
	})
	slices.SortFunc(unexaminedJobs, func(a, b Job) int { return cmp.Compare(a.CreateIndex, b.CreateIndex) })
	inPieces(slices.Values(unexaminedJobs), pause, func(job Job) { p.takeJob(read, job) })
}

// noteUnlistedSlots marks the slots that the list lacks as gone. One that only lacks an allocation is read again, since
// lists leave out finished ones.
func (p *Picture) noteUnlistedSlots(read source, pause func()) {
	var unlisted []string
	inPieces(maps.Values(p.slots), pause, func(s *slotRecord) {
		if s.learnt < read.at || slices.ContainsFunc(s.allocs, func(a allocationRecord) bool { return a.missingFrom(read) }) {
			unlisted = append(unlisted, s.id)
		}
	})
	slices.Sort(unlisted)
	inPieces(slices.Values(unlisted), pause, func(id string) {
		if s := p.slots[id]; s != nil {
			s.gone = s.gone || s.learnt < read.at
			p.Reread(id)
		}
	})
}

// noteIfUnlisted takes an environment that the list lacks for deleted, and forgets it once it has no slots.
func (p *Picture) noteIfUnlisted(began Mark, id int) {
	if e := p.environments[id]; e != nil && e.learnt < began {
		if p.Defined(began, id, nil); len(e.slots) == 0 && !e.reading.busy {
			delete(p.environments, id)
		}
	}
	p.agenda.add(poolSubject(id))
}

// markListed ends a listing. Reviews before the first have decided nothing, so all is reviewed again.
func (p *Picture) markListed() {
	if !p.listed {
		p.listed = true
		p.reviewSlotsAndPools()
	}
}

func (p *Picture) reviewSlotsAndPools() {
	for _, id := range sortedKeys(p.slots) {
		p.agenda.add(slotSubject(id))
	}
	for _, id := range sortedKeys(p.environments) {
		p.agenda.add(poolSubject(id))
	}
}
