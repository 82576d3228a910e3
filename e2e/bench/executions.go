package main

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"nereus/coordinator/client"
	"nereus/e2e/bench/internal/machine"
)

func measureTrue(b bench) {
	const rounds, perRound = 10, 100
	runner := b.runner()
	var own, bare samples
	for range rounds { // in turns, so that both see the same machine
		bare = append(bare, repeat(perRound, bareTrue)...)
		for range perRound {
			own = append(own, b.execute(runner, "true", nil))
		}
	}
	profile("execution", func() int { return len(repeat(3*perRound, func() { b.execute(runner, "true", nil) })) })
	profile("bare start", func() int { return len(repeat(3*perRound, bareTrue)) })
	printTimes("`true`, from request to exit message, median", own.median(), bareName, bare.median(), atMost(2.5))
	printTimes("the same, p99", own.p99(), "bare, median", bare.median(), atMost(8))

	container, alloc := b.dockerRun(), b.stockTasks("stock", 1, true)
	machine.Settle()
	printTimes("the same, median", own.median(), "docker exec", repeat(20, b.dockerExec(container)).median(), target{})
	viaNomad := repeat(20, func() { b.nomadExec(alloc, "true", http.NoBody, io.Discard) })
	printTimes("the same, median", own.median(), "Nomad exec", viaNomad.median(), target{})
}

func measureCycle(b bench) {
	const poolSize, cycles = 2, 21
	var files []client.File
	for i := range 10 {
		files = append(files, client.File{Path: fmt.Sprintf("file%d.py", i), Content: []byte(strings.Repeat("print('a line')\n", 128))})
	}
	b.resize(poolSize)
	warm := func(cycle func()) (times samples) {
		for range cycles {
			b.awaitIdle(poolSize)
			machine.Settle()
			times = append(times, timed(cycle))
		}
		return times
	}
	var claim, copying, run, release samples
	separate := warm(func() {
		var runner string
		claim = append(claim, timed(func() { runner = b.claim() }))
		copying = append(copying, timed(func() { check(b.api.UpdateFiles(b.ctx, runner, client.FileUpdate{Copy: files})) }))
		run = append(run, b.execute(runner, "true", nil))
		release = append(release, timed(func() { check(b.api.Release(b.ctx, runner)) }))
	})
	note("medians: claim %s, copy %s, run %s, release %s",
		duration(claim.median()), duration(copying.median()), duration(run.median()), duration(release.median()))
	single := warm(func() {
		steps := []client.Step{{Program: client.Program{Command: "true"}}}
		ending := must(b.api.Run(b.ctx, client.RunRequest{EnvironmentID: environment, Files: files, Steps: steps})).Steps[0].Verdict
		expect(ending.String() == "exited 0", "the step ended as %s", ending)
	})
	b.awaitIdle(poolSize)
	machine.Settle()
	bare := bareMedian()
	printTimes("Claim, copy 10 files, `true`, release, median", separate.median(), "bare", bare, atMost(10))
	printTimes("the same through `POST /run`", single.median(), "bare", bare, atMost(10))
}

func measureRate(b bench) {
	const rounds, length = 3, time.Second
	b.resize(0)
	var runners [workers]string
	for i := range runners {
		runners[i] = b.claim()
	}
	machine.Settle()
	var own, bare float64
	for range rounds {
		bare += rate(workers, length, func(int) { bareTrue() }) / rounds
		profile("execution", func() int {
			got := rate(workers, length, func(worker int) { b.execute(runners[worker], "true", nil) })
			own += got / rounds
			return int(got * length.Seconds())
		})
	}
	printAmounts("Executions in 8 runners at once", "/s", own, "bare, 8 workers", bare, atLeast(0.4))
}

func measureEcho(b bench) {
	stream := must(b.api.Open(b.ctx, b.runner(), client.Command("cat >/dev/null"), client.AttachOptions{}))
	defer stream.Close()
	expect(must(stream.Next(b.ctx)).Type == client.Start, "the stream did not start")
	var echoes samples
	profile("keystroke", func() int {
		echoes = repeat(2000, func() {
			check(stream.Send(b.ctx, []byte("k")))
			echo := must(stream.Next(b.ctx))
			expect(string(echo.Data) == "k", "the echo was %s %q", echo.Type, echo.Data)
		})
		return len(echoes)
	})
	printTimes("Keystroke to echo, median", echoes.median(), "bare", bareMedian(), atMost(0.3))
}
