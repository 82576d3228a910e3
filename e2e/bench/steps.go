package main

import (
	"bytes"
	"crypto/md5"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"nereus/coordinator/client"
	"nereus/e2e/bench/internal/machine"
)

// isolated returns a step with the limits of a contest.
func isolated(isolation client.Isolation, program client.Program) client.Step {
	program.CPUTimeLimit = 5
	return client.Step{
		Program: program, Isolation: isolation,
		StepLimits: client.StepLimits{MemoryLimit: 64, StackLimit: 64, ProcessLimit: 8, WriteLimit: 1 << 20},
	}
}

// runSteps checks that each step succeeds. The time is from the request to the answer.
func (b bench) runSteps(runner string, steps ...client.Step) (results []client.StepResult, took time.Duration) {
	took = timed(func() { results = must(b.api.RunSteps(b.ctx, runner, client.StepsRequest{Steps: steps})).Steps })
	for _, result := range results {
		expect(result.Verdict.String() == "exited 0", "a step ended as %s: %s", result.Verdict, result.Stderr)
	}
	return results, took
}

func measureIsolated(b bench) {
	const rounds, perRound = 10, 20
	runner := b.runner()
	for _, isolation := range []client.Isolation{client.Fork, client.Fresh} {
		step := isolated(isolation, client.Program{Command: "true"})
		var own, bare samples
		for range rounds { // in turns, so that both see the same machine
			machine.Settle() // the kernel frees a step's namespaces later, which must not slow the baseline
			bare = append(bare, repeat(5*perRound, bareTrue)...)
			own = append(own, repeat(perRound, func() { b.runSteps(runner, step) })...)
		}
		profile("step", func() int { return len(repeat(5*perRound, func() { b.runSteps(runner, step) })) })
		printTimes(fmt.Sprintf("An isolated `true` (`%s`), from request to answer, median", isolation), own.median(), bareName, bare.median(), atMost(25))
	}
}

// measureTests has each test read all of an input of its own, with a program that is about as quick as a contest's.
func measureTests(b bench) {
	const tests, inputSize, rounds = 50, 5_000_000, 5
	folder := must(os.MkdirTemp(b.Dir, "inputs"))
	var steps []client.Step
	var inputs, answers []string
	for i := range tests {
		content := bytes.Repeat(fmt.Appendf(nil, "%9d\n", i), inputSize/10)
		inputs, answers = append(inputs, filepath.Join(folder, fmt.Sprint(i))), append(answers, fmt.Sprintf("%x  -\n", md5.Sum(content)))
		check(os.WriteFile(inputs[i], content, 0o644))
		step := isolated(client.Fork, client.Program{Args: []string{"md5sum"}})
		step.Files, step.StdinFile = []client.File{{Path: "in", Blob: must(b.api.StoreBlob(b.ctx, content))}}, "in"
		steps = append(steps, step)
	}
	b.resize(0)
	// Each run has a new runner, as each submission would, so that only the node's cache helps it.
	inNewRunner := func(steps []client.Step) ([]client.StepResult, time.Duration) {
		runner := b.claim()
		defer func() { check(b.api.Release(b.ctx, runner)) }()
		machine.Settle()
		return b.runSteps(runner, steps...)
	}
	_, first := inNewRunner(steps)
	note("the first run, which brings the inputs to the node: %s", duration(first))

	var own, empty, local samples
	for range rounds {
		results, took := inNewRunner(steps)
		for i, result := range results {
			expect(result.Stdout == answers[i], "test %d printed %q", i, result.Stdout)
		}
		own = append(own, took)
		_, took = inNewRunner(slices.Repeat([]client.Step{isolated(client.Fork, client.Program{Args: []string{"true"}})}, tests))
		empty = append(empty, took)
		machine.Settle()
		local = append(local, timed(func() {
			for i, input := range inputs {
				expect(localSum(input) == answers[i], "the local test %d is wrong", i)
			}
		}))
	}
	baseline := fmt.Sprintf("50 isolated `true` (%s) + 1.5 × the programs run locally (%s)", duration(empty.median()), duration(local.median()))
	printTimes("50 isolated tests of `md5sum`, each with a cached input of 5 MB, median", own.median(), baseline, empty.median()+local.median()*3/2, atMost(1))
}

func localSum(path string) string {
	input := must(os.Open(path))
	defer input.Close()
	sum := exec.Command("md5sum")
	sum.Stdin, sum.Env = input, []string{}
	return string(must(sum.Output()))
}
