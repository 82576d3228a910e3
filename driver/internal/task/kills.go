package task

import (
	"sync"

	"nereus/driver/internal/cgroup"
	"nereus/driver/internal/ending"
	"nereus/driver/internal/journal"
)

// killTeller returns what tells users of the kernel's kills in a plain task, which may well outlive them. Nomad keeps only a
// task's last ten events, so it tells of the first kill, and then whenever their number has grown tenfold.
//
// A runner has none: its kills are in the verdicts of its executions.
func killTeller(record journal.Task, tell func(line string)) func(cgroup.Memory) {
	if record.Runner {
		return nil
	}
	var mu sync.Mutex
	next := uint64(1)
	return func(memory cgroup.Memory) {
		mu.Lock()
		defer mu.Unlock()
		if memory.Kills >= next {
			next = 10 * memory.Kills
			tell("Out of memory: so far " + ending.DescribeKills(memory, record.MemoryLimit))
		}
	}
}
