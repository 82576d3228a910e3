package main

import (
	"cmp"
	"context"
	"syscall"
	"time"

	"nereus/coordinator/client"
	"nereus/shared/retry"
)

// measureRestart replaces a lone coordinator while a learner waits at a prompt, and another client keeps working.
func measureRestart(b bench) {
	const times = 5
	// The learner outlasts any timeout, so a short one only saves time.
	b.Coordinator.Env = append(b.Coordinator.Env, "NEREUS_SHUTDOWN_TIMEOUT=3s")
	check(b.Coordinator.Restart(syscall.SIGTERM))
	b.resize(4)
	learner := b.claim()
	worst := func(replace func() error) (worst outage) {
		for range times {
			prompt := must(b.api.Open(b.ctx, learner, client.Command("read answer"), client.AttachOptions{}))
			got := b.outageDuring(replace)
			worst = outage{worst.refused + got.refused, max(worst.refusing, got.refusing), max(worst.silent, got.silent)}
			_ = prompt.Close() // a restart has closed it
		}
		return worst
	}
	restart := worst(func() error { return b.Coordinator.Restart(syscall.SIGTERM) })
	printAbsolute("Restart with a learner at a prompt: time of refusals, worst of 5", restart.refusing.Seconds(), target{limit: 2, unit: "s"})
	line{work: "the longest time without a finished run", got: duration(restart.silent)}.print()
	reload := worst(b.Coordinator.Reload)
	printAbsolute("Reload with a learner at a prompt, 5 times: refusals", float64(reload.refused), target{unit: "runs"})
	line{work: "the longest time without a finished run", got: duration(reload.silent)}.print()
}

// outage is what a client that sends one run after another has seen.
type outage struct {
	refused int
	// refusing lasts from when the first refused run was sent until the last refusal.
	refusing time.Duration
	// silent is the longest time between two runs that succeeded.
	silent time.Duration
}

func (b bench) outageDuring(replace func() error) (seen outage) {
	const afterwards = 3 * time.Second // in which a process that has handed over closes its idle connections
	probing, stop := context.WithCancel(b.ctx)
	defer stop()
	go func() {
		check(replace())
		time.AfterFunc(afterwards, stop)
	}()
	run := client.RunRequest{EnvironmentID: environment, Steps: []client.Step{{Program: client.Program{Command: "true"}}}}
	var firstRefused time.Time
	for served := time.Now(); retry.Wait(probing, pollPause) == nil; {
		sent := time.Now()
		if _, err := b.api.Run(b.ctx, run); err != nil {
			firstRefused = cmp.Or(firstRefused, sent)
			seen.refused, seen.refusing = seen.refused+1, time.Since(firstRefused)
		} else {
			seen.silent, served = max(seen.silent, time.Since(served)), time.Now()
		}
	}
	return seen
}
