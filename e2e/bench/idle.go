package main

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"nereus/e2e/bench/internal/machine"
)

func measureIdle(b bench) {
	// The window is as long as the coordinator's interval between two full lists.
	const runners, stockCount, window = 200, 10, 30 * time.Second
	own := b.memoryPerTask("runner", runners, func() { b.resize(runners) })

	pids := map[int]string{b.Coordinator.PID(): "coordinator", must(b.Nodes[0].DriverPID()): "driver"}
	for pid, name := range machine.Processes() {
		if name == "supervisor" {
			pids[pid] = "supervisors"
		}
	}
	expect(len(pids) == runners+2, "found %d supervisors", len(pids)-2)
	used := map[string]time.Duration{}
	for pid, name := range pids {
		used[name] -= machine.CPU(pid)
	}
	agent := machine.CPU(b.Nodes[0].Agent.PID())
	time.Sleep(window)
	agent = machine.CPU(b.Nodes[0].Agent.PID()) - agent
	var total time.Duration
	for pid, name := range pids {
		used[name] += machine.CPU(pid)
	}
	for _, part := range used {
		total += part
	}
	note("CPU in %v: %v", window, used)

	stock := b.memoryPerTask("task of Docker's driver", stockCount, func() { b.stockTasks("logs", stockCount, true) })
	silent := b.memoryPerTask("such task without logs", stockCount, func() { b.stockTasks("silent", stockCount, false) })
	printAmounts("Node memory (PSS) per idle runner", "MB", own.processes, "Docker's driver", stock.processes, atMost(0.12))
	printAbsolute("the same", own.processes, target{limit: 4.5, unit: "MB"})
	printAmounts("the same", "MB", own.processes, "Docker's driver, logs disabled", silent.processes, target{})
	printAmounts("the same, with the kernel's memory", "MB", own.processes+own.kernel, "Docker's driver, logs disabled", silent.processes+silent.kernel, target{})
	percent := func(used time.Duration) float64 { return 100 * used.Seconds() / window.Seconds() }
	printAbsolute("CPU of driver, supervisors and coordinator with 200 idle runners", percent(total), target{limit: 0.3, unit: "% of a core"})
	printAmounts("the same", "%", percent(total), "Nomad's agent meanwhile", percent(agent), target{})
}

// footprint is in megabytes.
type footprint struct{ processes, kernel float64 }

// memoryPerTask counts the processes that start brings, an image's holder among them, and what the node's daemons and the
// kernel grow by.
func (b bench) memoryPerTask(what string, count int, start func()) (each footprint) {
	machine.Settle()
	before, kernelBefore := b.nodeMemory(), machine.KernelMemory()
	start()
	machine.Settle()
	after := b.nodeMemory()
	each.kernel = float64(machine.KernelMemory()-kernelBefore) / megabyte / float64(count)
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(after)) {
		share := float64(after[name]-before[name]) / megabyte / float64(count)
		each.processes += share
		parts = append(parts, fmt.Sprintf("%s %.2f", name, share))
	}
	note("MB per %s: %q, kernel %.2f", what, parts, each.kernel)
	return each
}

// nodeMemory leaves out what would run on another machine.
func (b bench) nodeMemory() map[string]int64 {
	elsewhere := []int{1, os.Getpid(), b.Coordinator.PID(), b.Servers[0].PID()}
	memory := map[string]int64{}
	for pid, name := range machine.Processes() {
		if !slices.Contains(elsewhere, pid) {
			memory[name] += machine.PSS(pid)
		}
	}
	return memory
}
