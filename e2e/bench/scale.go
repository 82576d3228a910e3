package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"time"

	"nereus/coordinator/client"
	"nereus/e2e/bench/internal/machine"
	"nereus/e2e/cluster"
	"nereus/e2e/internal/sandbox"
	"nereus/e2e/simulated"
)

const (
	nodes, environments     = 500, 10
	small, middle, large    = 2_000, 11_000, 20_000
	apiAddress, linkAddress = "127.0.0.1:7200", "127.0.0.1:7201"
	claimsPerSecond         = 1000
)

// fleet is a real coordinator with simulated nodes.
type fleet struct {
	ctx         context.Context
	api         *client.Client
	nomad       string
	coordinator *exec.Cmd
}

func measureScale(ctx context.Context) {
	world := simulated.New(nodes)
	nomad := httptest.NewServer(world)
	f := &fleet{ctx: ctx, api: client.New(apiAddress, ""), nomad: nomad.URL}
	f.start()
	go world.Link(ctx, linkAddress, cluster.LinkSecret)

	memory := map[int]float64{}
	for _, size := range []int{small, middle, large} {
		f.resize(size)
		memory[size] = float64(machine.RSS(f.coordinator.Process.Pid)) / megabyte
	}
	f.kill()
	restart := timed(func() { f.start(); f.awaitIdle(large) })

	machine.Settle()
	var most float64
	profile("claim, with its replacement", func() int {
		const length = 3 * time.Second
		most = rate(32, length, func(worker int) { f.claim(worker) })
		return int(most * length.Seconds())
	})
	f.awaitIdle(large)
	atLarge := f.pacedClaims()
	f.kill()

	fewer := simulated.New(nodes)
	world.Stop()
	f.nomad = httptest.NewServer(fewer).URL
	f.start()
	go fewer.Link(ctx, linkAddress, cluster.LinkSecret)
	f.resize(small)
	atSmall := f.pacedClaims()

	printAbsolute("500 simulated nodes, 20,000 runners: claims, each replaced", most, target{limit: claimsPerSecond, atLeast: true, unit: "/s"})
	printTimes("claim p99 at 1,000 a second", atLarge.p99(), "with 2,000 runners", atSmall.p99(), atMost(2))
	printTimes("claim median at 1,000 a second", atLarge.median(), "with 2,000 runners", atSmall.median(), target{})
	printAbsolute("from a restart until all are offered again", restart.Seconds(), target{limit: 5, unit: "s"})
	perRunner := func(from, to int) float64 { return 1000 * (memory[to] - memory[from]) / float64(to-from) }
	printAmounts(fmt.Sprintf("memory per runner from 11,000 to 20,000 (%s MB in all); 1 × is linear", round(memory[large])), "kB",
		perRunner(middle, large), "from 2,000 to 11,000", perRunner(small, middle), target{})
}

func (f *fleet) start() {
	log := must(os.Create(filepath.Join(sandbox.Dir(), "coordinator.log")))
	defer log.Close()
	f.coordinator = exec.Command(cluster.Binary("nereus"), "serve")
	f.coordinator.Env = []string{"NOMAD_ADDR=" + f.nomad, "NEREUS_LINK_SECRET=" + cluster.LinkSecret}
	f.coordinator.Stderr = log
	check(f.coordinator.Start())
	for f.api.Ready(f.ctx) != nil {
		check(f.ctx.Err())
		time.Sleep(pollPause)
	}
}

func (f *fleet) kill() {
	check(f.coordinator.Process.Kill())
	_ = f.coordinator.Wait() // it says that it was killed
}

func (f *fleet) resize(runners int) {
	for id := range environments {
		spec := client.EnvironmentSpec{Image: "simulated", PrewarmingPoolSize: runners / environments, CPULimit: 20, MemoryLimit: defaultMemoryMB}
		must(f.api.PutEnvironment(f.ctx, id, spec))
	}
	f.awaitIdle(runners)
}

func (f *fleet) awaitIdle(runners int) {
	for ; ; time.Sleep(pollPause) {
		pools, err := f.api.Statistics(f.ctx)
		if client.StatusOf(err) == http.StatusServiceUnavailable {
			continue // some nodes have yet to link
		}
		idle := 0
		for _, pool := range must(pools, err) {
			idle += pool.IdleRunners
		}
		if idle == runners {
			return
		}
	}
}

func (f *fleet) claim(turn int) {
	must(f.api.Claim(f.ctx, client.ClaimRequest{EnvironmentID: turn % environments}))
}

// pacedClaims sends each claim when it is due, however the earlier ones fare, and counts its time from then.
func (f *fleet) pacedClaims() samples {
	machine.Settle()
	times := make(samples, 5*claimsPerSecond)
	var group sync.WaitGroup
	began := time.Now()
	for i := range times {
		due := began.Add(time.Duration(i) * time.Second / claimsPerSecond)
		time.Sleep(time.Until(due))
		group.Go(func() {
			f.claim(i)
			times[i] = time.Since(due)
		})
	}
	group.Wait()
	return times
}
