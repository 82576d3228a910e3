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
	time.Sleep(window)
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
	printAmounts("Node memory (PSS) per idle runner", "MB", own, "Docker's driver", stock, atMost(0.12))
	printAmounts("the same", "MB", own, "Docker's driver, logs disabled", silent, target{})
	printAbsolute("CPU of driver, supervisors and coordinator with 200 idle runners", 100*total.Seconds()/window.Seconds(), target{limit: 1, unit: "% of a core"})
}

// memoryPerTask counts the processes that start brings, and what the node's daemons grow by.
func (b bench) memoryPerTask(what string, count int, start func()) (megabytes float64) {
	machine.Settle()
	before := b.nodeMemory()
	start()
	machine.Settle()
	after := b.nodeMemory()
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(after)) {
		share := float64(after[name]-before[name]) / megabyte / float64(count)
		megabytes += share
		parts = append(parts, fmt.Sprintf("%s %.2f", name, share))
	}
	note("MB per %s: %q", what, parts)
	return megabytes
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
