package main

import (
	"time"

	"golang.org/x/sync/errgroup"

	"nereus/e2e/bench/internal/machine"
)

// measureVacant times claims that find no idle runner, but the slot of the runner before.
func measureVacant(b bench) {
	const rounds, perRound = 7, 3
	b.resize(0)
	runner := b.claim()
	slot := must(b.api.Runner(b.ctx, runner)).AllocationID
	var claims, single samples
	for range rounds {
		for range perRound {
			check(b.api.Release(b.ctx, runner))
			for b.pool().Vacant == 0 {
				time.Sleep(pollPause)
			}
			machine.Settle()
			expect(b.pool().Idle == 0, "the pool is not empty")
			claims = append(claims, timed(func() { runner = b.claim() }))
			expect(must(b.api.Runner(b.ctx, runner)).AllocationID == slot, "runner %s is in another slot", runner)
		}
		machine.Settle()
		single = append(single, timed(func() { b.dockerRun() }))
	}
	printTimes("Claim on an empty pool with a vacant slot, median", claims.median(), "`docker run -d`", single.median(), atMost(0.15))
}

func measureStarts(b bench) {
	const refills, poolSize, length = 9, 60, 10 * time.Second
	b.resize(1)
	var refill, single samples
	for range refills {
		machine.Settle()
		refill = append(refill, timed(func() { b.claim(); b.awaitIdle(1) }))
		machine.Settle()
		single = append(single, timed(func() { b.dockerRun() }))
	}
	printTimes("Refill after a claim, in a new slot, median", refill.median(), "`docker run -d`", single.median(), atMost(1.5))

	var fill, many time.Duration
	machine.Settle()
	profile("container of `docker run -d`", func() int {
		var group errgroup.Group
		group.SetLimit(workers)
		many = timed(func() {
			for range poolSize {
				group.Go(func() error { b.dockerRun(); return nil })
			}
			check(group.Wait())
		})
		return poolSize
	})
	machine.Settle()
	profile("runner started", func() int {
		fill = timed(func() { b.resize(1 + poolSize) })
		return poolSize
	})
	printTimes("Filling a pool of 60", fill, "`docker run -d`, 8 at a time", many, atMost(1.5))

	// From an empty pool, each runner that is counted was also started in that time.
	b.resize(0)
	machine.Settle()
	var fresh float64
	profile("runner started and removed", func() int {
		fresh = rate(2*workers, length, func(int) { check(b.api.Release(b.ctx, b.claim())) })
		return int(fresh * length.Seconds())
	})
	machine.Settle()
	plain := rate(workers, length, func(int) { must(b.Docker("rm", "-f", b.dockerRun())) })
	printAmounts("Fresh runners, claimed and released without pause", "/s", fresh, "`docker run -d` and `rm -f`", plain, target{})
}
