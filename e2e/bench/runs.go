package main

import (
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"nereus/coordinator/client"
	"nereus/e2e/bench/internal/machine"
	"nereus/e2e/cluster"
)

const (
	runClients  = 16
	runPoolSize = 8
)

// grader sends runs of `true`, and checks that each succeeds in a runner that no other had.
type grader struct {
	bench
	runners sync.Map
	served  atomic.Int64
}

// run returns only a refusal for overload.
func (g *grader) run(wait *float64) (refusal error) {
	steps := []client.Step{{Program: client.Program{Command: "true"}}}
	result, err := g.api.Run(g.ctx, client.RunRequest{EnvironmentID: environment, Steps: steps, Wait: wait})
	if client.RetryAfter(err) > 0 {
		return err
	}
	check(err)
	expect(result.Steps[0].Verdict.String() == "exited 0", "a run ended as %s", result.Steps[0].Verdict)
	_, twice := g.runners.LoadOrStore(result.RunnerID, true)
	expect(!twice, "runner %s served two runs", result.RunnerID)
	g.served.Add(1)
	return nil
}

func measureRuns(b bench) {
	// The baseline is taken before and after, since the machine's speed drifts. The first also outlasts the second
	// registration of a new node, 5 to 10 s after its start, for which Nomad writes once for each job on it.
	plain := b.plainRunRate()
	g := &grader{bench: b}
	b.resize(runPoolSize)
	machine.Settle()
	sandbox := b.pool().Sandbox
	steadyRate, writesPerRun := g.sustain()

	b.deleteEnvironment() // so that the burst finds no more slots than its pool's
	b.resize(runPoolSize)
	machine.Settle()
	refused, burstRate := g.burst()

	b.deleteEnvironment()
	machine.Settle()
	plain = (plain + b.plainRunRate()) / 2
	printAmounts(fmt.Sprintf("`POST /run` of `true`, 16 clients for 30 s, each in a new container (sandbox: %s)", sandbox), "/s",
		steadyRate, "`docker run --rm`, 16 at a time", plain, atLeast(10))
	line{
		work: "writes to Nomad meanwhile", got: round(writesPerRun) + " per run", ratio: writesPerRun, target: target{unit: "per run"},
		baseline: "slots that serve one runner: " + round(g.writesWithoutReuse()) + " per run",
	}.print()
	printAmounts("1,000 runs at once on a pool of 8", "/s", burstRate, "that rate", steadyRate, atLeast(0.8))
	printAbsolute("of those, not served", float64(refused), target{unit: "runs"})
}

func (b bench) plainRunRate() float64 {
	const length = 10 * time.Second
	return rate(runClients, length, func(int) { must(b.Docker("run", "--rm", "--network=none", cluster.ImageDebian, "true")) })
}

func (g *grader) burst() (refused int, perSecond float64) {
	const runs, waitSeconds = 1000, 300.0
	var clients sync.WaitGroup
	before := g.served.Load()
	took := timed(func() {
		for range runs {
			clients.Go(func() { _ = g.run(new(waitSeconds)) }) // a refusal is missing from the count
		}
		clients.Wait()
	})
	served := int(g.served.Load() - before)
	return runs - served, float64(served) / took.Seconds()
}

// sustain measures a load without pause, once that has had the time to get the slots that it needs.
func (g *grader) sustain() (perSecond, writesPerRun float64) {
	const warmUp, length = 5 * time.Second, 30 * time.Second
	var clients sync.WaitGroup
	defer clients.Wait()
	clients.Go(func() { rate(runClients, warmUp+length, func(int) { check(g.run(nil)) }) })
	time.Sleep(warmUp)
	profile("run", func() int {
		slots, index, runs := g.slots(), g.raftIndex(), g.served.Load()
		took := timed(func() { time.Sleep(length) })
		runs = g.served.Load() - runs
		expect(runs > 0, "no run was served")
		writes := g.raftIndex() - index
		note("%d runs and %d writes to Nomad; %d slots before, %d after", runs, writes, slots, g.slots())
		perSecond, writesPerRun = float64(runs)/took.Seconds(), float64(writes)/float64(runs)
		return int(runs)
	})
	return perSecond, writesPerRun
}

// writesWithoutReuse counts the writes for runs in an environment with a network, whose slots each serve one runner.
func (g *grader) writesWithoutReuse() (perRun float64) {
	const runs = 5
	spec := specOf(0, defaultMemoryMB)
	spec.NetworkAccess = true
	must(g.api.PutEnvironment(g.ctx, environment, spec))
	index := g.raftIndex()
	repeat(runs, func() { check(g.run(nil)) })
	g.awaitNoSlot()
	return float64(g.raftIndex()-index) / runs
}

func (b bench) deleteEnvironment() {
	check(b.api.DeleteEnvironment(b.ctx, environment))
	b.awaitNoSlot()
}

func (b bench) awaitNoSlot() {
	for b.slots() > 0 {
		check(b.ctx.Err())
		time.Sleep(pollPause)
	}
}

func (b bench) slots() int {
	allocations, _, err := b.API.Allocations().List(nil)
	return len(must(allocations, err))
}

// raftIndex rises by one with each write to Nomad's servers, whoever makes it.
func (b bench) raftIndex() int {
	return must(strconv.Atoi(must(b.API.Agent().Self()).Stats["raft"]["last_log_index"]))
}
