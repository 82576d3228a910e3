package task

import (
	"testing"

	"github.com/stretchr/testify/require"

	"nereus/driver/internal/cgroup"
	"nereus/driver/internal/journal"
)

func TestEventsOfKillsAreFew(t *testing.T) {
	var record journal.Task
	record.MemoryLimit = 32 << 20
	var told []string
	note := killTeller(record, func(line string) { told = append(told, line) })
	for kills := range uint64(1000) {
		note(cgroup.Memory{Kills: kills})
		note(cgroup.Memory{Kills: kills, Shortage: true})
	}
	const why = " of the task, because the memory limit of 32 MB was reached"
	require.Equal(t, []string{
		"Out of memory: so far the kernel killed 1 process" + why,
		"Out of memory: so far the kernel killed 10 processes" + why,
		"Out of memory: so far the kernel killed 100 processes" + why,
	}, told)
}
