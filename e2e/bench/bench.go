package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"nereus/coordinator/client"
	"nereus/e2e/bench/internal/machine"
	"nereus/e2e/cluster"
)

const (
	environment     = 1
	workers         = 8
	defaultMemoryMB = 256
	pollPause       = 10 * time.Millisecond
)

// nodeConfig lets 200 runners fit any machine, and keeps Nomad's default of when finished allocations are collected.
const nodeConfig = `client {
  memory_total_mb = 65536
  gc_max_allocs   = 50
}`

// bench is one row's cluster.
type bench struct {
	*cluster.Cluster
	ctx context.Context
	api *client.Client
}

func onCluster(measure func(bench)) func(context.Context) {
	return func(ctx context.Context) {
		c := must(cluster.Start(cluster.Options{StockDocker: true, NodeHCL: nodeConfig, CoordinatorEnv: []string{"NEREUS_CLAIM_WAIT=1m"}}))
		measure(bench{c, ctx, c.Coordinator.Client})
		check(c.Close())
	}
}

// resize puts the environment, with CodeOcean's defaults, and waits until its pool is full.
func (b bench) resize(poolSize int) {
	b.put(poolSize, defaultMemoryMB)
}

func (b bench) put(poolSize, memoryMB int) {
	must(b.api.PutEnvironment(b.ctx, environment, specOf(poolSize, memoryMB)))
	b.awaitIdle(poolSize)
}

func specOf(poolSize, memoryMB int) client.EnvironmentSpec {
	return client.EnvironmentSpec{Image: cluster.ImageDebian, PrewarmingPoolSize: poolSize, CPULimit: 20, MemoryLimit: memoryMB}
}

func (b bench) pool() client.Pool { return must(b.api.Environment(b.ctx, environment)).Pool }

func (b bench) awaitIdle(count int) {
	for must(b.api.Statistics(b.ctx))[environment].IdleRunners != count {
		time.Sleep(pollPause)
	}
}

func (b bench) claim() string {
	return must(b.api.Claim(b.ctx, client.ClaimRequest{EnvironmentID: environment})).RunnerID
}

// runner returns a claimed runner on a quiet cluster.
func (b bench) runner() string {
	b.resize(0)
	defer machine.Settle()
	return b.claim()
}

// execute runs a command as a client of Poseidon's does. The time is from the request to the exit message.
func (b bench) execute(runner, command string, output func([]byte)) time.Duration {
	began := time.Now()
	stream := must(b.api.Open(b.ctx, runner, client.Command(command), client.AttachOptions{}))
	defer stream.Close()
	for {
		message := must(stream.Next(b.ctx))
		if message.Last() {
			took := time.Since(began)
			expect(message.Type == client.Exit && message.ExitCode == 0, "%q ended with %s %d %s", command, message.Type, message.ExitCode, message.Data)
			return took
		}
		if output != nil && message.Type == client.Stdout {
			output(message.Data)
		}
	}
}

// rate returns how often per second several workers get work done.
func rate(workers int, length time.Duration, work func(worker int)) float64 {
	var done atomic.Int64
	var group sync.WaitGroup
	began := time.Now()
	for worker := range workers {
		group.Go(func() {
			for time.Since(began) < length {
				work(worker)
				done.Add(1)
			}
		})
	}
	group.Wait()
	return float64(done.Load()) / time.Since(began).Seconds()
}

// profile notes where the processor's time goes, for each of the operations that work counts.
func profile(what string, work func() (operations int)) {
	before := map[int]time.Duration{}
	for pid := range machine.Processes() {
		before[pid] = machine.CPU(pid)
	}
	total := machine.TotalCPU()
	operations := time.Duration(work())
	total = machine.TotalCPU() - total

	spent := map[string]time.Duration{"short-lived processes": total}
	for pid, name := range machine.Processes() {
		if pid == os.Getpid() {
			name = "this client"
		}
		used := machine.CPU(pid) - before[pid]
		spent[name] += used
		spent["short-lived processes"] -= used
	}
	var parts []string
	for _, name := range slices.SortedFunc(maps.Keys(spent), func(a, b string) int { return cmp.Compare(spent[b], spent[a]) }) {
		if spent[name] > total/100 {
			parts = append(parts, fmt.Sprint(name, " ", duration(spent[name]/operations)))
		}
	}
	note("CPU per %s: %s (%s)", what, duration(total/operations), strings.Join(parts, ", "))
}
