package execution

import (
	"math/bits"
	"slices"

	"nereus/shared/wire"
)

// maxEnded is how many ended executions are remembered, for retries and for a driver that was away.
const maxEnded = 256

// budget is the share of the runner's memory that the supervisor may fill, in bytes.
type budget struct {
	window    int // the most unacknowledged output of one stream
	retention int // the most retained output of one stream of a detached execution
	total     int // bounds all retained output together, and separately all specs that wait for a client
}

func budgetFor(memoryLimit int64) budget {
	if memoryLimit <= 0 {
		memoryLimit = 1 << 30
	}
	share := func(divisor, least, most int64) int { return int(min(max(memoryLimit/divisor, least), most)) }
	powerOfTwo := func(n int) int { return 1 << (bits.Len(uint(n)) - 1) } // as a ring's capacity is
	return budget{
		window:    powerOfTwo(share(1024, 128<<10, 512<<10)),
		retention: powerOfTwo(share(16, 256<<10, 8<<20)),
		total:     share(8, 2<<20, 32<<20),
	}
}

// makeRoom frees the output of ended executions, other than except, until size more bytes fit the budget, and reports
// whether they do. Output that was delivered goes first, then the oldest.
func (r *Registry) makeRoom(size int, except *execution) bool {
	excess := size - r.budget.total
	for _, e := range r.order {
		excess += e.memory()
	}
	for _, deliveredOnly := range []bool{true, false} {
		for _, e := range r.order {
			if excess <= 0 {
				return true
			}
			if e != except && e.endedWithoutClient() && (e.delivered || !deliveredOnly) {
				excess -= e.memory()
				e.outputs[0].ring.Free()
				e.outputs[1].ring.Free()
			}
		}
	}
	return excess <= 0
}

// forgetExcess keeps the output and the number of ended executions within their bounds. It spares the one that has just
// ended.
func (r *Registry) forgetExcess(latest *execution) {
	r.makeRoom(0, latest)
	if r.count(wire.Ended) <= maxEnded {
		return
	}
	// A detached execution's result is fetched later, so a run of ordinary ones must not push it out.
	oldest := slices.IndexFunc(r.order, func(e *execution) bool { return e != latest && e.endedWithoutClient() && e.delivered })
	if oldest < 0 {
		oldest = slices.IndexFunc(r.order, func(e *execution) bool { return e != latest && e.ended() })
	}
	r.forget(r.order[oldest])
}
