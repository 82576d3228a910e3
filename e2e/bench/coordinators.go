package main

import (
	"syscall"
	"time"

	"github.com/google/uuid"

	"nereus/coordinator/client"
	"nereus/e2e/bench/internal/machine"
	"nereus/e2e/cluster"
)

// measureCoordinators times claims from a full pool while one coordinator runs, and while two do and get them in turn.
// The two cases alternate, since the machine's speed drifts. Neither has a balancer.
func measureCoordinators(b bench) {
	const rounds, perRound, poolSize = 5, 20, 4
	second := must(b.AddCoordinator())
	check(b.Dial(b.Nodes[0], b.Coordinators...))
	check(b.Nodes[0].Agent.Restart(syscall.SIGTERM))
	b.resize(poolSize)

	type times struct{ plain, keyed samples }
	claimThrough := func(into *times, coordinators ...*cluster.Coordinator) {
		claim := func(api *client.Client, key string) time.Duration {
			b.awaitIdle(poolSize)
			machine.Settle()
			var claim client.Claim
			took := timed(func() {
				claim = must(api.Claim(b.ctx, client.ClaimRequest{EnvironmentID: environment, IdempotencyKey: key}))
			})
			check(api.Release(b.ctx, claim.RunnerID))
			return took
		}
		for _, co := range coordinators {
			claim(co.Client, "") // opens the connection
		}
		for i := range perRound {
			api := coordinators[i%len(coordinators)].Client
			into.plain, into.keyed = append(into.plain, claim(api, "")), append(into.keyed, claim(api, uuid.NewString()))
		}
	}
	var one, two times
	for range rounds {
		claimThrough(&one, b.Coordinator)
		check(second.Start())
		for b.AllLinked() != nil {
			check(b.ctx.Err())
			time.Sleep(pollPause)
		}
		claimThrough(&two, b.Coordinators...)
		check(second.Stop(syscall.SIGTERM))
	}
	printTimes("Claim with two coordinators, median", two.plain.median(), "with one", one.plain.median(), atMost(1.2))
	printTimes("the same with an idempotency key", two.keyed.median(), "with one", one.keyed.median(), target{})
}
